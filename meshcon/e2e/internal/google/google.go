// Package google stands in for what cannot run in the lab: Google's token issuer,
// its metadata server, Cloud Run, and the token service of GitHub Actions. Each holds to
// the behaviour that its maker documents, and listens on the lab's node.
package google

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/idtoken/idtokentest"
)

// A Cloud is one test's Google.
type Cloud struct {
	// Issuer signs the tokens of service accounts.
	Issuer *idtokentest.Issuer
	// CAFile vouches for every server here.
	CAFile string

	t   lab.T
	lab *lab.Lab
}

// identity is the PEM chain and key of all servers.
var identity = sync.OnceValues(func() (chain, key []byte) {
	chain, key, err := cert.GenerateSelfSignedCertKey(lab.NodeIP, nil, nil)
	if err != nil {
		panic(err)
	}
	return chain, key
})

// New starts the issuer.
func New(t lab.T) *Cloud {
	t.Helper()
	c := &Cloud{t: t, lab: lab.New(t)}
	chain, _ := identity()
	_, ca := pem.Decode(chain)
	c.CAFile = c.lab.File("google-ca.pem", string(ca))
	c.Issuer = c.NewIssuer()
	return c
}

// For returns the same cloud for a subtest, which then owns what it starts there.
func (c *Cloud) For(t lab.T) *Cloud {
	t.Helper()
	return &Cloud{Issuer: c.Issuer, CAFile: c.CAFile, t: t, lab: lab.New(t)}
}

// NewIssuer starts another issuer, with a name of its own.
func (c *Cloud) NewIssuer() *idtokentest.Issuer { return c.NewIssuerAt("") }

// NewIssuerAt is NewIssuer for one whose name ends in a path.
func (c *Cloud) NewIssuerAt(path string) *idtokentest.Issuer {
	c.t.Helper()
	addr := c.addr()
	issuer := idtokentest.New("https://" + addr + path)
	c.serveTLS(addr, &http.Server{Handler: issuer})
	return issuer
}

// Flags make a gateway or an agent take this cloud's issuer for Google.
func (c *Cloud) Flags() []string {
	return []string{"--google-issuer", c.Issuer.URL, "--oidc-ca-file", c.CAFile}
}

// Metadata is the metadata server of the machines that run as one service account.
type Metadata struct {
	// Env leads a process to it.
	Env string
	// Requests counts the tokens that were asked for.
	Requests atomic.Int64
	// Detached makes it answer as for a machine with no service account.
	Detached atomic.Bool
}

// Metadata starts a metadata server, whose tokens last for life.
func (c *Cloud) Metadata(email string, life time.Duration) *Metadata {
	c.t.Helper()
	addr := c.addr()
	m := &Metadata{Env: "GCE_METADATA_HOST=" + addr}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /computeMetadata/v1/instance/service-accounts/default/identity", func(w http.ResponseWriter, r *http.Request) {
		m.Requests.Add(1)
		claims := idtokentest.Google(email, r.FormValue("audience")).With("exp", time.Now().Add(life).Unix())
		if r.FormValue("format") != "full" {
			claims = claims.With("email", nil).With("email_verified", nil)
		}
		switch {
		case r.Header.Get("Metadata-Flavor") != "Google" || r.Header.Get("X-Forwarded-For") != "":
			http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		case r.FormValue("audience") == "":
			http.Error(w, "non-empty audience parameter required", http.StatusBadRequest)
		case m.Detached.Load():
			http.NotFound(w, r)
		default:
			w.Header().Set("Metadata-Flavor", "Google")
			fmt.Fprint(w, c.Issuer.Token(claims))
		}
	})
	c.serve(c.lab.Node().Listen(addr), &http.Server{Handler: mux})
	return m
}

// Actions starts the token service of one GitHub Actions job, and returns the job's variables.
func (c *Cloud) Actions(issuer *idtokentest.Issuer, claims idtokentest.Claims) (env []string) {
	c.t.Helper()
	const bearer = "the-job's-own-secret"
	addr := c.addr()
	c.serve(c.lab.Node().Listen(addr), &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+bearer || r.FormValue("api-version") != "2.0" {
			http.Error(w, "unauthorized", http.StatusUnauthorized)
			return
		}
		token := issuer.Token(claims.With("aud", r.FormValue("audience")).With("exp", time.Now().Add(5*time.Minute).Unix()))
		fmt.Fprintf(w, `{"count":1,"value":%q}`, token)
	})})
	return []string{"ACTIONS_ID_TOKEN_REQUEST_URL=http://" + addr + "/token?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=" + bearer}
}

func (c *Cloud) addr() string { return fmt.Sprintf("%s:%d", lab.NodeIP, c.lab.Port()) }

func (c *Cloud) serveTLS(addr string, server *http.Server) {
	c.t.Helper()
	pair, err := tls.X509KeyPair(identity())
	c.lab.Must(err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	c.serve(tls.NewListener(c.lab.Node().Listen(addr), config), server)
}

func (c *Cloud) serve(l net.Listener, server *http.Server) {
	server.ErrorLog = log.New(io.Discard, "", 0)
	go func() { _ = server.Serve(l) }() // it ends only by Close
	c.t.Cleanup(func() { server.Close() })
}
