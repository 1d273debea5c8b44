package tunnel

import (
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/policy"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// MeshConfig is what an agent needs to take mesh callers. While the workload is registered
// as a WorkloadEntry, a replica sends it at the start and on each change. The zero value
// says that the workload has left the mesh.
type MeshConfig struct {
	Identity mtls.Identity `json:"identity,omitzero"`
	// Roots is PEM.
	Roots string `json:"roots,omitempty"`
	// Ports are the declared ports.
	Ports []DeclaredPort `json:"ports,omitempty"`
	// Routes gives the declared port's name for each HOST:PORT that a caller may ask for.
	Routes map[string]string `json:"routes,omitempty"`
	Policy policy.Set        `json:"policy,omitzero"`
	// NamedCSR asks for a CSR that names Identity. Older replicas refuse one.
	NamedCSR bool `json:"namedCSR,omitempty"`
}

// Sign asks for a certificate. The gateway chooses its identity and its life.
type Sign struct {
	// CSR is PEM.
	CSR string `json:"csr"`
}

// Certificate answers a Sign, with a chain or a refusal.
type Certificate struct {
	// Chain is PEM, leaf first.
	Chain   string         `json:"chain,omitempty"`
	Refusal *refusal.Error `json:"refusal,omitempty"`
}

// MeshState is whether an instance can take mesh callers.
type MeshState struct {
	// Identity is that of its certificate, while it has a valid one.
	Identity mtls.Identity `json:"identity,omitzero"`
	// Problem says why it has none, if it was asked to get one.
	Problem string `json:"problem,omitempty"`
}
