package peer

import (
	"bytes"
	"io"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// Replicas of two versions meet in every upgrade, so these texts must never change.
func TestMessagesKeepTheirWireForm(t *testing.T) {
	expectWire(t, Request{Namespace: "shop", Workload: "hello", Port: tunnel.Port{Name: "http", Mesh: true}, Affinity: route.Affinity{Client: "10.0.0.1", Timeout: time.Second}},
		`{"namespace":"shop","workload":"hello","port":{"name":"http","mesh":true},"affinity":{"client":"10.0.0.1","timeout":1000000000}}`)
	expectWire(t, Request{Caller: tunnel.Caller{Addr: netip.MustParseAddrPort("10.0.0.1:1"), Pod: "shop/web", Workload: "ci/job"}},
		`{"namespace":"","workload":"","port":{},"caller":{"addr":"10.0.0.1:1","pod":"shop/web","workload":"ci/job"}}`)
	expectWire(t, Answer{}, `{}`)
	expectWire(t, Answer{Refusal: refusal.New(refusal.NoEndpoint, "none"), NoTunnel: true, Stranger: true},
		`{"refusal":{"reason":"no_endpoint","message":"none"},"noTunnel":true,"stranger":true}`)
}

func expectWire[M Request | Answer](t *testing.T, m M, text string) {
	t.Helper()
	var wire bytes.Buffer
	if err := Write(&wire, m); err != nil || wire.String() != string([]byte{0, byte(len(text))})+text {
		t.Errorf("wrote %q (%v), want %s", &wire, err, text)
	}
	wire.WriteString("the call's bytes")
	var got M
	err := Read(&wire, &got)
	if rest, _ := io.ReadAll(&wire); err != nil || !reflect.DeepEqual(got, m) || string(rest) != "the call's bytes" {
		t.Errorf("read %+v (%v), and left %q", got, err, rest)
	}
}
