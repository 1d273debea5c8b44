package e2e

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/datagram"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const bothProtocols = "ports: [{name: http, port: 80}, {name: stats, port: 80, protocol: UDP}]"

// udpService makes a dual-stack Service in shop, whose port 80 is UDP.
func (w *world) udpService(name string) {
	w.t.Helper()
	w.Service(w.shop, name, func(s *corev1.Service) {
		s.Spec.Ports[0].Protocol, s.Spec.IPFamilyPolicy = corev1.ProtocolUDP, new(corev1.IPFamilyPolicyRequireDualStack)
	})
}

// udpInstance is instance for a workload that has bothProtocols.
func (w *world) udpInstance(workload, name string, args ...string) *machine {
	w.t.Helper()
	m := w.machine()
	m.start(w.shop, workload, append(args, "--port", "http="+m.App(name).Addr, "--port", "stats="+m.UDPApp(name)+"/udp")...).agent.WaitReady()
	return m
}

// wantWhole checks sizes on both sides of each change in a capsule's form, and of the MTU.
func (w *world) wantWhole(flow *lab.Flow) {
	w.t.Helper()
	for _, size := range []int{0, 1, 62, 63, 1472, 1473, 16382, 16383, lab.MaxDatagram, 0} {
		w.Must(flow.Echo(size))
	}
}

// waitCut waits until a flow that goes on sending gets no more answers, and checks that this lasts.
func (w *world) waitCut(flow *lab.Flow) {
	w.t.Helper()
	silent := func() error {
		if name, err := flow.Name(); err == nil {
			return fmt.Errorf("%s answered", name)
		}
		return nil
	}
	w.Within(revocation, "the flow to be cut", silent)
	w.Consistently(1500*time.Millisecond, "the flow to stay cut", silent)
}

func TestUDP(t *testing.T) {
	w := newWorld(t)
	peer := w.gateway.StartReplica()
	here := "--gateway=" + w.replica.Addr()

	w.run("from a pod to a workload", func(w *world) {
		w.Workload(w.shop, "hello", bothProtocols, "allowFrom: ["+w.shop+"]")
		vm, web, stranger := w.udpInstance("hello", "v1", here), w.Pod(w.shop, "web"), w.Pod(w.pay, "stranger")
		addr := w.ServiceAddr(w.shop, "hello", 80)
		web.WaitApp(addr, "v1")
		flow := web.WaitUDPApp(addr, "v1")
		w.wantWhole(flow)
		w.wantWhole(web.WaitUDPApp(net.JoinHostPort(w.WaitService(w.shop, "hello").Spec.ClusterIPs[1], "80"), "v1"))
		w.WaitCondition(w.shop, "hello", v1alpha1.ConditionReady, true)
		w.wantText(w.Command("meshcon", "status", "-n", w.shop).Output(), "http:80,stats:80/UDP")

		w.waitCut(stranger.DialUDP(addr))
		w.replica.WaitLog(`"protocol":"udp"`, `"end":"refused"`, w.pay+"/stranger", "spec.allowFrom")

		// The same socket goes on sending while the agents are rolled.
		w.udpInstance("hello", "v2", here)
		vm.agent.Signal(syscall.SIGTERM)
		w.Within(revocation, "the flow to leave the draining instance", func() error {
			name, err := flow.Name()
			return errors.Join(err, lab.Is(name, "v2"))
		})

		w.Workload(w.shop, "hello", bothProtocols, "allowFrom: []")
		w.waitCut(flow)
		w.replica.WaitLog(`"target":"stats/udp"`, `"end":"revoked"`, w.shop+"/web")
	})

	w.run("from a workload to a pod", func(w *world) {
		pods := map[string]*lab.Pod{}
		for _, name := range []string{"dns-0", "dns-1"} {
			pods[name] = w.Pod(w.shop, name, lab.Label("app", "dns"))
			pods[name].UDPApp(name, pods[name].Addr(lab.PodPort)) // on IPv4 alone
		}
		pods["dns-1"].SetReady(false)
		w.udpService("dns")
		w.Backend(w.shop, "db")
		w.Workload(w.shop, "job", anyService)
		dns, db := w.Loopback(), w.Loopback()
		vm := w.caller(w.shop, "job", here, "--forward", dns+":dns:80/udp", "--forward", db+":db:80/udp")
		flow := vm.WaitUDPApp(dns, "dns-0")
		w.wantWhole(flow)
		for range 20 {
			w.Must(vm.DialUDP(dns).Echo(100))
		}
		_, _ = vm.DialUDP(db).Write(nil)
		vm.agent.WaitLog("has no UDP port 80")

		// The pod still answers, so only the gateway can move the flow.
		pods["dns-1"].SetReady(true)
		pods["dns-0"].Terminate()
		flow.WaitApp("dns-1")

		w.Workload(w.shop, "job", "egress: [{service: db}]")
		w.waitCut(flow)
		vm.agent.WaitLog("dns:80/udp", "add it to spec.egress")
	})

	w.run("from one workload to another, through a peer", func(w *world) {
		w.Workload(w.shop, "far", bothProtocols)
		w.Workload(w.shop, "near", anyService)
		w.udpInstance("far", "far", "--gateway="+peer.Addr())
		forward := w.Loopback()
		flow := w.caller(w.shop, "near", here, "--forward", forward+":far:80/udp").WaitUDPApp(forward, "far")
		w.wantWhole(flow)
		w.Workload(w.shop, "far", bothProtocols, "allowFrom: []")
		w.waitCut(flow)
	})

	w.run("while a replica drains", func(w *world) {
		w.Workload(w.shop, "steady", bothProtocols, anyService)
		forward := w.Loopback()
		vm := w.udpInstance("steady", "steady", "--forward", forward+":steady:80/udp")
		w.WaitEndpoints(w.shop, "steady", 2*2) // of two ports, on two replicas
		web, addr := w.Pod(w.shop, "sender"), w.ServiceAddr(w.shop, "steady", 80)
		var flows []*lab.Flow
		for range 8 { // so that each replica has some
			flows = append(flows, web.WaitUDPApp(addr, "steady"), vm.WaitUDPApp(forward, "steady"))
		}
		w.Must(lab.Is(peer.Evict(), 0))
		if line, found := peer.Logged("outlasted --drain-timeout"); found {
			w.t.Error(line)
		}
		for _, flow := range flows {
			flow.WaitApp("steady")
		}
	})
}

func TestAFloodOfFlowsIsCappedAndCountedAndSparesOthers(t *testing.T) {
	w := aloneWorld(t)
	w.Workload(w.shop, "hello", bothProtocols, "allowFrom: ["+w.shop+"]")
	w.udpInstance("hello", "v1")
	web, addr := w.Pod(w.shop, "web"), w.ServiceAddr(w.shop, "hello", 80)
	flow := web.WaitUDPApp(addr, "v1")

	// Each flow of a source that is no known Pod's is held for a while, and then refused.
	flooder := w.PodHost()
	var flood []*lab.Flow
	for range datagram.MaxFlows + 200 {
		flood = append(flood, flooder.DialUDP(addr))
	}
	w.Eventually("datagrams to be dropped for the limit", func() error {
		for i, f := range flood {
			if _, _ = f.Write(nil); i%100 == 0 {
				w.Must(flow.Echo(100)) // this also paces the flood, so that the kernel drops none of it
			}
		}
		return lab.Is(w.replica.Metrics().Sum("meshcon_gateway_datagrams_dropped_total", `path="inbound"`, `reason="flow_limit"`) > 0, true)
	})
	w.Must(web.DialUDP(addr).Echo(100))
}
