package istio

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
	"github.com/meshcon/meshcon/pkg/relay"
)

// lateReply is an app that answers, with a megabyte, only once the caller has closed its side.
func lateReply(conn net.Conn) {
	if _, err := io.Copy(io.Discard, conn); err == nil {
		_, _ = conn.Write(make([]byte, 1<<20)) // the caller counts them
	}
}

// carries checks a path to the checksumming app, and one to lateReply.
func (s *scene) carries(from *lab.Host, addr, appName, lateAddr string) {
	s.t.Helper()
	from.WaitApp(addr, appName)
	conn := from.Connect(addr)
	_, err := app.Exchange(conn, 8<<20, 8<<20)
	s.Must(err)
	conn.Close()

	s.Eventually("a reply after a half-close", func() error {
		conn := from.Connect(lateAddr)
		defer conn.Close()
		_, _ = conn.Write([]byte("over")) // a failure shows in the count
		_ = conn.CloseWrite()
		n, err := io.Copy(io.Discard, conn)
		if err != nil {
			return err
		}
		return lab.Is(n, 1<<20)
	})
}

func TestEnvoyCallsTheWorkload(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", `ports: [{name: http, port: 80}, {name: late, port: 81}]`)
	s.agent("hello", "v1", "--port", "late="+s.vm.Serve(lateReply).Addr)
	sidecar, ztunnel := s.Sidecar(s.shop, "web"), s.Ztunnel(s.shop, "cart")

	// Envoy is given just what istiod told the two proxies.
	envoy := s.Envoy(sidecar.From, sidecar.Identity)
	first := func(endpoints func() ([]mesh.Endpoint, error)) (addr string) {
		s.Eventually("an endpoint", func() error {
			told, err := endpoints()
			if err != nil || len(told) == 0 {
				return fmt.Errorf("there is none: %w", err)
			}
			addr = envoy.Forward(told[0])
			return nil
		})
		return addr
	}
	var viaMTLS, viaHBONE [2]string
	for n, port := range []int{80, 81} {
		viaMTLS[n] = first(func() ([]mesh.Endpoint, error) { return sidecar.Endpoints(mesh.Cluster(s.shop, "hello", port, "")) })
		viaHBONE[n] = first(func() ([]mesh.Endpoint, error) { return ztunnel.Endpoints(s.shop, "hello", port) })
	}
	envoy.Start()
	s.run("by a sidecar's mTLS", func(s *scene) { s.carries(s.Node(), viaMTLS[0], "v1", viaMTLS[1]) })
	s.run("by HBONE", func(s *scene) { s.carries(s.Node(), viaHBONE[0], "v1", viaHBONE[1]) })
}

