package mtls

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/userfile"
)

// Request is a new key, which never leaves this process, and the CSR for it.
type Request struct {
	// CSR is PEM.
	CSR string
	key *ecdsa.PrivateKey
}

// NewRequest makes a key, and a CSR that names an identity unless that is zero. A CA takes the identity
// from a token. istiod ignores the name, but cert-manager's istio-csr refuses a CSR that lacks it.
func NewRequest(id Identity) (*Request, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("making a key: %w", err)
	}
	var template x509.CertificateRequest
	if id != (Identity{}) {
		template.ExtraExtensions = []pkix.Extension{id.extension()}
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &template, key)
	if err != nil {
		return nil, fmt.Errorf("making a certificate request: %w", err)
	}
	return &Request{CSR: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})), key: key}, nil
}

// extension is a subjectAltName that holds the identity alone.
func (id Identity) extension() pkix.Extension {
	const uriTag = 6
	names, _ := asn1.Marshal([]asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: uriTag, Bytes: []byte(id.String())}}) // raw values always encode
	// RFC 5280 wants it critical where there is no subject.
	return pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Critical: true, Value: names}
}

// CheckRequest returns the CSR in a text if it is one that [NewRequest] makes, for this identity or for none.
// istiod ignores all but the key, but another CA might not.
func CheckRequest(text string, id Identity) (csr string, ok bool) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return "", false
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil || len(request.Subject.Names) > 0 || request.CheckSignature() != nil {
		return "", false
	}
	if len(request.Extensions) > 0 && !reflect.DeepEqual(request.Extensions, []pkix.Extension{id.extension()}) {
		return "", false
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request.Raw})), true
}

// Complete joins the key to the PEM chain that was issued for it, once that proves the wanted identity.
func (r *Request) Complete(chainPEM string, want Identity, trust *Trust) (*Credential, error) {
	chain, err := userfile.Certificates([]byte(chainPEM))
	if err != nil {
		return nil, fmt.Errorf("the issued certificate: %w", err)
	}
	leaf := chain[0]
	if !r.key.PublicKey.Equal(leaf.PublicKey) {
		return nil, errors.New("the issued certificate is for another key")
	}
	if got, err := trust.Verify(chain); err != nil {
		return nil, fmt.Errorf("the issued certificate is not valid here (%w): check this machine's clock, and the gateway's --trust-domain", err)
	} else if got != want {
		return nil, fmt.Errorf("the issued certificate is for %s, not %s", got, want)
	}
	// Round drops the monotonic clock, which may stand still while a process is frozen.
	now := time.Now().Round(0)
	c := &Credential{Identity: want, Expires: leaf.NotAfter, Renew: now.Add(leaf.NotAfter.Sub(now) / 2), chain: chain}
	c.certificate = tls.Certificate{PrivateKey: r.key, Leaf: leaf}
	for i, cert := range chain {
		if isRoot := i > 0 && cert.CheckSignatureFrom(cert) == nil; !isRoot {
			c.certificate.Certificate = append(c.certificate.Certificate, cert.Raw)
		}
	}
	return c, nil
}

// Credential is a certificate and its key. It does not change.
type Credential struct {
	Identity Identity
	// Renew is halfway through its life, so that istiod can be down for the other half.
	Renew, Expires time.Time

	certificate tls.Certificate
	chain       []*x509.Certificate
}

// Certificate is for a server that is known by a host name, and not by an identity.
func (c *Credential) Certificate() tls.Certificate { return c.certificate }

// Valid reports whether c, which may be nil, can be presented as this identity now.
func (c *Credential) Valid(id Identity) bool {
	return c != nil && c.Identity == id && time.Now().Before(c.Expires)
}

// Due reports whether c needs replacing: it is not valid, is past half its life,
// or its root is no longer trusted.
func (c *Credential) Due(id Identity, trust *Trust) bool {
	if !c.Valid(id) || !time.Now().Before(c.Renew) {
		return true
	}
	_, err := trust.Verify(c.chain)
	return err != nil
}
