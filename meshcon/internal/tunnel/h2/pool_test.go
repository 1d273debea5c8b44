package h2

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/mtls/mtlstest"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

// A poolRig is a pool, and an HBONE server that echoes.
type poolRig struct {
	t    *testing.T
	ca   *mtlstest.CA
	pool *Pool
	key  PoolKey
	// These apply to the connections that are made afterwards.
	maxStreams int
	serverLife time.Duration
	other      func(net.Conn) // if set, it serves them, and they are not counted

	served []*served
	refuse atomic.Int32 // a status, for the streams from now on
	delay  atomic.Int64 // before each answer
}

// served is the server's end of a connection.
type served struct {
	*hbone.Conn
	path *path
}

// A path can start to lose what the server sends.
type path struct {
	net.Conn
	silent atomic.Bool
}

func (p *path) Write(b []byte) (int, error) {
	if p.silent.Load() {
		return len(b), nil
	}
	return p.Conn.Write(b)
}

func testPool(t *testing.T, test func(*poolRig)) {
	synctest.Test(t, func(t *testing.T) {
		g := &poolRig{t: t, ca: mtlstest.NewCA(t), pool: NewPool(nil), serverLife: time.Hour}
		g.key = PoolKey{Owner: "shop/web", Own: g.ca.Credential(web, time.Hour), Trust: g.ca.Trust, Peer: hello, Addr: netip.MustParseAddrPort("10.0.0.1:15008")}
		test(g)
		g.pool.Close()
		for _, s := range g.served {
			s.Close()
		}
		if len(g.pool.byKey)+len(g.pool.byOwner) > 0 {
			t.Errorf("the closed pool holds %v and %v", g.pool.byKey, g.pool.byOwner)
		}
	})
}

func (g *poolRig) must(err error) {
	g.t.Helper()
	if err != nil {
		g.t.Fatal(err)
	}
}

func (g *poolRig) answer(s *hbone.Stream) {
	defer s.Close()
	time.Sleep(time.Duration(g.delay.Load()))
	if status := g.refuse.Load(); status != 0 {
		_ = s.Refuse(int(status), nil)
	} else if s.Accept(nil) == nil {
		_, _ = io.Copy(s, s)
	}
}

// try calls as package backend does.
func (g *poolRig) try() (tunnel.Stream, error) {
	const authority = "10.0.0.1:80"
	if s, err := g.pool.Reuse(g.t.Context(), g.key, authority); !errors.Is(err, ErrNotPooled) {
		return s, err
	}
	near, far := net.Pipe()
	server := &served{path: &path{Conn: far}}
	var handshake sync.WaitGroup
	handshake.Go(func() {
		accepted, err := mtls.Accept(g.t.Context(), server.path, g.ca.Credential(hello, g.serverLife), g.ca.Trust)
		if err != nil {
			g.t.Error(err)
			return
		}
		if g.other != nil {
			go g.other(accepted.Conn)
			return
		}
		server.Conn = hbone.Server(accepted.Conn, hbone.Config{Handler: g.answer, MaxStreams: g.maxStreams})
	})
	secure, err := mtls.Connect(g.t.Context(), near, g.key.Own, g.key.Trust, mtls.Peer{Identity: hello, Protocols: []string{mtls.ALPNHBONE}})
	g.must(err)
	handshake.Wait()
	if server.Conn != nil {
		g.served = append(g.served, server)
	}
	return g.pool.Open(g.t.Context(), g.key, secure, authority)
}

func (g *poolRig) call() tunnel.Stream {
	g.t.Helper()
	s, err := g.try()
	g.must(err)
	g.echo(s)
	return s
}

func (g *poolRig) echo(s tunnel.Stream) {
	g.t.Helper()
	g.must(s.SetDeadline(time.Now().Add(time.Minute)))
	_, err := io.WriteString(s, "ping")
	g.must(err)
	got := make([]byte, len("ping"))
	if _, err := io.ReadFull(s, got); err != nil || string(got) != "ping" {
		g.t.Fatalf("got %q and %v", got, err)
	}
}

// expect checks how many connections have been made, and how many of them are open.
func (g *poolRig) expect(made, open int) {
	g.t.Helper()
	synctest.Wait()
	still := 0
	for _, s := range g.served {
		if s.Err() == nil {
			still++
		}
	}
	if len(g.served) != made || still != open {
		g.t.Fatalf("%d connections were made and %d are open, want %d and %d", len(g.served), still, made, open)
	}
}

func TestCallsShareAConnectionUntilItIsIdle(t *testing.T) {
	testPool(t, func(g *poolRig) {
		long := g.call()
		for range 10 {
			g.call().Reset()
			time.Sleep(time.Minute)
		}
		g.echo(long)
		long.Close()
		time.Sleep(idleTimeout - 2*reviewInterval)
		g.expect(1, 1)
		time.Sleep(4 * reviewInterval)
		g.expect(1, 0)
	})
}

func TestThePeersLimitOfStreamsIsKept(t *testing.T) {
	testPool(t, func(g *poolRig) {
		g.maxStreams = 3
		for range 7 {
			g.call()
		}
		g.expect(3, 3)
	})
}