func TestTheWorkloadCallsEnvoy(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.ServiceAccount(s.shop, "job")
	s.Lab.Workload(s.shop, "job", `egress: [{service: "*"}]`, `serviceAccountName: job`)
	s.object(s.shop, authentication, "strict", `{mtls: {mode: STRICT}}`)
	job, late := mesh.ID(s.shop, "job"), s.Node().Serve(lateReply).Addr

	// Each Envoy takes only the protocol or the authority that it should be called with.
	const account = "proxy"
	member := func(name string, edit func(*corev1.Pod)) *lab.Pod {
		return s.Pod(s.shop, name, edit, func(p *corev1.Pod) { p.Spec.ServiceAccountName = account })
	}
	envoy := s.Envoy(s.Node(), s.Identity(s.shop, account))
	forwards := map[string]string{}
	args := []string{}
	service := func(name string, edits ...func(*corev1.Service)) *corev1.Service {
		forwards[name] = s.Loopback()
		args = append(args, "--forward", forwards[name]+":"+name+":80")
		return s.Service(s.shop, name, edits...)
	}
	named := func(port string) func(*corev1.Service) {
		return func(svc *corev1.Service) { svc.Spec.Ports[0].Name = port }
	}
	for name, backend := range map[string]string{"": s.Node().App("behind").Addr, "-late": late} {
		envoy.ServeSidecar(member("sidecar"+name, mesh.WithSidecar).Addr(lab.PodPort), backend, "istio-http/1.1")
		service("sidecar" + name)
		ambient := member("ambient"+name, mesh.Ambient)
		envoy.ServeHBONE(ambient.Addr(mesh.HBONEPort), ambient.Addr(lab.PodPort), backend)
		service("ambient" + name)
	}
	for port, protocol := range map[string]string{"grpc": "istio-h2", "tcp": "istio"} {
		envoy.ServeSidecar(member(port, mesh.WithSidecar).Addr(lab.PodPort), s.Node().App(port).Addr, protocol)
		service(port, named(port))
	}
	httpPorts := []string{"http", "http2", "grpc-web", "web"}
	for _, port := range httpPorts {
		envoy.ServeSniffingSidecar(member("either-"+port, mesh.WithSidecar).Addr(lab.PodPort), s.Node().App("TCP filters").Addr)
		service("either-"+port, named(port))
	}
	greeter := s.Node().Serve(func(conn net.Conn) { _, _ = io.WriteString(conn, "220 hello") }).Addr
	for name, backend := range map[string]string{"either-late": late, "greeter": greeter} {
		envoy.ServeSniffingSidecar(member(name, mesh.WithSidecar).Addr(lab.PodPort), backend)
		service(name, named(""))
	}
	var pooled atomic.Int32 // the connections to that pod
	counted, behindRelay := member("pooled", mesh.Ambient), s.Loopback()
	envoy.ServeHBONE(behindRelay, counted.Addr(lab.PodPort), s.Node().App("pooled").Addr)
	counted.ServeOn(func(conn net.Conn) {
		pooled.Add(1)
		if to, err := s.Node().Dial(behindRelay); err == nil {
			relay.Join(ctx, conn, to, nil)
		}
	}, counted.Addr(mesh.HBONEPort))
	service("pooled")
	s.Pod(s.shop, "guarded").App("past the waypoint")
	guarded := service("guarded", func(svc *corev1.Service) { svc.Labels = map[string]string{"istio.io/use-waypoint": "waypoint"} })
	vip := net.JoinHostPort(guarded.Spec.ClusterIP, "80")
	envoy.ServeHBONE(member("waypoint", func(*corev1.Pod) {}).Addr(mesh.HBONEPort), vip, s.Node().App("through the waypoint").Addr)
	s.Service(s.shop, "waypoint", func(svc *corev1.Service) { svc.Spec.Ports = []corev1.ServicePort{{Name: "mesh", Port: mesh.HBONEPort}} })
	envoy.Start()
	s.gateway.StartAgent(s.vm, s.shop, "job", args...).WaitReady()

	s.run("behind a STRICT sidecar", func(s *scene) {
		s.carries(s.vm, forwards["sidecar"], "behind", forwards["sidecar-late"])
		envoy.WaitLog("sidecar", job, "outbound_.80_._."+mesh.Host(s.shop, "sidecar"))
		s.vm.WaitApp(forwards["grpc"], "grpc")
		s.vm.WaitApp(forwards["tcp"], "tcp")
	})
	s.run("in either version of HTTP, whatever the port's name says", func(s *scene) {
		for _, port := range httpPorts {
			for _, h2c := range []bool{false, true} {
				transport := &http.Transport{DialContext: s.vm.DialContext, DisableKeepAlives: true, Protocols: new(http.Protocols)}
				transport.Protocols.SetHTTP1(!h2c)
				transport.Protocols.SetUnencryptedHTTP2(h2c)
				s.Eventually(fmt.Sprintf("an answer on the port %s, with h2c %v", port, h2c), func() error {
					body, err := lab.Get(&http.Client{Transport: transport, Timeout: 10 * time.Second}, "http://"+forwards["either-"+port])
					return errors.Join(err, lab.Is(body, "HTTP filters"))
				})
			}
		}
	})
	s.run("in another protocol, on a port that names none", func(s *scene) {
		s.carries(s.vm, forwards["either-web"], "TCP filters", forwards["either-late"])
		s.Eventually("the greeting of a server that speaks first", func() error {
			greeting, err := io.ReadAll(s.vm.Connect(forwards["greeter"]))
			return errors.Join(err, lab.Is(string(greeting), "220 hello"))
		})
	})
	s.run("in an ambient pod", func(s *scene) {
		s.carries(s.vm, forwards["ambient"], "behind", forwards["ambient-late"])
		envoy.WaitLog("hbone", job, ":8080")
	})
	s.run("as a waypoint", func(s *scene) {
		s.vm.WaitApp(forwards["guarded"], "through the waypoint")
		envoy.WaitLog("hbone", job, vip)
		for range 10 {
			name, err := s.vm.Call(forwards["guarded"])
			s.Must(err)
			s.Must(lab.Is(name, "through the waypoint"))
		}
	})
	s.run("over one HBONE connection, and over a new one after a restart", func(s *scene) {
		for range 2 {
			before := pooled.Load()
			for range 20 {
				_, err := s.vm.Call(forwards["pooled"])
				s.Must(err)
			}
			s.Must(lab.Is(pooled.Load()-before, 1))
			envoy.Kill()
			envoy.Process.Start()
			s.Eventually("Envoy to listen again", func() error { return s.Node().Accepts(behindRelay) })
		}
	})
}
