package lab

import (
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/sandbox"
)

// The lab's addresses. They exist only in the sandbox, which has no route to anything else.
const (
	NodeIP  = "10.200.0.1"
	NodeIP6 = "fd00:200::1"

	podRange      = "10.244.0.0/16"
	podRange6     = "fd00:244::/64"
	serviceRange  = "10.96.0.0/16"
	serviceRange6 = "fd00:96::/112"
	kubernetesIP  = "10.96.0.1"
)

// setUpNetwork gives the node its addresses.
// Service addresses need a route before kube-proxy's rules can see a packet; theirs is a dead end.
func (l *Lab) setUpNetwork() {
	l.Must(os.WriteFile("/proc/sys/net/ipv6/ip_nonlocal_bind", []byte("1"), 0))
	l.Must(os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0))
	l.Must(os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0))
	l.Node().ip(`link set lo up
		link add node0 type veth peer name node1
		link set node0 up
		link set node1 up
		address add ` + NodeIP + `/24 dev node0
		address add ` + NodeIP6 + `/64 dev node0 nodad
		route add ` + serviceRange + ` dev node0 src ` + NodeIP + `
		route add ` + serviceRange6 + ` dev node0 src ` + NodeIP6)
}

// makePodAddressesLocal lets a process be a pod just by binding that pod's address.
func (l *Lab) makePodAddressesLocal() {
	l.Node().ip(`route add local ` + podRange + ` dev lo src ` + NodeIP + `
		route add local ` + podRange6 + ` dev lo src ` + NodeIP6)
}

// Node returns the machine that the cluster runs on. Its servers listen on loopback, and its calls
// come from an address that belongs to no Pod.
func (l *Lab) Node() *Host { return &Host{lab: l} }

// PodHost returns a fresh pair of pod addresses, with no Pod object.
func (l *Lab) PodHost() *Host {
	n := int(l.pods.Add(1))
	return &Host{
		lab: l,
		IP:  netip.MustParseAddr(fmt.Sprintf("10.244.%d.%d", n/250, n%250+1)),
		IP6: netip.MustParseAddr(fmt.Sprintf("fd00:244::%x", n)),
	}
}

// Remote returns a machine outside the cluster: a network namespace whose firewall lets no
// connection in. Its servers listen on its own loopback.
func (l *Lab) Remote() *Host {
	l.t.Helper()
	network, err := sandbox.NewNetwork()
	l.Must(err)
	l.t.Cleanup(func() { network.Close() })

	n, near := l.nextLink()
	near6 := netip.MustParseAddr(fmt.Sprintf("fd00:201:%x::1", n))
	h := &Host{lab: l, network: network, link: fmt.Sprint("remote", n), Outside: near.Next()}
	l.Node().ip(fmt.Sprintf(`link add %s type veth peer name eth0 netns %s
		address add %s/30 dev %[1]s
		address add %[4]s/64 dev %[1]s nodad
		link set %[1]s up`, h.link, network.Path(), near, near6))
	h.ip(fmt.Sprintf(`link set lo up
		link set eth0 up
		address add %s/30 dev eth0
		address add %s/64 dev eth0 nodad
		route add default via %s
		route add default via %s`, h.Outside, near6.Next(), near, near6))
	h.Nft(`table inet firewall {
		chain input { type filter hook input priority 0; iifname eth0 tcp flags & (syn|ack) == syn drop; }
	}`)
	return h
}

// nextLink returns a fresh number, and the node's address on a link of that number.
func (l *Lab) nextLink() (n int, near netip.Addr) {
	n = int(l.remotes.Add(1))
	return n, netip.AddrFrom4([4]byte{10, 201, byte(n >> 6), byte(n<<2 + 1)})
}

// Readdress moves a Remote to another IPv4 network, as a laptop's next Wi-Fi would. Its open connections fall silent.
func (h *Host) Readdress() {
	h.lab.t.Helper()
	_, near := h.lab.nextLink()
	h.lab.Node().ip(fmt.Sprintf("address add %s/30 dev %s", near, h.link))
	h.ip(fmt.Sprintf(`address delete %s/30 dev eth0
		address add %s/30 dev eth0
		route replace default via %s`, h.Outside, near.Next(), near))
	h.Outside = near.Next()
}

// NetworkPath names a Remote's network namespace to programs such as nsenter.
func (h *Host) NetworkPath() string { return h.network.Path() }

// Partition makes a Remote's link drop every packet, silently, until heal is called.
func (h *Host) Partition() (heal func()) {
	h.lab.t.Helper()
	// Dropped on the way out, a packet would give its sender an error; so each side drops what arrives.
	const table = "table inet %s { chain input { type filter hook prerouting priority -300; %s drop; }; }"
	name := "partition_" + h.link
	node := h.lab.Node()
	h.Nft(fmt.Sprintf(table, name, "iifname eth0"))
	node.Nft(fmt.Sprintf(table, name, "iifname "+h.link))
	return func() {
		h.lab.t.Helper()
		h.Nft("delete table inet " + name)
		node.Nft("delete table inet " + name)
	}
}

// Nft runs an nftables script in this host's network namespace.
func (h *Host) Nft(script string) {
	h.lab.t.Helper()
	h.administer(script, "nft", "-f", "-")
}

func (h *Host) ip(script string) {
	h.lab.t.Helper()
	h.administer(script, "ip", "-batch", "-")
}

func (h *Host) administer(script, program string, args ...string) {
	h.lab.t.Helper()
	p := h.Command(program, args...)
	p.Privileged, p.Stdin = true, strings.NewReader(script+"\n")
	p.Output()
}

// Port returns a port that nothing else in the lab uses, on any host.
func (l *Lab) Port() int {
	l.t.Helper()
	// Clear of the control plane's ports, the gateway's and the kernel's ephemeral range.
	const first, last = 11000, 14999
	port := first + int(l.ports.Add(1))
	if port > last {
		l.t.Fatalf("the lab has run out of ports")
	}
	return port
}

// Loopback returns 127.0.0.1 with a fresh Port, for flags such as --forward and --proxy.
func (l *Lab) Loopback() string {
	l.t.Helper()
	return fmt.Sprintf("127.0.0.1:%d", l.Port())
}
