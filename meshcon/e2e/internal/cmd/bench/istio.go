package main

import (
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// istio measures a workload in the mesh, with certificates from a real istiod. The caller does its
// proxy's mTLS itself, so it takes more of the machine than on the plain path.
func (b *bench) istio() {
	istiod := b.startIstiod()
	defer istiod.Kill()
	m := istiod.For(b.T())
	b.intoWorkload(m)
	b.toAmbientPod(m)
}

func (b *bench) intoWorkload(m *mesh.Mesh) {
	paths := b.start(false, b.tunnel(),
		b.member(m, "Sidecar caller", 80, asSidecar), b.member(m, "Ambient caller", mesh.HBONEPort, asZtunnel))
	defer stop(paths)
	b.compare("Into an Istio workload", paths, b.duration, bulk("1 connection down", 1, load.Down, target{}, target{}), roundTrips(), connects())
}

// toAmbientPod measures a workload's own calls. Envoy stands in for the pod's ztunnel, and its CPU time does not count.
func (b *bench) toAmbientPod(m *mesh.Mesh) {
	calls := connects(atLeast(3, ours+" in release"))
	calls.figures[0].name = "New calls to an ambient pod, a second"
	if !b.measures.MatchString(calls.figures[0].name) {
		return
	}
	paths := b.start(false, b.eachBuild(recipe{ours, func(p *path, _ func(string) string) {
		namespace, local := b.Namespace("mesh"), b.Loopback()
		pod := m.Member(namespace, "api", mesh.Ambient)
		b.Service(namespace, "api")
		envoy := m.Envoy(pod.Host, m.Identity(namespace, "api"))
		envoy.Quiet = true
		envoy.ServeHBONE(pod.Addr(mesh.HBONEPort), pod.Addr(lab.PodPort), b.backendAddr())
		p.extras = append(p.extras, envoy.Start().Process)

		gateway := m.Gateway(lab.GatewayOptions{Watch: []string{namespace}})
		gateway.Bin = p.build
		replica := gateway.NewReplica()
		p.run(replica.Process)
		replica.WaitReady()
		b.ServiceAccount(namespace, "job")
		b.Workload(namespace, "job", "egress: [{service: api}]", "serviceAccountName: job")
		p.run(gateway.NewAgent(b.Node(), namespace, "job", "--gateway", replica.Addr(), "--forward", local+":api:80").Process)
		p.Dial = dialler(local)
	}})...)
	defer stop(paths)
	b.compare("From an Istio workload", paths, b.duration, calls)
}

// A proxy returns how a caller dials port 80 of the workload app, by way of addr.
type proxy func(c mesh.Caller, namespace, addr string) func() (net.Conn, error)

func (b *bench) member(m *mesh.Mesh, name string, port int32, as proxy) recipe {
	return recipe{name, func(p *path, _ func(string) string) {
		namespace := b.Namespace("mesh")
		gateway := m.Gateway(lab.GatewayOptions{Watch: []string{namespace}})
		replica := gateway.NewReplica()
		p.runOurs(replica.Process)
		replica.WaitReady()
		m.Workload(namespace, "app", "ports: [{name: tcp, port: 80}]")
		p.runOurs(gateway.NewAgent(b.Node(), namespace, "app", "--port", "tcp="+b.backendAddr()).Process)
		caller := mesh.Caller{From: m.Member(namespace, "web").Host, Identity: m.Identity(namespace, "web")}
		p.Dial = as(caller, namespace, b.entryEndpoint(namespace, port))
	}}
}

// entryEndpoint returns where kube-proxy would send a call to a port of the workload's entry Service.
func (b *bench) entryEndpoint(namespace string, port int32) (addr string) {
	b.Eventually("an endpoint of the entry Service", func() error {
		for _, slice := range b.Slices(namespace, discovery.EntryServiceName(discovery.Key{Namespace: namespace, Name: "app"})) {
			for _, p := range slice.Ports {
				if ready(&slice) && *p.Name == fmt.Sprint("tcp-", port) {
					addr = net.JoinHostPort(slice.Endpoints[0].Addresses[0], fmt.Sprint(*p.Port))
				}
			}
		}
		return lab.Is(addr != "", true)
	})
	return addr
}

// asSidecar makes an mTLS connection for each call.
func asSidecar(c mesh.Caller, namespace, addr string) func() (net.Conn, error) {
	to := mesh.SidecarTo(addr, namespace, "app", 80, mesh.ID(namespace, "app"))
	return func() (net.Conn, error) { return c.Dial(to) }
}

// asZtunnel makes a stream for each call, on one mTLS connection.
func asZtunnel(c mesh.Caller, namespace, addr string) func() (net.Conn, error) {
	to := mesh.HBONETo(addr, mesh.Host(namespace, "app")+":80", mesh.ID(namespace, "app"))
	var mu sync.Mutex
	var pooled *hbone.Conn
	return func() (net.Conn, error) {
		mu.Lock()
		defer mu.Unlock()
		if pooled == nil || pooled.Err() != nil {
			raw, err := c.From.Dial(addr)
			if err != nil {
				return nil, err
			}
			secure, err := c.Handshake(hbone.Batch(raw), to)
			if err != nil {
				raw.Close()
				return nil, err
			}
			raw.SetDeadline(time.Time{})
			pooled = hbone.Client(secure, hbone.Config{})
		}
		return pooled.Open(hbone.Request{Authority: to.Authority})
	}
}

// startIstiod starts it for one suite, which must kill it, so that it takes no time from the others.
func (b *bench) startIstiod() *mesh.Istiod {
	if b.istiod == nil {
		b.istiod = mesh.StartIstiod(b.Lab)
	} else {
		b.istiod.Start()
		b.istiod.WaitReady(b.Lab)
	}
	return b.istiod
}
