package main

import (
	"net"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/load"
)

// The paths that targets speak of.
const (
	ours          = "meshcon"
	haproxy       = "HAProxy"
	openSSH       = "ssh -R"
	overWebSocket = "meshcon, WebSocket"
)

// A path is one running way from a caller to the backend.
type path struct {
	name  string
	build string // the folder of our programs, or "" for this checkout's
	load.Caller
	ends      []*lab.Process // whose CPU time and memory count
	extras    []*lab.Process
	closeLink func() // nil if it has none
}

// A recipe starts a path's processes, and sets its Dial. It passes the address of its encrypted hop
// through via, which may put a link before it.
type recipe struct {
	name  string
	start func(p *path, via func(addr string) string)
}

func dialler(addr string) func() (net.Conn, error) {
	return func() (net.Conn, error) { return net.DialTimeout("tcp", addr, 10*time.Second) }
}

func (p *path) run(end *lab.Process) *lab.Process {
	p.ends = append(p.ends, end.Start())
	return end
}

func (p *path) stop() {
	for _, process := range slices.Backward(slices.Concat(p.extras, p.ends)) {
		process.Kill()
	}
	if p.closeLink != nil {
		p.closeLink()
	}
}

// A link puts itself before the address of p's encrypted hop, and returns the address to dial instead.
type link func(p *path, addr string) string

func noLink(_ *path, addr string) string { return addr }

// relayLink is long, and as fast as the machine.
func (b *bench) relayLink(p *path, addr string) string {
	near := b.Loopback()
	p.closeLink = b.Command(b.self, "serve", near, addr).Start().Kill
	b.awaitListener(near)
	return near
}

// start starts the chosen paths, each over a long link if far, and waits until they carry a call.
func (b *bench) start(far bool, recipes ...recipe) []*path {
	if far {
		return b.startOver(b.relayLink, recipes...)
	}
	return b.startOver(noLink, recipes...)
}

func (b *bench) startOver(via link, recipes ...recipe) (paths []*path) {
	for _, r := range recipes {
		if !b.paths.MatchString(r.name) {
			continue
		}
		p := &path{name: r.name}
		r.start(p, func(addr string) string { return via(p, addr) })
		b.Eventually(p.name+" to carry a call", func() error {
			_, err := p.Connects(1, 0)
			return err
		})
		paths = append(paths, p)
	}
	return paths
}

func stop(paths []*path) {
	for _, p := range paths {
		p.stop()
	}
}

func (b *bench) awaitListener(addr string) {
	b.Eventually("a listener on "+addr, func() error {
		conn, err := dialler(addr)()
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
