package dial

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/meshcon/meshcon/meshcon/agent/internal/traffic"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/relay"
)

// A cluster refuses each call as one to an ExternalName, if it has one.
type cluster struct{ externalName string }

func (c cluster) Dial(context.Context, tunnel.Target, *relay.Caller) (tunnel.Stream, error) {
	return nil, &refusal.Error{Reason: refusal.Forbidden, Message: "inside", ExternalName: c.externalName}
}

func (cluster) Profile(context.Context) (tunnel.Profile, error) {
	return tunnel.Profile{ClusterDomain: "cluster.local", Namespaces: []string{"dev"}}, nil
}

type outside struct{ Outside }

func (outside) Dial(_ context.Context, address string) (net.Conn, error) {
	return nil, errors.New("outside " + address)
}

// where says where a dial of host went.
func where(t *testing.T, c cluster, noProxy, host string) string {
	ledger := traffic.NewLedger("outbound", prometheus.NewRegistry(), slog.New(slog.DiscardHandler))
	d := Dialer{Cluster: c, Outside: outside{}, Exempt: Exempt(noProxy), Calls: ledger, Others: ledger}
	_, err := d.Dial(t.Context(), host+":80")
	return err.Error()
}

func TestANameThatNoProxyListsStaysOutside(t *testing.T) {
	const host = "docs.example.dev"
	for noProxy, exempt := range map[string]bool{
		host: true, "localhost, Example.DEV.": true, ".example.dev": true, "*.example.dev": true, "a b\texample.dev:443": true,
		"": false, "*": false, "ample.dev": false, "." + host: false, ",.,*.": false,
	} {
		if got := where(t, cluster{}, noProxy, host); (got != "inside") != exempt {
			t.Errorf("with NO_PROXY=%s it went %s", noProxy, got)
		}
	}
	for _, name := range []string{"db.dev.svc", "db.dev.svc.cluster.local."} {
		if got := where(t, cluster{}, ".svc,.cluster.local,.local", name); got != "inside" {
			t.Errorf("%s went %s", name, got)
		}
	}
}

func TestAMetadataAddressIsNoExternalName(t *testing.T) {
	for _, addr := range []string{"168.63.129.16", "100.100.100.200", "fd00:ec2::254", "FD20:CE::254", "::ffff:168.63.129.16", "fd00:ec2::254%eth0"} {
		if _, ok := ExternalName(&refusal.Error{ExternalName: addr}); ok {
			t.Errorf("%s passes", addr)
		}
	}
}

func TestAnExternalNameIsDialledOutsideUnlessItIsThisMachine(t *testing.T) {
	for name, want := range map[string]string{
		"DB.example.invalid.": "outside db.example.invalid:80", "192.0.2.1": "outside 192.0.2.1:80",
		"localhost": "inside", "127.0.0.1": "inside", "169.254.169.254": "inside", "a\r\nb": "inside", "": "inside",
	} {
		if got := where(t, cluster{name}, "", "db"); got != want {
			t.Errorf("%q: went %s", name, got)
		}
	}
}
