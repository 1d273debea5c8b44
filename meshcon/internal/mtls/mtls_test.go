package mtls_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/mtls/mtlstest"
)

var hello, web = mtlstest.ID("hello"), mtlstest.ID("web")

func TestOnlyTheCertificateThatWasAskedForIsTaken(t *testing.T) {
	ca := mtlstest.NewCA(t)
	request, _ := mtls.NewRequest(hello)
	other, _ := mtls.NewRequest(hello)
	foreign := hello
	foreign.TrustDomain = "other.example"
	for advice, chain := range map[string]string{
		"no certificate":          "",
		"for another key":         ca.Sign(other.CSR, hello, time.Hour),
		"is for " + web.String():  ca.Sign(request.CSR, web, time.Hour),
		"this machine's clock":    ca.Sign(request.CSR, hello, -time.Hour),
		"not in the trust domain": ca.Sign(request.CSR, foreign, time.Hour),
		"by unknown authority":    mtlstest.NewCA(t).Sign(request.CSR, hello, time.Hour),
	} {
		if _, err := request.Complete(chain, hello, ca.Trust); err == nil || !strings.Contains(err.Error(), advice) {
			t.Errorf("got %v, want %q", err, advice)
		}
	}
}

func TestACredentialIsDueAtHalfItsLifeOrWithANewRoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, next := mtlstest.NewCA(t), mtlstest.NewCA(t)
		both, _ := mtls.NewTrust(mtlstest.TrustDomain, next.Trust.PEM()+ca.Trust.PEM())
		c := ca.Credential(hello, time.Hour)
		time.Sleep(29 * time.Minute)
		if c.Due(hello, ca.Trust) || c.Due(hello, both) || !c.Due(hello, next.Trust) || !c.Due(web, ca.Trust) {
			t.Error("before half its life, it must be due only for another root or identity")
		}
		time.Sleep(time.Minute)
		if !c.Due(hello, ca.Trust) || !c.Valid(hello) {
			t.Error("at half its life, it must be due and valid")
		}
		time.Sleep(30 * time.Minute)
		if c.Valid(hello) {
			t.Error("it is valid past its end")
		}
	})
}

func TestARequestNamesItsIdentityAsIstioCSRDemands(t *testing.T) {
	request, _ := mtls.NewRequest(hello)
	block, _ := pem.Decode([]byte(request.CSR))
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil || len(csr.Extensions) != 1 || fmt.Sprint(csr.URIs) != "["+hello.String()+"]" || len(csr.Subject.Names) > 0 {
		t.Errorf("got %+v and %v", csr, err)
	}
}

func TestAnAgentChoosesOnlyItsKey(t *testing.T) {
	for _, id := range []mtls.Identity{hello, {}} { // older agents name nobody
		ours, _ := mtls.NewRequest(id)
		if got, ok := mtls.CheckRequest("anything\n"+ours.CSR+"else", hello); !ok || got != ours.CSR {
			t.Errorf("the agent's own request became %q, %v", got, ok)
		}
	}
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	own, _ := url.Parse(hello.String())
	other, _ := url.Parse(web.String())
	for name, template := range map[string]*x509.CertificateRequest{
		"another identity":  {URIs: []*url.URL{other}},
		"a second identity": {URIs: []*url.URL{own, other}},
		"a host name":       {URIs: []*url.URL{own}, DNSNames: []string{"istiod.istio-system.svc"}},
		"a subject":         {Subject: pkix.Name{CommonName: "admin"}},
	} {
		der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
		if _, ok := mtls.CheckRequest(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})), hello); ok || err != nil {
			t.Errorf("a request with %s is passed on (%v)", name, err)
		}
	}
	forOther, _ := mtls.NewRequest(web)
	for _, text := range []string{"no PEM", forOther.CSR} {
		if _, ok := mtls.CheckRequest(text, hello); ok {
			t.Errorf("%q is passed on", text)
		}
	}
}
