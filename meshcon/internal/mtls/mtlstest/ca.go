// Package mtlstest is a CA that stands in for istiod in unit tests.
package mtlstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/url"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
)

// TrustDomain is that of every CA.
const TrustDomain = "cluster.local"

// ID is the identity of a ServiceAccount in the namespace shop.
func ID(serviceAccount string) mtls.Identity {
	return mtls.Identity{TrustDomain: TrustDomain, Namespace: "shop", ServiceAccount: serviceAccount}
}

// CA has a root of its own.
type CA struct {
	Trust *mtls.Trust

	t    testing.TB
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

// NewCA makes one.
func NewCA(t testing.TB) *CA {
	ca := &CA{t: t}
	var err error
	ca.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	ca.must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().AddDate(1, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, ca.key.Public(), ca.key)
	ca.must(err)
	ca.root, err = x509.ParseCertificate(der)
	ca.must(err)
	ca.Trust, err = mtls.NewTrust(TrustDomain, encode(der))
	ca.must(err)
	return ca
}

// Sign answers a CSR as istiod does, with the leaf and the root.
func (ca *CA) Sign(csr string, id mtls.Identity, life time.Duration) (chain string) {
	block, _ := pem.Decode([]byte(csr))
	request, err := x509.ParseCertificateRequest(block.Bytes)
	ca.must(err)
	uri, err := url.Parse(id.String())
	ca.must(err)
	template := &x509.Certificate{URIs: []*url.URL{uri}, NotAfter: time.Now().Add(life), KeyUsage: x509.KeyUsageDigitalSignature}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.root, request.PublicKey, ca.key)
	ca.must(err)
	return encode(der) + ca.Trust.PEM()
}

// Credential issues one.
func (ca *CA) Credential(id mtls.Identity, life time.Duration) *mtls.Credential {
	request, err := mtls.NewRequest(id)
	ca.must(err)
	credential, err := request.Complete(ca.Sign(request.CSR, id, life), id, ca.Trust)
	ca.must(err)
	return credential
}

func (ca *CA) must(err error) {
	if err != nil {
		ca.t.Fatal(err)
	}
}

func encode(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
