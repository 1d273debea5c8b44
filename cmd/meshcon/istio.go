package main

import (
	"github.com/spf13/pflag"

	"github.com/meshcon/meshcon/meshcon/gateway"
)

func addIstioFlags(f *pflag.FlagSet, c *gateway.IstioConfig) {
	f.StringVar(&c.Istiod, "istiod", "", "`address` of istiod's CA, such as istiod.istio-system.svc:15012; empty is off")
	f.StringVar(&c.ServerName, "istiod-server-name", "", "`name` in istiod's certificate (default istiod.ISTIO-NAMESPACE.svc)")
	f.StringVar(&c.RootsConfigMap, "istio-roots-configmap", "", "`name` of the ConfigMap, in the gateway's namespace, with the mesh's roots (default istio-ca-root-cert)")
	f.StringVar(&c.XDS, "istiod-xds", "", "`address` at which istiod serves routes, if --istiod is another CA; its certificate must name the host")
	f.StringVar(&c.ClusterID, "istio-cluster-id", "", "istiod's `name` for this cluster, for routes and their metrics (default Kubernetes)")
	f.StringVar(&c.Namespace, "istio-namespace", c.Namespace, "Istio's root `namespace`, whose policies apply to the whole mesh")
	f.StringVar(&c.TrustDomain, "trust-domain", c.TrustDomain, "the mesh's trust `domain`; callers from any other are refused")
	f.StringVar(&c.ServiceAccount, "service-account", c.ServiceAccount, "`name` of the ServiceAccount that is the gateway's own Istio identity")
	f.DurationVar(&c.CertificateLife, "istio-certificate-life", c.CertificateLife, "life of Istio certificates, which are renewed halfway through it")
}
