package tunnel

import (
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"net"
)

// HeaderMachines is in the answer to the control stream if the replica admits enrolled machines. It
// cannot be a [Feature], since those come with the Welcome, which an older replica would never send.
const HeaderMachines = "meshcon-machines"

// exporterLabel keeps what a machine signs apart from every other use of the TLS session's secrets (RFC 5705).
const exporterLabel = "EXPORTER-meshcon-machine"

// A Proof shows that an agent holds a machine's key. It takes the place of a token. The signature
// is of a value that only the two ends of this TLS session have, so it is of no use on any other.
type Proof struct {
	// Machine is the name of a RemoteInstance, in the workload's namespace.
	Machine   string            `json:"machine"`
	Key       ed25519.PublicKey `json:"key"`
	Signature []byte            `json:"signature"`
}

// Prove makes the proof for one connection.
func Prove(secure net.Conn, machine string, key ed25519.PrivateKey) (*Proof, error) {
	value, err := exported(secure)
	if err != nil {
		return nil, err
	}
	return &Proof{Machine: machine, Key: key.Public().(ed25519.PublicKey), Signature: ed25519.Sign(key, value)}, nil
}

// Holds reports whether the proof was made for this connection, by the holder of its key.
// It does not say whether that key is the machine's.
func (p *Proof) Holds(secure net.Conn) bool {
	value, err := exported(secure)
	return err == nil && len(p.Key) == ed25519.PublicKeySize && ed25519.Verify(p.Key, value, p.Signature)
}

func exported(secure net.Conn) ([]byte, error) {
	conn, ok := secure.(*tls.Conn)
	if !ok {
		return nil, errors.New("a machine's key can only be proved over TLS")
	}
	state := conn.ConnectionState()
	return state.ExportKeyingMaterial(exporterLabel, nil, 32)
}

// Enrol takes the place of a [Hello], on a connection that then ends. The answer is
// [Message.Enrolled] once the proof's key is the machine's, or a refusal.
type Enrol struct {
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Proof     Proof  `json:"proof"`
	// Secret is the invitation's. Without it, this only asks whether the key is enrolled.
	Secret []byte `json:"secret,omitempty"`
}

// A Root is one way for a machine to recognise its gateway. Invitations and state folders hold these too.
type Root struct {
	// Pin is that of a certificate in the gateway's chain. Empty stands for the system's roots.
	Pin string `json:"pin,omitempty"`
	// Name is the one to look for in the gateway's certificate.
	Name string `json:"name,omitempty"`
}
