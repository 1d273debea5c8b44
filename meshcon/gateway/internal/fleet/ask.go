package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

const (
	// askInterval is the time between two questions to one replica. They share a connection.
	askInterval = 500 * time.Millisecond
	// askTimeout bounds the dial, and again the wait for the answer.
	askTimeout = time.Second

	// headerProcess names who answers, since the next process may have the same address and name.
	headerProcess = "Meshcon-Process"
)

// A reply is what came of asking a replica directly.
type reply int

const (
	// unclear shows nothing: a starved or paused process takes the connection, and does not answer.
	unclear reply = iota
	answered
	// refused means that nothing listens at its address, or another process does.
	refused
	// unreachable means that not even its kernel answers.
	unreachable
)

// A process is one run of a replica, and where it can be asked.
type process struct {
	id   string
	addr netip.AddrPort
}

func processID(replica string, started time.Time) string {
	return fmt.Sprintf("%s/%d", replica, started.UnixMicro()) // a Lease keeps no finer time
}

// Identify marks an answer to /healthz as this process's, for the replicas that ask.
func (f *Fleet) Identify(h http.Header) { h.Set(headerProcess, processID(f.Self.Name, f.started)) }

// processOf reports false for a replica that cannot be asked: this one, one of an older
// version, one with no health port, or one with no address of a family that this one has.
func (f *Fleet) processOf(r *discovery.Replica) (process, bool) {
	if r == nil || r.Gateway == f.Self.Name || r.HealthPort == 0 {
		return process{}, false
	}
	for _, addr := range r.Addrs {
		if slices.ContainsFunc(f.Self.Addrs, func(own netip.Addr) bool { return own.Is4() == addr.Is4() }) {
			return process{id: processID(r.Gateway, r.Started), addr: netip.AddrPortFrom(addr, r.HealthPort)}, true
		}
	}
	return process{}, false
}

// askAll keeps asking each replica that has a Lease, until ctx ends. A slow one delays no other.
func (f *Fleet) askAll(ctx context.Context) {
	transport := newTransport(f.Dial)
	defer transport.CloseIdleConnections()
	var wg sync.WaitGroup
	defer wg.Wait()
	var busy sync.Map // the replicas whose answer is awaited
	ticker := time.NewTicker(askInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		for _, r := range f.Mirror.Replicas() {
			asked, ok := f.processOf(r)
			if !ok {
				continue
			}
			if _, waiting := busy.LoadOrStore(r.Gateway, true); waiting {
				continue
			}
			wg.Go(func() {
				defer busy.Delete(r.Gateway)
				got := ask(ctx, transport, asked)
				if current, _ := f.processOf(f.Mirror.Replica(r.Key)); current == asked && ctx.Err() == nil {
					f.hear(r.Gateway, asked.addr, got)
				}
			})
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-f.newcomer:
		}
	}
}

// hear takes in what came of asking a replica at addr.
func (f *Fleet) hear(replica string, addr netip.AddrPort, got reply) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	p := f.pulses.of(now, replica)
	if p.contact.hear(now, got, f.pulses.connected()) {
		wake.Nudge(f.look)
	}
	if got != answered && p.since.Sub(p.contact.silentSince) > maxGap && !p.contact.warned {
		p.contact.warned = true
		f.Log.Warn("a replica renews its Lease but does not answer, so its crash would be noticed late: let replicas reach each other's health port",
			"replica", replica, "address", addr.String())
	}
}

func newTransport(dial func(context.Context, netip.AddrPort) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			to, err := netip.ParseAddrPort(addr)
			if err != nil {
				return nil, err
			}
			ctx, cancel := context.WithTimeout(ctx, askTimeout)
			defer cancel()
			return dial(ctx, to)
		},
		ResponseHeaderTimeout: askTimeout, IdleConnTimeout: deathAfter, MaxResponseHeaderBytes: 4 << 10,
	}
}

func ask(ctx context.Context, transport http.RoundTripper, p process) reply {
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+p.addr.String()+"/healthz", nil)
	if err != nil {
		return unclear
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return replyIn(err)
	}
	defer resp.Body.Close()
	switch resp.Header.Get(headerProcess) {
	case p.id:
		return answered
	case "": // a proxy's own answer, perhaps
		return unclear
	}
	return refused
}

// replyIn leaves unclear every error that may be this replica's own, such as a lack of descriptors.
func replyIn(err error) reply {
	op, ok := errors.AsType[*net.OpError](err)
	switch {
	case !ok || op.Op != "dial":
		return unclear
	case errors.Is(op, syscall.ECONNREFUSED):
		return refused
	case op.Timeout() || errors.Is(op, syscall.EHOSTUNREACH) || errors.Is(op, syscall.ENETUNREACH):
		return unreachable
	}
	return unclear
}
