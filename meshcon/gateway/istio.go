package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/admission"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/controller"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/istio"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/registrar"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/router"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// A certificate that an agent holds cannot be revoked, so its life is kept short.
const (
	minCertificateLife = 10 * time.Second
	maxCertificateLife = 24 * time.Hour
)

// IstioConfig joins the gateway to a mesh.
type IstioConfig struct {
	// Istiod is the HOST:PORT of istiod's CA. Empty is off.
	Istiod string
	// ServerName is the name in istiod's certificate. Empty means istiod.NAMESPACE.svc.
	ServerName string
	// RootsConfigMap, in the gateway's namespace, holds the mesh's roots. Empty means istio-ca-root-cert.
	RootsConfigMap string
	// XDS is the HOST:PORT at which istiod serves routes, if the CA is another's. Its certificate must name HOST.
	XDS string
	// ClusterID is istiod's name for this cluster. Empty means Kubernetes, as it does to Istio.
	ClusterID string
	// Namespace is Istio's root namespace.
	Namespace   string
	TrustDomain string
	// ServiceAccount, in the gateway's namespace, is its own identity.
	ServiceAccount string
	// CertificateLife is asked for in each certificate. They are renewed halfway through it.
	CertificateLife time.Duration
}

func defaultIstioConfig() IstioConfig {
	return IstioConfig{Namespace: "istio-system", TrustDomain: "cluster.local", ServiceAccount: "meshcon", CertificateLife: time.Hour}
}

func (c IstioConfig) check() error {
	if c.Istiod == "" {
		return nil
	}
	domain, errDomain := spiffeid.TrustDomainFromString(c.TrustDomain)
	switch {
	case c.XDS != "" && !isHostPort(c.XDS):
		return fmt.Errorf("--istiod-xds %q is not an address: write HOST:PORT, such as istiod.istio-system.svc:15012", c.XDS)
	case !isHostPort(c.Istiod):
		return fmt.Errorf("--istiod %q is not an address: write HOST:PORT, such as istiod.istio-system.svc:15012", c.Istiod)
	case !tunnel.IsLabel(c.Namespace):
		return fmt.Errorf("--istio-namespace %q is not the name of a namespace", c.Namespace)
	case errDomain != nil || domain.Name() != c.TrustDomain:
		return fmt.Errorf("--trust-domain %q is not a trust domain: give the mesh's, such as cluster.local", c.TrustDomain)
	case len(validation.IsDNS1123Subdomain(c.ServiceAccount)) > 0:
		return fmt.Errorf("--service-account %q is not the name of a ServiceAccount", c.ServiceAccount)
	case c.RootsConfigMap != "" && len(validation.IsDNS1123Subdomain(c.RootsConfigMap)) > 0:
		return fmt.Errorf("--istio-roots-configmap %q is not the name of a ConfigMap: give one in the gateway's own namespace", c.RootsConfigMap)
	case c.CertificateLife < minCertificateLife || c.CertificateLife > maxCertificateLife:
		return fmt.Errorf("--istio-certificate-life %v is out of range: give from %v to %v", c.CertificateLife, minCertificateLife, maxCertificateLife)
	}
	return nil
}

func isHostPort(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	number, errPort := strconv.ParseUint(port, 10, 16)
	return errors.Join(err, errPort) == nil && host != "" && number != 0
}

// An istioMember is all that the other parts need of Istio.
type istioMember interface {
	admission.MeshAuthority
	backend.MeshClient
	controller.EntryWriter
	httproute.Mesh
	router.MeshServer
	Roots() string
}

// newIstio returns nil without --istiod.
func newIstio(b *base, rootsChanged func()) (istioMember, error) {
	c := b.cfg.Istio
	if c.Istiod == "" {
		return nil, nil
	}
	if c.ServerName == "" {
		c.ServerName = "istiod." + c.Namespace + ".svc"
	}
	member, err := istio.New(istio.Config{
		Istiod: c.Istiod, XDS: c.XDS, ServerName: c.ServerName, RootsConfigMap: cmp.Or(c.RootsConfigMap, "istio-ca-root-cert"), RootNamespace: c.Namespace,
		TrustDomain: c.TrustDomain, ClusterDomain: b.cfg.clusterDomain(), CertificateLife: c.CertificateLife,
		Home: b.cfg.Namespace, ServiceAccount: c.ServiceAccount, Self: b.self, Namespaces: b.source.Watched(),
		Kubernetes: b.cfg.Kubernetes, Client: b.client, Mirror: b.mirror, RootsChanged: rootsChanged, Telemetry: b.telemetry, Log: b.log,
	})
	if err != nil {
		return nil, err
	}
	b.early = append(b.early, member.Run)
	b.closers = append(b.closers, member.Close)
	return member, nil
}

// routeHTTP gives the router its proxy for workloads with spec.routing: Istio.
func routeHTTP(b *base, r *router.Router, mesh istioMember, reporter *registrar.Reporter) {
	if mesh == nil {
		return
	}
	r.HTTP = httproute.New(httproute.Config{
		Replica: b.self.Name, ClusterID: cmp.Or(b.cfg.Istio.ClusterID, "Kubernetes"), Mirror: b.mirror, Mesh: mesh, Dial: r.DialPooled,
		Report: func(workload discovery.Key, problem *v1alpha1.RoutingProblem) {
			reporter.Note(workload, func(entry *v1alpha1.GatewayStatus) { entry.Routing = problem })
		},
		Registry: b.telemetry.Registry, Log: b.log,
	})
	b.tasks = append(b.tasks, r.HTTP.Run)
}
