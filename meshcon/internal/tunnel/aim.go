package tunnel

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

const (
	// HeaderVia is in the answer to the control stream if another replica passes the tunnel on, and names that one.
	HeaderVia = "meshcon-via"
	// HeaderResume is in the request for the control stream if the agent has streams that wait for this
	// replica. One that is draining then reads the hello, and admits the agent if it holds those streams.
	HeaderResume = "meshcon-resume"

	// NoSuchReplicaAlert answers a ClientHello whose [Aim] cannot be met. It is the fatal TLS alert unrecognized_name,
	// which spares both ends a handshake that would be of no use.
	NoSuchReplicaAlert = "\x15\x03\x03\x00\x02\x02\x70"

	onlyPrefix = "meshcon-only/"
	notPrefix  = "meshcon-not/"
)

// An Aim says which replicas a dial is for. A replica that is not one of them passes the connection
// on to one that is, unread. The zero value takes whichever replica the balancer picks.
//
// It travels in the ClientHello as further application protocols, which an older replica ignores.
// The server name is left alone, since balancers route by it. Replicas go by a hash, as the hello is not encrypted.
type Aim []string

// Only aims at one replica.
func Only(replica string) Aim { return Aim{onlyPrefix + tag(replica)} }

// AnyBut aims at any replica other than these.
func AnyBut(replicas []string) (aim Aim) {
	for _, replica := range replicas {
		aim = append(aim, notPrefix+tag(replica))
	}
	return aim
}

// AimIn picks the aim out of a ClientHello's application protocols.
func AimIn(protocols []string) Aim {
	return slices.DeleteFunc(slices.Clone(protocols), func(p string) bool {
		return !strings.HasPrefix(p, onlyPrefix) && !strings.HasPrefix(p, notPrefix)
	})
}

// Protocols returns the application protocols for the ClientHello.
func (a Aim) Protocols() []string { return append([]string{ALPN}, a...) }

// Takes reports whether a replica will do.
func (a Aim) Takes(replica string) bool {
	if len(a) == 0 {
		return true
	}
	only, not := onlyPrefix+tag(replica), notPrefix+tag(replica)
	return !slices.ContainsFunc(a, func(p string) bool { return p == not || strings.HasPrefix(p, onlyPrefix) && p != only })
}

func tag(replica string) string {
	sum := sha256.Sum256([]byte(replica))
	return hex.EncodeToString(sum[:8])
}

// IsNoSuchReplica reports whether a TLS handshake was answered with [NoSuchReplicaAlert].
func IsNoSuchReplica(err error) bool { return isAlert(err, NoSuchReplicaAlert) }
