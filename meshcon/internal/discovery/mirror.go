// Package discovery is the mirror: all that the data path knows of the cluster.
//
// Shared informers feed slim in-memory copies of Services, EndpointSlices, Pods
// and RemoteWorkloads. Reads never reach the API server, and cost the same in a
// cluster of any size. What a read returns is shared, and must not be changed.
package discovery

import (
	"net/netip"
	"slices"
	"sync"

	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

// Mirror is safe for concurrent use. A lookup that finds nothing returns nil.
type Mirror struct {
	synced  chan struct{}
	changed wake.Signal
	subscribers
	// deriving puts in order the changes that instance workloads follow, which come from several informers.
	deriving sync.Mutex

	mu         sync.RWMutex
	services   table[*Service]
	slices     table[*Slice]
	pods       table[*Pod]
	workloads  table[*Workload]
	deleting   table[*Workload]
	machines   table[*Machine]
	replicas   table[*Replica]
	nodes      table[*Node]
	namespaces table[*Namespace]
	// machineFaults says why RemoteInstances cannot be read, by the namespace of each informer.
	machineFaults map[string]error

	servicesByAddr      *index[netip.Addr, *Service]
	servicesByOwner     *index[Key, *Service]
	servicesByEntry     *index[Key, *Service]
	servicesByTerm      *index[term, *Service]
	workloadsByTerm     *index[term, *Workload]
	slicesByService     *index[Key, *Slice]
	slicesByWorkload    *index[Key, *Slice]
	slicesByListener    *index[netip.AddrPort, *Slice]
	slicesByAddr        *index[netip.Addr, *Slice]
	podsByAddr          *index[netip.Addr, *Pod]
	podsWithoutAddr     *index[string, *Pod] // by namespace
	workloadsByService  *index[Key, *Workload]
	machinesByWorkload  *index[Key, *Machine]
	machinesByNamespace *index[string, *Machine]
	machinesByInstance  *index[Key, *Machine]
	replicasByAddr      *index[netip.Addr, *Replica]
}

// New returns an empty mirror. [Mirror.Run] fills it.
func New() *Mirror {
	m := &Mirror{synced: make(chan struct{}), machineFaults: map[string]error{}}
	m.servicesByAddr = newIndex(&m.services, func(s *Service) []netip.Addr { return s.ClusterIPs })
	m.servicesByOwner = newIndex(&m.services, (*Service).owners)
	m.servicesByEntry = newIndex(&m.services, (*Service).entryFor)
	m.servicesByTerm = newIndex(&m.services, (*Service).terms)
	m.workloadsByTerm = newIndex(&m.workloads, (*Workload).terms)
	m.slicesByService = newIndex(&m.slices, func(s *Slice) []Key { return keyIn(s.Namespace, s.Service) })
	m.slicesByWorkload = newIndex(&m.slices, func(s *Slice) []Key {
		if !s.Ours {
			return nil
		}
		return []Key{s.Workload}
	})
	m.slicesByListener = newIndex(&m.slices, (*Slice).Listeners)
	m.slicesByAddr = newIndex(&m.slices, (*Slice).backendAddrs)
	m.podsByAddr = newIndex(&m.pods, func(p *Pod) []netip.Addr {
		if p.HostNetwork {
			return nil // the address is the node's, and says nothing of who uses it
		}
		return p.Addrs
	})
	m.podsWithoutAddr = newIndex(&m.pods, func(p *Pod) []string {
		if !p.awaitsAddress() {
			return nil
		}
		return []string{p.Namespace}
	})
	m.workloadsByService = newIndex(&m.workloads, func(w *Workload) []Key { return []Key{w.Service()} })
	m.machinesByWorkload = newIndex(&m.machines, func(in *Machine) []Key { return []Key{in.Workload} })
	m.machinesByNamespace = newIndex(&m.machines, func(in *Machine) []string { return []string{in.Namespace} })
	m.machinesByInstance = newIndex(&m.machines, func(in *Machine) []Key { return []Key{instanceKey(in.Key)} })
	m.replicasByAddr = newIndex(&m.replicas, func(r *Replica) []netip.Addr { return r.Addrs })
	return m
}

func keyIn(namespace, name string) []Key {
	if name == "" {
		return nil
	}
	return []Key{{Namespace: namespace, Name: name}}
}

// Listeners returns the workload ports that a slice of ours points at.
func (s *Slice) Listeners() []netip.AddrPort {
	if !s.Ours || len(s.Endpoints) == 0 {
		return nil
	}
	listeners := make([]netip.AddrPort, len(s.Ports))
	for i, p := range s.Ports {
		listeners[i] = netip.AddrPortFrom(s.Endpoints[0].Addr, p.Port)
	}
	return listeners
}

// backendAddrs leaves out our own slices. They all hold a replica's address, so
// indexing them would make each change cost as much as there are workloads.
func (s *Slice) backendAddrs() []netip.Addr {
	if s.Ours {
		return nil
	}
	addrs := make([]netip.Addr, len(s.Endpoints))
	for i, e := range s.Endpoints {
		addrs[i] = e.Addr
	}
	return addrs
}

// Synced is closed once the mirror has held a full copy.
func (m *Mirror) Synced() <-chan struct{} { return m.synced }

// Service returns a Service.
func (m *Mirror) Service(key Key) *Service { return get(m, &m.services, key) }

// Services returns every Service.
func (m *Mirror) Services() []*Service { return all(m, &m.services) }

// ServiceAt returns the Service that has this ClusterIP.
func (m *Mirror) ServiceAt(addr netip.Addr) *Service { return latest(find(m, m.servicesByAddr, addr)) }

// ServicesOwnedBy returns the Services that a workload owns, alone or with others.
func (m *Mirror) ServicesOwnedBy(workload Key) []*Service {
	return find(m, m.servicesByOwner, workload)
}

// Slice returns an EndpointSlice.
func (m *Mirror) Slice(key Key) *Slice { return get(m, &m.slices, key) }

// Slices returns every EndpointSlice.
func (m *Mirror) Slices() []*Slice { return all(m, &m.slices) }

// SlicesOf returns the slices of a Service, which need not exist.
func (m *Mirror) SlicesOf(service Key) []*Slice { return find(m, m.slicesByService, service) }

// SlicesFor returns our slices, from every replica, that publish a workload.
func (m *Mirror) SlicesFor(workload Key) []*Slice { return find(m, m.slicesByWorkload, workload) }

// SlicesAt returns our slices that point at a replica's workload port.
func (m *Mirror) SlicesAt(listener netip.AddrPort) []*Slice {
	return find(m, m.slicesByListener, listener)
}

// SlicesWith is the reverse index: the slices, other than ours, that have an
// endpoint at this address.
func (m *Mirror) SlicesWith(addr netip.Addr) []*Slice { return find(m, m.slicesByAddr, addr) }

// Pods returns every Pod.
func (m *Mirror) Pods() []*Pod { return all(m, &m.pods) }

// Pod returns a Pod.
func (m *Mirror) Pod(key Key) *Pod { return get(m, &m.pods, key) }

// PodsAt returns the Pods that list this address, not counting those on the
// host network. There are two while the address passes from one to the next.
func (m *Mirror) PodsAt(addr netip.Addr) []*Pod { return find(m, m.podsByAddr, addr) }

// PodAt returns the Pod that has this address, not counting those on the host
// network. A reused address belongs to the Pod that is not being deleted, or
// else to the newer one.
func (m *Mirror) PodAt(addr netip.Addr) *Pod {
	var best *Pod
	for _, p := range m.PodsAt(addr) {
		if best == nil || p.supersedes(best) {
			best = p
		}
	}
	return best
}

// AwaitsAddress reports whether a namespace has a scheduled Pod with no address yet.
// Such a Pod may already be running, since the kubelet reports its address later.
func (m *Mirror) AwaitsAddress(namespace string) bool {
	return len(find(m, m.podsWithoutAddr, namespace)) > 0
}

func (p *Pod) supersedes(other *Pod) bool {
	if p.Deleting != other.Deleting {
		return other.Deleting
	}
	return !p.Created.Before(other.Created)
}

// Workload returns a RemoteWorkload, unless it is being deleted, or an instance workload.
func (m *Mirror) Workload(key Key) *Workload { return get(m, &m.workloads, key) }

// Workloads returns every RemoteWorkload.
func (m *Mirror) Workloads() []*Workload {
	return slices.DeleteFunc(m.WorkloadsAndInstances(), (*Workload).IsInstance)
}

// WorkloadsAndInstances is [Mirror.Workloads] with the instance workloads.
func (m *Mirror) WorkloadsAndInstances() []*Workload { return all(m, &m.workloads) }

// DeletingWorkload returns a RemoteWorkload that is deleted, and waits for a finalizer.
func (m *Mirror) DeletingWorkload(key Key) *Workload { return get(m, &m.deleting, key) }

// DeletingWorkloads returns all such RemoteWorkloads.
func (m *Mirror) DeletingWorkloads() []*Workload { return all(m, &m.deleting) }

// WorkloadsOf returns the RemoteWorkloads that ask to back a Service, whether or not it consents.
func (m *Mirror) WorkloadsOf(service Key) []*Workload { return find(m, m.workloadsByService, service) }

// Replica returns a replica's Lease, by the Lease's key.
func (m *Mirror) Replica(key Key) *Replica { return get(m, &m.replicas, key) }

// Replicas returns every replica's Lease.
func (m *Mirror) Replicas() []*Replica { return all(m, &m.replicas) }

// ReplicaAt returns the gateway replica that has this pod IP.
func (m *Mirror) ReplicaAt(addr netip.Addr) *Replica {
	r := latest(find(m, m.replicasByAddr, addr))
	if r == nil {
		return nil
	}
	if p := m.PodAt(addr); p != nil && p.Key != (Key{Namespace: r.Namespace, Name: r.Gateway}) {
		return nil // a dead replica's Lease has outlived its address
	}
	return r
}

func get[T object](m *Mirror, t *table[T], key Key) T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return t.byKey[key]
}

func all[T object](m *Mirror, t *table[T]) []T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return t.all()
}

func find[K comparable, T object](m *Mirror, ix *index[K, T], key K) []T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return ix.buckets[key]
}

// latest picks the last arrival, since an address is reused only after its release.
func latest[T object](bucket []T) (obj T) {
	if len(bucket) > 0 {
		obj = bucket[len(bucket)-1]
	}
	return obj
}
