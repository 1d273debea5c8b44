package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
)

func (w *world) alias(name, target string) {
	w.t.Helper()
	w.Service(w.shop, name, func(s *corev1.Service) {
		s.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: target}
	})
}

func TestWhateverAPodCanNameAWorkloadCan(t *testing.T) {
	w := newWorld(t)
	for _, service := range []string{"db", "brokers", "bare"} {
		for _, name := range []string{service + "-0", service + "-1"} {
			w.Pod(w.shop, name, lab.Label("app", service), func(p *corev1.Pod) { p.Spec.Hostname, p.Spec.Subdomain = name, service }).App(name)
		}
	}
	w.Service(w.shop, "db", func(s *corev1.Service) { s.Spec.ClusterIP = corev1.ClusterIPNone })
	w.Service(w.shop, "brokers")
	w.Service(w.shop, "bare", func(s *corev1.Service) { s.Spec.ClusterIP, s.Spec.Ports = corev1.ClusterIPNone, nil })
	w.Backend(w.pay, "vault")
	w.alias("sql", "db."+w.shop+".svc.cluster.local")
	w.alias("safe", "vault."+w.pay+".svc.cluster.local.")
	w.alias("loop", "loop."+w.shop+".svc.cluster.local")
	outside := w.PodHost()
	outside.App("outside")
	w.alias("vendor", outside.IP.String())
	w.Workload(w.shop, "job", anyService)
	vm := w.caller(w.shop, "job")

	for service, port := range map[string]int{"db": 80, "brokers": 80, "bare": lab.PodPort} {
		pod := service + "-1"
		vm.waitCall(fmt.Sprintf("%s:%d", service, port), service+"-0", pod)
		for _, port := range []int{port, lab.PodPort} {
			w.Must(lab.Is(w.tally(10, vm.call, fmt.Sprintf("%s.%s.%s:%d", pod, service, w.shop, port))[pod], 10))
		}
	}
	vm.waitCall("sql:80", "db-0", "db-1")
	vm.waitCall(fmt.Sprintf("vendor:%d", lab.PodPort), "outside")
	vm.waitRefusal("safe:80", http.StatusForbidden, "may not call "+w.pay+"/vault")
	vm.waitRefusal("loop:80", http.StatusBadRequest, "a loop of ExternalNames")
}

// A bareTunnel speaks the protocol itself, and so can ask what the agent's flags do not allow.
type bareTunnel struct {
	tunnel.Session
	w *world
}

func (w *world) bareTunnel() bareTunnel {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(w.gateway.MeshEnv("CAROOT_MESHCON")))
	secure := tls.Client(w.Node().Connect(w.replica.Addr()), &tls.Config{RootCAs: roots, ServerName: tunnel.ServerName, NextProtos: []string{tunnel.ALPN}})
	b := bareTunnel{Session: h2.Client(secure, h2.Config{Accept: tunnel.Stream.Reset}), w: w}
	w.t.Cleanup(func() { b.Close() })
	return b
}

func (b bareTunnel) ask(req tunnel.Request) (tunnel.Stream, error) {
	stream, err := b.Open(req)
	if err != nil {
		return nil, err
	}
	return stream, stream.Await(b.w.t.Context())
}

func (b bareTunnel) join(workload string) bareTunnel {
	b.w.t.Helper()
	stream, err := b.ask(tunnel.Request{Authority: tunnel.ControlAuthority})
	b.w.Must(err)
	control := tunnel.NewControl(stream, tunnel.MaxMessageSize)
	b.w.Must(control.Send(tunnel.Message{Hello: &tunnel.Hello{
		Version: tunnel.Version, AgentID: "0123456789", Namespace: b.w.shop, Workload: workload, Token: b.w.Token(b.w.shop, "default", lab.Audience),
	}}))
	if answer, err := control.Receive(); answer.Welcome == nil {
		b.w.t.Fatalf("got %+v, %v", answer, err)
	}
	return b
}

// waitCall returns a stream that has carried an exchange with the named app.
func (b bareTunnel) waitCall(authority, want string) (stream tunnel.Stream) {
	b.w.t.Helper()
	b.w.Eventually(authority+" to lead to "+want, func() (err error) {
		if stream, err = b.ask(tunnel.Request{Authority: authority}); err != nil {
			return err
		}
		name, err := app.Exchange(stream, 1000, 1000)
		return errors.Join(err, lab.Is(name, want))
	})
	return stream
}

func (b bareTunnel) wantForbidden(req tunnel.Request, advice string) {
	b.w.t.Helper()
	_, err := b.ask(req)
	if refused := refusal.As(err); refused == nil || refused.Reason != refusal.Forbidden || holds(refused.Message, advice) != nil {
		b.w.t.Errorf("%v: got %v, want it forbidden with %q", req, err, advice)
	}
}

func TestAnAddressOrALookupIsJudgedAsItsServiceAndOnlyAfterAdmission(t *testing.T) {
	const principals = "principals: [{serviceAccount: default}]"
	w := newWorld(t)
	vault, local := w.Pod(w.shop, "vault"), w.Node().Serve(w.untouched()).Addr
	vault.Serve(w.untouched())
	w.Service(w.shop, "vault")
	db := w.Backend(w.shop, "db", func(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack) })
	unlisted := db.ServeOn(w.untouched(), db.Addr(lab.PodPort+1)).Addr
	w.Workload(w.shop, "job", "egress: [{service: db}]", principals)

	if _, err := w.bareTunnel().ask(tunnel.Request{Authority: "db." + w.shop + ":80"}); err == nil {
		t.Error("a call was taken before the hello")
	}
	job := w.bareTunnel().join("job")
	var open []tunnel.Stream
	for _, address := range []string{db.Addr(lab.PodPort), db.Addr6(lab.PodPort), w.ServiceAddr(w.shop, "db", 80)} {
		open = append(open, job.waitCall(address, "db"))
	}
	for _, address := range []string{unlisted, vault.Addr(lab.PodPort), w.ServiceAddr(w.shop, "vault", 80), w.replica.Pod.Addr(lab.AdminPort), local} {
		job.wantForbidden(tunnel.Request{Authority: address}, "no ClusterIP or endpoint of a Service port that it may call")
	}

	_, err := job.ask(tunnel.LookupRequest("db." + w.shop + ".svc.cluster.local."))
	w.Must(err)
	for _, name := range []string{"vault", "missing"} {
		job.wantForbidden(tunnel.LookupRequest(name), "add it to spec.egress")
	}

	w.Workload(w.shop, "job", principals)
	for _, stream := range open {
		select {
		case <-stream.Context().Done():
		case <-time.After(revocation):
			t.Errorf("the call to %s outlived its rule", stream.Request().Authority)
		}
	}
}
