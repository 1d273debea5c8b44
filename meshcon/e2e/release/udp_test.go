package release

import "testing"

func TestTheReleasedGatewayIsNeverSentUDP(t *testing.T) {
	w := newWorld(t, released)
	w.startReplica(released)
	forward := w.Loopback()
	// db has a TCP port of this number, to which the gateway would send the datagrams.
	in := w.startInstance(current, "--forward", forward+":db:80/udp", "--port", "stats="+w.Loopback()+"/udp")
	const advice = "the gateway is too old for UDP: upgrade it"
	in.WaitLog("the UDP ports get no traffic", advice)
	_, err := in.vm.DialUDP(forward).Write([]byte("ping"))
	w.Must(err)
	in.WaitLog("db:80/udp", advice)
}
