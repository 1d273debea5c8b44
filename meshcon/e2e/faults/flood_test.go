package faults

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/flood"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

const maxHandshakes = 1024

// flood opens a tunnel, has it admitted if there is a hello, and floods it.
func (p *peer) flood(hello *tunnel.Message, step flood.Step) error {
	conn, err := p.secure()
	if err != nil {
		return err
	}
	defer conn.Close()
	var line []byte
	if hello != nil {
		line, _ = json.Marshal(hello)
		line = append(line, '\n')
	}
	client, err := flood.Open(conn, tunnel.ControlAuthority, line)
	if err != nil {
		return err
	}
	if hello == nil {
		return client.Flood(step, tunnel.HandshakeTimeout-2*time.Second)
	}
	if err := client.Await(welcome); err != nil {
		return fmt.Errorf("waiting for admission: %w", err)
	}
	return client.Flood(step, tunnel.PingTimeout-2*time.Second)
}

func welcome(frame http2.Frame) bool {
	data, ok := frame.(*http2.DataFrame)
	return ok && bytes.Contains(data.Data(), []byte(`"welcome"`))
}

// heap returns the bytes that r has allocated and not freed, after a collection.
func (w *world) heap(r *lab.Replica) float64 {
	w.t.Helper()
	_, err := w.Node().Get("http://" + r.Pod.Addr(lab.AdminPort) + "/debug/pprof/heap?gc=1")
	w.Must(err)
	return r.Metrics().Sum("go_memstats_heap_alloc_bytes")
}

func TestAFloodDropsTheOffenderAndNobodyElse(t *testing.T) {
	w := aloneWorld(t, 1, withWebSocket, "--access-log=false")
	r, token, offender := w.replicas[0], w.caller("job"), w.peer()
	load := w.traffic(w.instance("v1"))
	// The heap's reserve never shrinks, so it shows the peak.
	reserve := func() float64 { return r.Metrics().Sum("go_memstats_heap_sys_bytes") }
	before, heapBefore := reserve(), w.heap(r)

	for name, step := range flood.Kinds {
		w.run(name, func(w *world) {
			w.Must(offender.flood(nil, step))
			w.Must(offender.flood(new(w.greeting("job", token)), step))
		})
	}
	w.run("silent handshakes", func(w *world) { w.silentHandshakes(offender, token) })
	w.run("bad tokens", func(w *world) { w.badTokens(offender, token) })
	w.run("unknown keys", func(w *world) { w.unknownKeys(offender, token) })

	load.unharmed()
	time.Sleep(time.Second) // the last connections are given half of that to close
	grown, kept := reserve()-before, w.heap(r)-heapBefore
	t.Logf("the heap's peak grew by %.0f MiB, and %.1f MiB are kept", grown/(1<<20), kept/(1<<20))
	if grown > 128<<20 || kept > 16<<20 {
		t.Error("memory is not bounded")
	}
}

// silentHandshakes fills the replica's room for handshakes, twice over, on both its ports.
func (w *world) silentHandshakes(offender *peer, token string) {
	r := w.replicas[0]
	addrs := []string{r.Addr(), r.Pod.Addr(webSocketPort)}
	var silent []net.Conn
	for i := range 2 * maxHandshakes {
		conn := offender.from.Connect(addrs[i%2])
		if i%4 == 0 {
			_, _ = conn.Write([]byte{22, 3, 1, 2, 0, 1}) // the start of a ClientHello; it may be closed already
		}
		silent = append(silent, conn)
	}
	filled := time.Now()
	w.Within(5*time.Second, "the surplus to be turned away", func() error {
		return lab.Is(r.Metrics().Sum("meshcon_gateway_tunnel_refusals_total", `reason="limit"`) >= maxHandshakes, true)
	})
	if n := r.Metrics().Sum("meshcon_gateway_handshakes"); n > maxHandshakes {
		w.t.Errorf("%v handshakes are under way", n)
	}
	admitted, err := w.peer().knock(w.greeting("job", token))
	w.Must(err)
	admitted.Close()

	answers := map[string]int{}
	for _, conn := range silent {
		conn.SetDeadline(filled.Add(tunnel.HandshakeTimeout + 3*time.Second))
		answer, err := io.ReadAll(conn)
		if os.IsTimeout(err) {
			w.t.Fatalf("a silent connection to %s outlived the deadline", conn.RemoteAddr())
		}
		answers[string(answer)]++
	}
	if answers[tunnel.BusyAlert] == 0 || answers[tunnel.BusyResponse] == 0 {
		w.t.Errorf("the surplus was not told why on both ports: %v", answers)
	}
	w.Eventually("no handshake", func() error { return lab.Is(r.Metrics().Sum("meshcon_gateway_handshakes"), 0) })
}

// badTokens shows many tokens, no two alike, while good ones are admitted from the same address.
func (w *world) badTokens(offender *peer, good string) {
	parts := strings.Split(good, ".")
	encode := base64.RawURLEncoding.EncodeToString
	w.ServiceAccount(w.shop, "stranger")
	var hellos []tunnel.Message
	for range 60 {
		for _, token := range []string{
			rand.Text(),
			parts[0] + "." + parts[1] + "." + encode([]byte(rand.Text())),
			w.ShortToken(w.shop, "job", "another-audience", time.Hour),
			w.ShortToken(w.shop, "job", lab.Audience, -time.Hour),
			w.ShortToken(w.shop, "stranger", lab.Audience, time.Hour),
			good,
		} {
			hellos = append(hellos, w.greeting("job", token))
		}
	}
	// The good token may be reviewed every 10 s.
	if asked, took := w.showTokens(offender, hellos, good); asked > 2+int(took/(10*time.Second)) {
		w.t.Error("the flood reached the API server")
	}
}

// unknownKeys shows tokens that only a review can refuse, far more than one source's budget allows.
func (w *world) unknownKeys(offender *peer, good string) {
	_, signed, _ := strings.Cut(good, ".")
	var hellos []tunnel.Message
	for i := range 400 {
		token := good
		if i%10 != 0 {
			token = base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256","kid":"`+rand.Text()+`"}`)) + "." + signed
		}
		hellos = append(hellos, w.greeting("job", token))
	}
	asked, took := w.showTokens(offender, hellos, good)
	// A source gets 5 reviews a second after 25. Every 5 s the keys and the issuer
	// may be read, and the good token reviewed at most once.
	if most := 25 + int(5*took.Seconds()) + 3*(1+int(took/(5*time.Second))); asked > most {
		w.t.Errorf("the flood cost %d requests, want at most %d", asked, most)
	}
}

// showTokens sends each hello, of which only those with the good token may be admitted.
// It returns how many requests about tokens that cost the API server.
func (w *world) showTokens(offender *peer, hellos []tunnel.Message, good string) (asked int, took time.Duration) {
	before, began := len(w.gateway.Requests()), time.Now()
	w.times(len(hellos), 32, func(i int) error {
		conn, err := offender.knock(hellos[i])
		if err == nil {
			conn.Close()
		}
		if isGood := hellos[i].Hello.Token == good; isGood || err != nil && refusal.As(err) == nil {
			return err
		}
		return lab.Is(err != nil, true)
	})
	took = time.Since(began)
	for _, request := range w.gateway.Requests()[before:] {
		if request.ObjectRef.Resource == "tokenreviews" || strings.Contains(request.RequestURI, "/openid") {
			asked++
		}
	}
	w.t.Logf("%d hellos in %v cost %d reviews and reads of the keys", len(hellos), took.Round(time.Millisecond), asked)
	return asked, took
}
