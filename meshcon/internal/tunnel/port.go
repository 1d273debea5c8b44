package tunnel

// MeshAuthority is the authority of a stream that carries Istio's mTLS or HBONE, which the agent
// decrypts. No declared port can have this name.
const MeshAuthority = "istio:mtls"

// A Protocol is what a port or a call carries.
type Protocol string

// TCP is the zero value, since older peers name no protocol.
const (
	TCP Protocol = ""
	UDP Protocol = "udp"
)

// A Port is a declared port, and how callers reach it: in plaintext or by Istio's mTLS. A replica has a listener for each.
type Port struct {
	// Name is that of a declared port. It is empty for [HBONEPort].
	Name     string   `json:"name,omitempty"`
	Protocol Protocol `json:"protocol,omitempty"`
	// Mesh is whether its callers speak Istio's mTLS. Those have a listener of their own, so that
	// a change of spec.registration cannot send them to the app, nor plaintext to the agent's TLS.
	Mesh bool `json:"mesh,omitempty"`
}

// HBONEPort takes HBONE callers, who name the port that they want inside the encryption.
var HBONEPort = Port{Mesh: true}

// String is the port as logs give it. Replicas also hash it, to choose a listener's number and to record its owner.
func (p Port) String() string {
	switch {
	case p.Mesh:
		return MeshAuthority + "/" + p.Name
	case p.Protocol != TCP:
		return p.Name + "/" + string(p.Protocol)
	}
	return p.Name
}

// DeclaredPort is an entry of a workload's spec.ports.
type DeclaredPort struct {
	Name     string   `json:"name"`
	Number   uint16   `json:"number"`
	Protocol Protocol `json:"protocol,omitempty"`
}

// Served returns the ports of both protocols that the agent serves.
func (h *Hello) Served() (ports []Port) {
	for _, name := range h.Ports {
		ports = append(ports, Port{Name: name})
	}
	for _, name := range h.UDPPorts {
		ports = append(ports, Port{Name: name, Protocol: UDP})
	}
	return ports
}
