package istio

import (
	"context"
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	networkingapi "istio.io/api/networking/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

// xdsKeepalive finds an istiod that has vanished. It closes a connection that pings more often than every 15 s.
var xdsKeepalive = keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second}

// DialXDS prepares a connection for asking istiod for routes. The account's certificate is
// the proof, and not a token, so that a workload's first call needs no API server.
func (i *Istio) DialXDS(ctx context.Context, account discovery.Key) (*grpc.ClientConn, error) {
	own, trust, refused := i.Credential(ctx, account)
	if refused != nil {
		return nil, refused
	}
	addr, serverName := i.cfg.Istiod, i.cfg.ServerName
	if i.cfg.XDS != "" {
		addr, serverName = i.cfg.XDS, "" // which means its host
	}
	secure := &tls.Config{RootCAs: trust.Pool(), ServerName: serverName, Certificates: []tls.Certificate{own.Certificate()}, MinVersion: tls.VersionTLS12}
	return newClient(addr, secure, grpc.WithKeepaliveParams(xdsKeepalive))
}

// TrafficPolicies returns those of the DestinationRules for a workload's calls to a Service, or to a subset, by the rules' names.
func (i *Istio) TrafficPolicies(caller *discovery.Workload, service discovery.Key, subset string) map[string][]*networkingapi.TrafficPolicy {
	return i.catalog.TrafficPolicies(caller.Namespace, caller.EntryLabels(), service, subset)
}