func TestConnectionsBeyondThePoolsBoundsEndWithTheirCall(t *testing.T) {
	testPool(t, func(g *poolRig) {
		g.maxStreams = 1
		var calls []tunnel.Stream
		for range maxPooledPerKey + 2 {
			calls = append(calls, g.call())
		}
		for _, s := range calls {
			s.Close()
		}
		g.expect(maxPooledPerKey+2, maxPooledPerKey)
	})
	testPool(t, func(g *poolRig) {
		for n := range maxPooledPerOwner + 1 {
			g.key.Addr = netip.MustParseAddrPort(fmt.Sprint("10.0.0.1:", n+1))
			g.call().Close()
		}
		g.expect(maxPooledPerOwner+1, maxPooledPerOwner)
		g.key.Owner = "shop/other"
		g.call().Close()
		g.expect(maxPooledPerOwner+2, maxPooledPerOwner+1)
	})
}

func TestAConnectionThatMustGoTakesNoNewCallAndKeepsItsOpenOnes(t *testing.T) {
	for name, c := range map[string]struct{ before, after func(*poolRig) }{
		"GOAWAY":                   {after: func(g *poolRig) { g.served[0].GoAway() }},
		"the server's certificate": {before: func(g *poolRig) { g.serverLife = time.Minute }},
		"the caller's certificate": {before: func(g *poolRig) { g.key.Own = g.ca.Credential(web, time.Minute) }},
	} {
		t.Run(name, func(t *testing.T) {
			testPool(t, func(g *poolRig) {
				if c.before != nil {
					c.before(g)
				}
				long := g.call()
				time.Sleep(time.Minute - time.Second)
				if c.after != nil {
					c.after(g)
				}
				g.call().Close()
				g.expect(2, 2)
				time.Sleep(time.Minute)
				g.echo(long)
				long.Close()
				time.Sleep(2 * reviewInterval)
				g.expect(2, 0)
			})
		})
	}
}

func TestADeadConnectionFailsNoCall(t *testing.T) {
	for name, kill := range map[string]func(*served){
		"closed": func(s *served) { s.path.Close() },
		"silent": func(s *served) { s.path.silent.Store(true) },
		"closed in mid-call": func(s *served) {
			s.path.silent.Store(true)
			time.AfterFunc(time.Millisecond, func() { s.path.Close() })
		},
		"going away unheard": func(s *served) { go s.GoAway() },
	} {
		t.Run(name, func(t *testing.T) {
			testPool(t, func(g *poolRig) {
				g.call().Close()
				synctest.Wait()
				kill(g.served[0])
				began := time.Now()
				for range 3 {
					g.call().Close()
				}
				if took := time.Since(began); took > quickAnswer+pingTimeout || len(g.served) != 2 {
					g.t.Errorf("three calls took %v, and there have been %d connections", took, len(g.served))
				}
			})
		})
	}
}

func TestASlowAnswerAndARefusalLeaveTheConnectionInThePool(t *testing.T) {
	testPool(t, func(g *poolRig) {
		expectRefusal := func(status int32, want refusal.Reason) {
			g.t.Helper()
			g.refuse.Store(status)
			if _, err := g.try(); refusal.As(err) == nil || refusal.As(err).Reason != want {
				g.t.Errorf("status %d gave %v", status, err)
			}
		}
		g.call().Close()
		expectRefusal(http.StatusUnauthorized, refusal.Forbidden)
		g.delay.Store(int64(5 * time.Second))
		expectRefusal(http.StatusServiceUnavailable, refusal.DialFailed)
		g.refuse.Store(0)
		g.call().Close()
		g.expect(1, 1)

		// A quick 503 may be the connection's fault, so a new one is asked. That is not kept.
		g.delay.Store(0)
		expectRefusal(http.StatusServiceUnavailable, refusal.DialFailed)
		g.expect(2, 1)
	})
}

func TestANewCallAvoidsAConnectionWhoseWindowIsFull(t *testing.T) {
	testPool(t, func(g *poolRig) {
		// Like ztunnel, and unlike package hbone, net/http gives window back only as the app reads.
		server := &http.Server{Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})}
		server.Protocols.SetUnencryptedHTTP2(true)
		defer server.Close()
		listener := listen.NewHandoff(&net.TCPAddr{})
		go func() { _ = server.Serve(listener) }()
		g.other = func(conn net.Conn) { _ = listener.Give(g.t.Context(), struct{ net.Conn }{conn}) } // with its TLS hidden
		unread, err := g.try()
		g.must(err)
		go func() { _, _ = unread.Write(make([]byte, 8<<20)) }()
		synctest.Wait()
		g.other = nil
		g.call().Close()
		g.expect(1, 1)
		unread.Reset()
	})
}

func TestAWriteThatEndsSoonCostsNoNewConnection(t *testing.T) {
	testPool(t, func(g *poolRig) {
		g.call().Close()
		writes := &g.pool.byKey[g.key][0].writes
		writes.Add(1)
		time.AfterFunc(2*writeCheckInterval, func() { writes.Add(-1) })
		g.call().Close()
		g.expect(1, 1)
	})
}
