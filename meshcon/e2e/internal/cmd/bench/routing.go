package main

import (
	"fmt"
	"net"
	"runtime"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

const envoy = "Envoy"

// versions are the backends of the split, and their weights. The canary is last.
var versions = []struct {
	name   string
	weight int
}{{"v1", 90}, {"v2", 10}}

// routing measures a workload's requests under spec.routing: Istio, beside the two Envoys that a VM in the mesh would use.
// Each path has one hop with TLS, and reaches the same backends in plaintext.
func (b *bench) routing() {
	istiod := b.startIstiod()
	defer istiod.Kill()
	m, namespace := istiod.For(b.T()), b.Namespace("web")
	var backends []string
	for _, v := range versions {
		addr := b.Pod(namespace, "web-"+v.name, lab.Label("app", "web"), lab.Label("version", v.name)).Addr(lab.PodPort)
		defer b.Command(b.self, "web", addr, v.name).Start().Kill()
		backends = append(backends, addr)
	}
	b.Service(namespace, "web")
	b.Apply(namespace, fmt.Sprintf(`
{apiVersion: networking.istio.io/v1, kind: DestinationRule, metadata: {name: web}, spec: {host: web,
  subsets: [{name: %s, labels: {version: %[1]s}}, {name: %[3]s, labels: {version: %[3]s}}]}}
---
{apiVersion: networking.istio.io/v1, kind: VirtualService, metadata: {name: web}, spec: {hosts: [web],
  http: [{route: [{destination: {host: web, subset: %[1]s}, weight: %d}, {destination: {host: web, subset: %s}, weight: %d}]}]}}`,
		versions[0].name, versions[0].weight, versions[1].name, versions[1].weight))

	var paths []*path
	defer func() { stop(paths) }()
	for _, r := range b.eachBuild(b.routed(m, namespace), b.envoys(m, namespace, backends)) {
		if b.paths.MatchString(r.name) {
			p := &path{name: r.name}
			r.start(p, nil)
			paths = append(paths, p)
			b.Eventually(p.name+" to answer requests", func() error {
				_, _, err := p.Requests(64, b.duration, "")
				return err
			})
		}
	}
	b.compare("Routed HTTP/1.1 requests, split 90/10", paths, b.duration, requests(64, atLeast(0.7, envoy)), requests(1))
}

func requests(conns int, targets ...target) measure {
	of := fmt.Sprintf(", %d at a time", conns)
	return measure{
		[]figure{{"Requests a second" + of, targets}, {name: "CPU µs per request" + of}, {name: "Per cent to the canary" + of}},
		func(p *path, d time.Duration) ([]float64, error) {
			var canary float64
			values, err := p.rate(func() (load.Timings, error) {
				timings, named, err := p.Requests(conns, d, versions[1].name)
				canary = 100 * float64(named) / float64(len(timings))
				return timings, err
			})
			return append(values, canary), err
		},
	}
}

func (b *bench) routed(m *mesh.Mesh, namespace string) recipe {
	return recipe{ours, func(p *path, _ func(string) string) {
		gateway := m.Gateway(lab.GatewayOptions{Watch: []string{namespace}})
		replica := gateway.NewReplica()
		p.runOurs(replica.Process)
		replica.WaitReady()
		b.Workload(namespace, "job", "egress: [{service: web}]", "routing: Istio", "serviceAccountName: job")
		local := b.Loopback()
		p.runOurs(gateway.NewAgent(b.Node(), namespace, "job", "--forward", local+":web:80").Process)
		p.Dial = dialler(local)
	}}
}

// envoys are the caller's sidecar, which splits, and the backends', which ends its mTLS.
func (b *bench) envoys(m *mesh.Mesh, namespace string, backends []string) recipe {
	return recipe{envoy, func(p *path, _ func(string) string) {
		b.ServiceAccount(namespace, "envoy")
		id := m.Identity(namespace, "envoy")
		near, far := m.Envoy(b.Node(), id), m.Envoy(b.Node(), id)
		near.Workers, far.Workers = runtime.NumCPU(), runtime.NumCPU()
		var shares []mesh.Share
		for i, backend := range backends {
			addr := b.Loopback()
			far.ServeHTTPSidecar(addr, backend)
			shares = append(shares, mesh.Share{Endpoint: mesh.SidecarTo(addr, namespace, "web", 80, mesh.ID(namespace, "envoy")), Weight: versions[i].weight})
		}
		p.Dial = dialler(near.Split(shares...))
		p.ends = append(p.ends, far.Start().Process, near.Start().Process)
	}}
}

// serveWeb is one of the backends.
func serveWeb(addr, name string) error {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return load.Serve(ln, load.Web(name))
}
