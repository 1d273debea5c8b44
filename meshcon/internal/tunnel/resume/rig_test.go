package resume

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
	"github.com/meshcon/meshcon/pkg/hbone"
)

const delay = 5 * time.Millisecond // of a wire, one way

// An end is one program's side of a bundle.
type end struct {
	*Bundle
	keeper *Keeper
	calls  chan tunnel.Stream // those that the peer opens, not yet answered
}

// A rig is both ends of a bundle, in a synctest bubble.
type rig struct {
	t              *testing.T
	agent, replica *end
	// rate is that of later wires, in bytes a second each way. Zero is no limit.
	rate int

	mu    sync.Mutex
	wires []*wire
}

func test(t *testing.T, budget int64, body func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		newEnd := func(agent bool) *end {
			keeper := NewKeeper(hbone.NewBudget(budget), budget)
			return &end{New(Config{Keeper: keeper, Agent: agent}), keeper, make(chan tunnel.Stream, 64)}
		}
		r := &rig{t: t, agent: newEnd(true), replica: newEnd(false)}
		defer func() {
			for _, w := range r.allWires() {
				w.cut()
			}
			time.Sleep(2 * maxLinger)
			for _, e := range []*end{r.agent, r.replica} {
				if kept, held := e.keeper.kept.Load(), e.keeper.held.Load(); kept != 0 || held != 0 || !e.Idle() {
					t.Errorf("long after its last tunnel, an end keeps %d bytes and %d streams, and counts %d as held", kept, len(e.streams), held)
				}
			}
		}()
		body(t, r)
	})
}

// A wire is a tunnel, with the network under it.
type wire struct {
	agent, replica *Tunnel
	silent         atomic.Bool
	cut            func()
}

func (r *rig) allWires() []*wire {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.wires[:len(r.wires):len(r.wires)]
}

func (r *rig) connect() *wire {
	agent, near := net.Pipe()
	far, replica := net.Pipe()
	w := &wire{cut: func() { near.Close(); far.Close() }}
	go w.carry(near, far, r.rate)
	go w.carry(far, near, r.rate)
	w.replica, w.agent = r.replica.join(h2.Server, replica), r.agent.join(h2.Client, agent)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wires = append(r.wires, w)
	return w
}

// carry delays what it reads, so that a cut loses the bytes that are on their way.
func (w *wire) carry(from, to net.Conn, rate int) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 4096)
	go func() {
		defer close(packets)
		buf := make([]byte, 16<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			packets <- packet{append([]byte(nil), buf[:n]...), time.Now().Add(delay)}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		if rate > 0 {
			time.Sleep(time.Duration(len(p.data)) * time.Second / time.Duration(rate))
		}
		if !w.silent.Load() {
			_, _ = to.Write(p.data)
		}
	}
	if !w.silent.Load() {
		to.Close()
	}
}

// join does for a tunnel what admission and the pool do.
func (e *end) join(start func(net.Conn, h2.Config) tunnel.Session, conn net.Conn) (t *Tunnel) {
	added := make(chan struct{})
	defer close(added)
	session := start(conn, h2.Config{Accept: func(s tunnel.Stream) {
		<-added
		if call := t.Receive(s); call != nil {
			e.calls <- call
		}
	}})
	t, err := e.Add(session)
	if err != nil {
		panic(err)
	}
	go func() {
		<-session.Done()
		t.Close()
	}()
	return t
}

// open returns both ends of a new stream.
func (r *rig) open(from *Tunnel) (opener, acceptor *stream) {
	r.t.Helper()
	opened, err := from.Open(tunnel.Request{Authority: "db:80"})
	if err != nil {
		r.t.Fatal(err)
	}
	calls := r.agent.calls
	if from.b.cfg.Agent {
		calls = r.replica.calls
	}
	call := <-calls
	if err := call.Accept(nil); err != nil {
		r.t.Fatal(err)
	}
	if err := opened.Await(r.t.Context()); err != nil {
		r.t.Fatal(err)
	}
	return opened.(*stream), call.(*stream)
}

// review does what the pool does, until the test ends.
func (r *rig) review() {
	go func() {
		for r.t.Context().Err() == nil {
			r.agent.Review()
			time.Sleep(ReviewInterval)
		}
	}()
	r.t.Cleanup(func() { time.Sleep(ReviewInterval) })
}

func (r *rig) passes(from, to net.Conn, text string) {
	r.t.Helper()
	if _, err := io.WriteString(from, text); err != nil {
		r.t.Fatalf("writing %q: %v", text, err)
	}
	r.reads(to, text)
}

func (r *rig) reads(from net.Conn, text string) {
	r.t.Helper()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != text {
		r.t.Fatalf("read %.40q and %v, want %.40q", got, err, text)
	}
}

// failsAfter returns how long a read waits before it fails.
func (r *rig) failsAfter(s net.Conn) time.Duration {
	r.t.Helper()
	began := time.Now()
	if _, err := io.Copy(io.Discard, s); err == nil {
		r.t.Fatal("the stream ended cleanly")
	}
	return time.Since(began)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// eitherWay runs a test on a stream that the agent opens, and on one that the replica opens.
func eitherWay(t *testing.T, budget int64, body func(t *testing.T, r *rig, w *wire, opener, acceptor *stream)) {
	for _, opens := range []string{"agent", "replica"} {
		t.Run("the "+opens+" opens", func(t *testing.T) {
			test(t, budget, func(t *testing.T, r *rig) {
				w := r.connect()
				from := w.agent
				if opens == "replica" {
					from = w.replica
				}
				opener, acceptor := r.open(from)
				defer opener.Reset()
				defer acceptor.Reset()
				body(t, r, w, opener, acceptor)
			})
		})
	}
}
