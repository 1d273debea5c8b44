package faults

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// A machine is an instance of hello that enrols.
type machine struct {
	*instance
	joinFile string
}

func (w *world) newMachine(name, invitation string, args ...string) machine {
	w.t.Helper()
	in := &instance{name: name, vm: w.Remote(), db: w.Loopback()}
	m := in.vm.NewMachine(invitation, append([]string{"--port", "http=" + in.vm.App(name).Addr, "--forward", in.db + ":db:80"}, args...)...)
	in.Agent, m.Name = m.Agent, "machine "+name
	return machine{in, m.JoinFile}
}

func (w *world) enrol(name string) machine {
	w.t.Helper()
	m := w.newMachine(name, w.gateway.Invite(w.shop, "hello", name))
	w.start(m.instance)
	w.Must(os.Remove(m.joinFile))
	return m
}

func (w *world) restart(m machine) {
	w.t.Helper()
	m.Kill()
	w.start(m.instance)
}

// waitRootsStored waits until a machine has stored new roots so many times in this run.
func (w *world) waitRootsStored(m machine, times int) {
	w.t.Helper()
	w.Eventually("the roots to be stored", func() error { return lab.Is(strings.Count(m.Log(), "stored the gateway's new roots"), times) })
}

func TestAMachineReturnsFromItsStateAlone(t *testing.T) {
	w := newWorld(t, 0, withWebSocket)
	w.Workload(w.shop, "hello", helloSpec, lab.Enrolled)
	r, api := w.relayedReplica()

	w.run("through a proxy and an ingress", func(w *world) {
		host := w.PodHost()
		nginx, proxy := w.ingress(r.Pod.Addr(webSocketPort)), host.Addr(3128)
		host.Command("tinyproxy", "-d", "-c", w.File("tinyproxy.conf", fmt.Sprintf("Listen %s\nPort 3128\nConnectPort 8443\n", host.IP))).Start()
		w.Eventually("the proxy to listen", func() error { return host.Accepts(proxy) })
		m := w.newMachine("office", w.gateway.Invite(w.shop, "hello", "office", nginx.args[:2]...), nginx.args[2:]...)
		m.vm.Nft("table inet office { chain out { type filter hook output priority 0; oifname eth0 tcp dport != 3128 drop; }; }")
		m.Env = append(m.Env, "HTTPS_PROXY=http://"+proxy)
		w.start(m.instance)
		w.Must(os.Remove(m.joinFile))
		w.restart(m)
	})
	w.run("during an API outage, which only delays an enrolment", func(w *world) {
		late := w.newMachine("late", w.gateway.Invite(w.shop, "hello", "late"))
		m := w.enrol("steady")
		api.Stop()
		w.restart(m)
		late.Start().WaitLog("cannot enrol, will keep trying")
		api.Start()
		w.waitServing(late.instance)
	})
	w.run("after the CA was replaced while it was connected", func(w *world) {
		m, away := w.enrol("present"), w.enrol("away")
		away.Kill()
		ca := w.newCA()
		patch := fmt.Appendf(nil, `{"stringData": {"tls.crt": %q, "tls.key": %q}}`, ca.certPEM, ca.keyPEM)
		_, err := w.Client.CoreV1().Secrets(w.gateway.Namespace).Patch(t.Context(), "meshcon-ca", types.MergePatchType, patch, metav1.PatchOptions{})
		w.Must(err)
		w.waitRootsStored(m, 1)
		w.restart(m)

		// One that was off throughout must be told of the new CA, once.
		away.Start().WaitLog("not trusted", "replaced while this machine was away")
		own := away.Args
		away.Args = append(away.Args, "--ca-file", w.File("ca.pem", ca.certPEM))
		w.restart(away)
		w.waitRootsStored(away, 1)
		away.Args = own
		w.restart(away)
	})
}

func TestAMachineFollowsACertificateOfTheOperators(t *testing.T) {
	w := newWorld(t, 0)
	w.Workload(w.shop, "hello", helloSpec, lab.Enrolled)
	ca := w.newCA()
	first := ca.issue("gateway.example.com", time.Hour)
	certFile, keyFile := w.File("tls.crt", first.certPEM), w.File("tls.key", first.keyPEM)
	r := w.gateway.StartReplica("--tls-cert-file", certFile, "--tls-key-file", keyFile)
	renew := func() {
		next := ca.issue("gateway.example.com", time.Hour)
		w.Rewrite(certFile, next.certPEM+ca.certPEM)
		w.Rewrite(keyFile, next.keyPEM)
	}

	// A file with no CA in it is known by its own key, so only a connected machine follows its renewal.
	m := w.enrol("vm")
	renew()
	w.waitRootsStored(m, 1)
	m.Kill()
	renew()
	w.Eventually("the second renewal", func() error { return lab.Is(strings.Count(r.Log(), "using a new certificate"), 2) })
	w.restart(m)
}
