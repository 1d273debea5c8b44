package agent_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/pires/go-proxyproto"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// tellHeader answers a caller with its PROXY header and its bytes, and a probe with 200.
func tellHeader(t *testing.T) func(net.Conn) {
	return func(conn net.Conn) {
		in := bufio.NewReader(conn)
		header, err := proxyproto.Read(in)
		switch {
		case err != nil:
			if t.Context().Err() == nil {
				t.Errorf("a connection with no header: %v", err)
			}
		case header.Command.IsLocal():
			_, _ = http.ReadRequest(in)
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\n")
		default:
			fmt.Fprintf(conn, "v%d %s ", header.Version, header.SourceAddr)
			for _, tlv := range must(header.TLVs()) {
				fmt.Fprintf(conn, "%X=%s ", byte(tlv.Type), tlv.Value)
			}
			_, _ = io.Copy(conn, in)
		}
	}
}

func TestAPROXYHeaderNamesTheCallerOnTheChosenPorts(t *testing.T) {
	t.Parallel()
	ports := append(echoPort(t), agent.Port{Name: "web", Addr: fake.Serve(t, tellHeader(t))})
	r := newRig(t, agent.Config{Ports: ports, ProxyProtocol: []string{"web"}}).start()
	r.waitState("readiness", ready)
	for want, from := range map[string]tunnel.Caller{
		"v2 10.244.0.7:40000 E1=shop/web ping": {Addr: caller, Pod: "shop/web"},
		"v2 [fd00::7]:9 ping":                  {Addr: netip.MustParseAddrPort("[fd00::7]:9")},
		"v2 0.0.0.0:0 E2=ci/job ping":          {Workload: "ci/job", SPIFFEID: "spiffe://not/the/gateway's/to/say"},
	} {
		exchange(t, must(r.tunnel().Open(tunnel.Inbound{Port: tunnel.Port{Name: "web"}, Caller: from}.Request())), "ping", want)
	}
	exchange(t, must(r.call("http")), "ping", "ping")
}

func TestAProbeOfSuchAPortSendsAHeaderHoweverTheHostIsWritten(t *testing.T) {
	t.Parallel()
	app := fake.Serve(t, tellHeader(t))
	_, port, _ := net.SplitHostPort(app)
	r := newRig(t, agent.Config{Ports: []agent.Port{{Name: "http", Addr: "localhost:" + port}}, ProxyProtocol: []string{"http"}, Probe: "http://" + app}).start()
	r.waitState("readiness", ready)
}
