package soak

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

const (
	callInterval = 200 * time.Millisecond
	maxInFlight  = 100 // on one route
	dialTimeout  = 2 * time.Second
	callTimeout  = 45 * time.Second
)

// A request is the first line of a call. Each direction then carries its bytes, and ends with a FIN.
// Both ends know how many are due, so either can tell a cut that is made to look like an end.
type request struct {
	id       uint64
	to       string
	up, down int
	pause    time.Duration // in the middle of the answer
}

const requestFormat = "%d %s %d %d %d\n"

// payload is the bytes of one direction of one call, unlike those of any other.
func payload(id uint64, size int) []byte {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(id, size))
	p := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(p) // it never fails
	return p
}

// A ledger judges every call, at both its ends.
type ledger struct {
	t                 *testing.T
	ids               atomic.Uint64
	ran               sync.Map // the IDs that an app has seen
	succeeded, failed atomic.Int64
	violations        atomic.Int64
}

func (l *ledger) violate(format string, args ...any) {
	const mostShown = 20
	if l.violations.Add(1) <= mostShown {
		l.t.Errorf("%s: %s", time.Now().Format(time.StampMilli), fmt.Sprintf(format, args...))
	}
}

// receive reads one direction to its end. It may fail, but never with wrong bytes or a clean cut.
func (l *ledger) receive(from io.Reader, r request, size int, reader string) error {
	got, err := io.ReadAll(from)
	switch want := payload(r.id, size); {
	case !bytes.HasPrefix(want, got):
		l.violate("%s of call %d to %s read wrong bytes", reader, r.id, r.to)
	case err == nil && len(got) < size:
		l.violate("%s of call %d to %s read a clean end after %d of %d bytes", reader, r.id, r.to, len(got), size)
	default:
		return err
	}
	return errors.New("a guarantee was broken")
}

// answer serves one call as the workload or Service called name.
func (l *ledger) answer(name string, conn *net.TCPConn) {
	conn.SetDeadline(time.Now().Add(2 * callTimeout))
	in := bufio.NewReader(conn)
	line, err := in.ReadString('\n')
	if err != nil && (line == "" || !errors.Is(err, io.EOF)) {
		return // a probe, or a cut
	}
	if line == echoRequest {
		_, _ = io.Copy(conn, in) // the caller sees any failure
		return
	}
	var r request
	if _, err := fmt.Sscanf(line, requestFormat, &r.id, &r.to, &r.up, &r.down, &r.pause); err != nil {
		l.violate("%s read the request %.80q: %v", name, line, err)
		return
	}
	if r.to != name {
		l.violate("call %d to %s reached %s", r.id, r.to, name)
	}
	if _, again := l.ran.LoadOrStore(r.id, true); again {
		l.violate("call %d to %s ran twice", r.id, r.to)
	}
	if l.receive(in, r, r.up, "the app") != nil {
		return
	}
	answer := payload(r.id, r.down)
	if _, err := conn.Write(answer[:r.down/2]); err != nil {
		return
	}
	time.Sleep(r.pause)
	if _, err := conn.Write(answer[r.down/2:]); err == nil {
		_ = conn.SetLinger(-1) // if this fails, the caller is reset, which it may be
	}
}

// An app answers calls until it is stopped, which resets those that are open.
type app struct {
	*ledger
	name, addr string
	host       *lab.Host
	stop       func()
}

func (a *app) start() {
	listener := a.host.Listen(a.addr)
	ctx, cancel := context.WithCancel(a.t.Context())
	a.stop = func() { cancel(); listener.Close() }
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_ = conn.(*net.TCPConn).SetLinger(0) // it fails only if the caller has gone
				defer context.AfterFunc(ctx, func() { conn.Close() })()
				a.answer(a.name, conn.(*net.TCPConn))
			}()
		}
	}()
}

// A route is one way to call a workload or a Service.
type route struct {
	to     string
	caller string
	from   *lab.Host
	addr   func() string
}

func (r route) String() string { return "from " + r.caller + " to " + r.to }

// call makes one call, whose answer pauses for so long.
func (l *ledger) call(via route, pause time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	dialled, err := via.from.DialContext(ctx, "tcp", via.addr())
	if err != nil {
		return err
	}
	conn := dialled.(*net.TCPConn)
	defer conn.Close()
	conn.SetDeadline(time.Now().Add(callTimeout))
	if err := conn.SetLinger(0); err != nil {
		return err
	}
	r := request{id: l.ids.Add(1), to: via.to, up: someSize(), down: someSize(), pause: pause}
	if _, err := conn.Write(append(fmt.Appendf(nil, requestFormat, r.id, r.to, r.up, r.down, r.pause), payload(r.id, r.up)...)); err != nil {
		return err
	}
	if err := conn.CloseWrite(); err != nil {
		return err
	}
	return l.receive(conn, r, r.down, "the caller")
}

// someSize is mostly small, and at times more than a stream's first window.
func someSize() int {
	if rand.IntN(20) == 0 {
		return 1 + rand.IntN(1<<20)
	}
	return 1 + rand.IntN(4<<10)
}

// keepCalling starts calls that overlap, on every route. What it returns ends them, and waits.
func (l *ledger) keepCalling(routes []route) (stop func()) {
	ctx, cancel := context.WithCancel(l.t.Context())
	var wg sync.WaitGroup
	for _, via := range routes {
		slots := make(chan struct{}, maxInFlight)
		wg.Go(func() {
			for tick := time.Tick(callInterval); ; <-tick {
				select {
				case <-ctx.Done():
					return
				case slots <- struct{}{}:
				}
				wg.Go(func() {
					if l.call(via, rand.N(3*time.Second)) == nil {
						l.succeeded.Add(1)
					} else {
						l.failed.Add(1)
					}
					<-slots
				})
			}
		})
	}
	return func() { cancel(); wg.Wait() }
}
