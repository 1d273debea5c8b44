package resume

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/meshcon/meshcon/internal/buffer"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
	schedules = flag.Uint64("schedules", 60, "how many schedules to run")
)

// Streams carry random bytes both ways, while tunnels are cut, fall silent, come and are retired.
func TestEveryByteArrivesOnceWhateverHappensToTheTunnels(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*schedules && !t.Failed(); seed++ {
		test(t, 256<<20, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 0))
			r.rate = []int{0, 4 << 20}[random.IntN(2)]
			first := r.connect()
			r.review()
			var flows sync.WaitGroup
			for i := range 1 + random.IntN(4) {
				a, b := r.open([]*Tunnel{first.agent, first.replica}[random.IntN(2)])
				up, down := drawFlow(random), drawFlow(random)
				report := func(err error) {
					if err != nil {
						t.Errorf("seed %d, stream %d: %v", seed, i, err)
					}
				}
				flows.Go(func() { report(converse(a, up, down)) })
				flows.Go(func() { report(converse(b, down, up)) })
			}
			for range random.IntN(12) {
				time.Sleep(drawPause(random))
				r.strike(random)
			}
			flows.Wait()
		})
	}
}

func drawPause(random *rand.Rand) time.Duration {
	longest := []time.Duration{delay, 4 * delay, 4 * delay, 300 * time.Millisecond}[random.IntN(4)]
	return time.Duration(random.Int64N(int64(longest)))
}

// strike does one thing to the tunnels, and leaves one that works.
func (r *rig) strike(random *rand.Rand) {
	wires := r.allWires()
	w := wires[max(0, len(wires)-1-random.IntN(2))]
	switch random.IntN(6) {
	case 0, 1:
		w.cut()
	case 2:
		w.silent.Store(true)
	case 3: // only one end learns of it
		w.silent.Store(true)
		go []*Tunnel{w.agent, w.replica}[random.IntN(2)].Close()
	case 4:
		w.agent.Retire()
	}
	time.Sleep(drawPause(random))
	r.connect()
}

// A flow is one direction of a stream, with the habits of its writer and its reader.
type flow struct {
	data                   []byte
	piece                  int
	writePause, readPause  time.Duration
	handsOver, takesBySink bool
}

func drawFlow(random *rand.Rand) flow {
	f := flow{
		data:       make([]byte, random.IntN([]int{1, 100, 100 << 10, 1 << 20}[random.IntN(4)])),
		writePause: drawPause(random) / 4, readPause: drawPause(random) / 8,
		handsOver: random.IntN(2) == 0, takesBySink: random.IntN(2) == 0,
	}
	f.piece = 1 + len(f.data)/(1+random.IntN(40))
	_, _ = rand.NewChaCha8([32]byte{byte(random.Uint32()), byte(random.Uint32())}).Read(f.data)
	return f
}

// converse sends one flow and checks the other, and closes the stream as soon as both are done.
func converse(s *stream, out, in flow) error {
	defer s.Close()
	sent := make(chan error)
	go func() { sent <- out.send(s) }()
	got, err := in.receive(s)
	if err == nil && !bytes.Equal(got, in.data) {
		err = fmt.Errorf("it ended cleanly after %d bytes that are not the %d which were sent", len(got), len(in.data))
	}
	return errors.Join(err, <-sent)
}

func (f flow) send(s *stream) (err error) {
	for rest := f.data; len(rest) > 0; time.Sleep(f.writePause) {
		n := min(len(rest), f.piece)
		if f.handsOver {
			n = min(n, s.AwaitRoom())
			_, err = s.WriteBuffer(buffer.Get(n).Append(rest[:n]))
		} else {
			_, err = s.Write(rest[:n])
		}
		if err != nil {
			return fmt.Errorf("writing: %w", err)
		}
		rest = rest[n:]
	}
	return s.CloseWrite()
}

func (f flow) receive(s *stream) ([]byte, error) {
	c := &collector{pause: f.readPause, ended: make(chan error, 1)}
	if !f.takesBySink {
		_, err := io.Copy(c, s)
		return c.got, err
	}
	s.Deliver(c)
	if err := <-c.ended; !errors.Is(err, io.EOF) {
		return nil, err
	}
	return c.got, nil
}

// A collector is a slow reader. It takes only part of what it is offered at once.
type collector struct {
	got   []byte
	pause time.Duration
	ended chan error
}

func (c *collector) TryWrite(p []byte) int {
	p = p[:min(len(p), 20<<10)]
	c.got = append(c.got, p...)
	return len(p)
}

func (c *collector) Write(p []byte) (int, error) {
	time.Sleep(c.pause)
	c.got = append(c.got, p...)
	return len(p), nil
}

func (c *collector) End(err error) { c.ended <- err }
func (*collector) Broken(error)    {}
