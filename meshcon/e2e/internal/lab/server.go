package lab

import (
	"context"
	"io"
	"net"
	"sync"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
)

// PodPort is where App listens on a pod, and where [Lab.Service] points.
const PodPort = 8080

// A Server is a TCP server in this process that can be stopped and started.
type Server struct {
	Addr string

	host    *Host
	addrs   []string
	handle  func(net.Conn)
	stop    context.CancelFunc
	running sync.WaitGroup
}

// App starts the checksumming app of package app, answering as name.
func (h *Host) App(name string) *Server {
	h.lab.t.Helper()
	return h.Serve(app.Handler(name))
}

// Serve calls handle for each connection, a *net.TCPConn, and then closes it. A pod listens on
// PodPort of both its addresses, and any other host on a fresh loopback port.
func (h *Host) Serve(handle func(net.Conn)) *Server {
	h.lab.t.Helper()
	if h.IP.IsValid() {
		return h.ServeOn(handle, h.Addr(PodPort), h.Addr6(PodPort))
	}
	return h.ServeOn(handle, h.lab.Loopback())
}

// ServeOn is Serve on addresses of the caller's choice.
func (h *Host) ServeOn(handle func(net.Conn), addrs ...string) *Server {
	h.lab.t.Helper()
	s := &Server{Addr: addrs[0], host: h, addrs: addrs, handle: handle}
	s.Start()
	h.lab.t.Cleanup(s.Stop)
	return s
}

// Start listens again after Stop.
func (s *Server) Start() {
	s.host.lab.t.Helper()
	ctx, stop := context.WithCancel(ctx)
	s.stop = stop
	for _, addr := range s.addrs {
		ln := s.host.Listen(addr)
		s.running.Go(func() {
			<-ctx.Done()
			ln.Close()
		})
		s.running.Go(func() { s.accept(ctx, ln) })
	}
}

func (s *Server) accept(ctx context.Context, ln net.Listener) {
	for {
		conn, err := ln.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			s.handle(conn)
		}()
	}
}

// Stop closes the listeners and every open connection. It does not wait for handlers.
func (s *Server) Stop() {
	s.stop()
	s.running.Wait()
}

// Relay starts a TCP relay to target on the node. Stop cuts the path, and Start mends it.
//
// Before [APIServer], as a replica's [Replica.UseAPI], it makes a watch gap. A watch resumes where
// it was cut, unless the API server has been restarted meanwhile: then the replica must list again.
func (l *Lab) Relay(target string) *Server {
	l.t.Helper()
	return l.Node().Relay(target)
}

// Relay is [Lab.Relay] on this host, such as a pod's address that a Remote can dial.
func (h *Host) Relay(target string) *Server {
	h.lab.t.Helper()
	return h.Serve(RelayTo(target))
}

// RelayTo returns the handler of a [Lab.Relay].
func RelayTo(target string) func(net.Conn) {
	return func(in net.Conn) {
		out, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer out.Close()
		go func() {
			_, _ = io.Copy(in, out) // either way, the connection is over
			in.Close()
		}()
		_, _ = io.Copy(out, in)
	}
}
