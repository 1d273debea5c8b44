package mesh

import (
	"bytes"
	"errors"
	"net/netip"
	"strings"
)

const addressType = "istio.workload.Address"

// A Ztunnel is an ambient Pod, and a node proxy's view of the mesh, by which it calls.
type Ztunnel struct {
	Caller
	mesh *Mesh
	xds  *subscription
}

// Ztunnel makes the Pod, with the ServiceAccount of its name, and subscribes.
func (m *Mesh) Ztunnel(namespace, name string) *Ztunnel {
	m.t.Helper()
	pod := m.Member(namespace, name, Ambient)
	return &Ztunnel{
		Caller: Caller{From: pod.Host, Identity: m.Identity(namespace, name)},
		mesh:   m, xds: m.subscribe("ztunnel", pod.IP.String(), namespace, name),
	}
}

type address struct {
	Workload struct {
		Addresses                                                      [][]byte
		Namespace, TunnelProtocol, ServiceAccount, Status, NetworkMode string
		Capacity                                                       int
		Services                                                       map[string]struct {
			Ports []struct{ ServicePort, TargetPort uint16 }
		}
	}
	Service struct {
		Namespace, Hostname string
		Addresses           []struct{ Address []byte }
	}
}

// addresses returns the workloads and Services, as istiod has last given them, whose names hold a text.
func (z *Ztunnel) addresses(text string) (found []address, err error) {
	if err := z.xds.ask(addressType, "*"); err != nil {
		return nil, err
	}
	for _, key := range z.xds.keys() {
		if !strings.Contains(key.name, text) {
			continue
		}
		var a address
		if err := z.xds.get(key.kind, key.name, &a); err != nil && !errors.Is(err, errNotSent) {
			return nil, err
		}
		found = append(found, a)
	}
	return found, nil
}

// endpoint is how a workload's port is called.
func (a address) endpoint(port uint16) Endpoint {
	w := a.Workload
	ip, _ := netip.AddrFromSlice(w.Addresses[0])
	e := Endpoint{Addr: netip.AddrPortFrom(ip, port).String()}
	if w.TunnelProtocol == "HBONE" {
		e = HBONETo(netip.AddrPortFrom(ip, HBONEPort).String(), e.Addr, ID(w.Namespace, w.ServiceAccount))
	}
	e.Weight = w.Capacity
	return e
}

func endpointsOf(known []address, namespace, host string, port uint16) (endpoints []Endpoint) {
	for _, a := range known {
		for _, p := range a.Workload.Services[namespace+"/"+host].Ports {
			if p.ServicePort == port && a.Workload.Status != "UNHEALTHY" {
				endpoints = append(endpoints, a.endpoint(p.TargetPort))
			}
		}
	}
	return endpoints
}

// Endpoints returns the healthy workloads behind a Service port.
func (z *Ztunnel) Endpoints(namespace, service string, port int) ([]Endpoint, error) {
	known, err := z.addresses("/" + namespace + "/")
	return endpointsOf(known, namespace, Host(namespace, service), uint16(port)), err
}

// EndpointsAt returns all that ztunnel would choose from when its Pod dials an address. As in
// its find_upstream, a Service that has the address comes before a workload that has it.
func (z *Ztunnel) EndpointsAt(addr netip.AddrPort) (endpoints []Endpoint, err error) {
	known, err := z.addresses("")
	ip := addr.Addr().AsSlice()
	for _, a := range known {
		for _, vip := range a.Service.Addresses {
			if bytes.Equal(vip.Address, ip) {
				return endpointsOf(known, a.Service.Namespace, a.Service.Hostname, addr.Port()), nil
			}
		}
		if w := a.Workload; len(w.Addresses) > 0 && bytes.Equal(w.Addresses[0], ip) && w.NetworkMode != "HOST_NETWORK" {
			endpoints = append(endpoints, a.endpoint(addr.Port()))
		}
	}
	return endpoints, err
}

// WaitAppAt is [Ztunnel.WaitApp] for an address that the Pod dials, as it does one from a headless Service.
func (z *Ztunnel) WaitAppAt(addr string, names ...string) map[string]Endpoint {
	z.mesh.t.Helper()
	return z.mesh.waitApps(z.Caller, addr, names, func() ([]Endpoint, error) { return z.EndpointsAt(netip.MustParseAddrPort(addr)) })
}

// WaitApp is [Sidecar.WaitApp] for a Service port.
func (z *Ztunnel) WaitApp(namespace, service string, port int, names ...string) map[string]Endpoint {
	z.mesh.t.Helper()
	return z.mesh.waitApps(z.Caller, Host(namespace, service), names, func() ([]Endpoint, error) { return z.Endpoints(namespace, service, port) })
}
