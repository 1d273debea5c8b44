package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"

	"github.com/meshcon/meshcon/meshcon/agent/internal/outbound"
	"github.com/meshcon/meshcon/meshcon/internal/listen"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// A server is a local port of the agent's.
type server struct {
	flag, addr string
	open       opener
	bound      func(net.Addr)
}

// An opener binds an address. It returns what was bound, and the function that serves it until the agent stops.
type opener func(addr string) (bound net.Addr, serve func(), err error)

func (a *Agent) servers() []server {
	var servers []server
	for _, f := range a.cfg.Forwards {
		servers = append(servers, a.forwardServer(f, tunnel.TCP))
	}
	for _, f := range a.cfg.UDPForwards {
		servers = append(servers, a.forwardServer(f, tunnel.UDP))
	}
	if a.cfg.ProxyAddr != "" {
		proxy := &outbound.Proxy{Dialer: a.dialer, Log: a.log, Draining: a.draining}
		servers = append(servers, server{"--proxy", a.cfg.ProxyAddr, a.overTCP(listen.Callers, proxy.Serve), a.proxyBound})
	}
	// A startup probe may ask these two, and the app then counts on the others.
	if a.ingress != nil {
		// It can serve only one listener.
		addr := strings.Replace(a.cfg.Ingress.Addr, "localhost:", "127.0.0.1:", 1)
		servers = append(servers, server{"--serve-addr", addr, a.overTCP(listen.Callers, a.ingress.Serve), a.ingressBound})
	}
	if a.cfg.HealthAddr != "" {
		servers = append(servers, server{"--health-addr", a.cfg.HealthAddr, a.overTCP(listen.Queries, a.serveHealth), a.healthBound})
	}
	return servers
}

func (a *Agent) forwardServer(f Forward, protocol tunnel.Protocol) server {
	forward := outbound.Forward{Dialer: a.dialer}
	forward.Target, _ = tunnel.ParseTarget(f.Target) // validated
	forward.Target.Protocol = protocol
	s := server{flag: "--forward", addr: f.Addr, open: a.overTCP(listen.Callers, forward.Serve)}
	s.bound = func(addr net.Addr) { a.log.Info("forwarding", "addr", addr.String(), "target", f.Target) }
	if protocol == tunnel.UDP {
		f.Target += "/udp"
		s.open = func(addr string) (net.Addr, func(), error) {
			l, err := a.called.Flows.Listen(a.life, addr)
			if err != nil {
				return nil, nil, err
			}
			return l.Addr(), func() { forward.ServeUDP(a.life, l) }, nil
		}
	}
	return s
}

func (a *Agent) overTCP(kind listen.Kind, serve func(context.Context, net.Listener)) opener {
	return func(addr string) (net.Addr, func(), error) {
		l, err := listen.Open(a.life, addr)
		if err != nil {
			return nil, nil, err
		}
		return l.Addr(), func() { serve(a.life, listen.Guard(l, listen.Config{Kind: kind, Log: a.log})) }, nil
	}
}

// startServer takes localhost to mean both 127.0.0.1 and ::1, since clients differ in which they dial.
func (a *Agent) startServer(s server, wg *sync.WaitGroup) error {
	host, port, _ := net.SplitHostPort(s.addr) // validated
	both := strings.EqualFold(host, "localhost")
	if both {
		s.addr = net.JoinHostPort("127.0.0.1", port)
	}
	bound, serve, err := s.open(s.addr)
	if err != nil {
		return fmt.Errorf("%s cannot listen, choose another address or port: %w", s.flag, err)
	}
	wg.Go(serve)
	if both {
		_, port, _ = net.SplitHostPort(bound.String())
		// Any other failure means that the machine has no IPv6.
		if _, serve, err := s.open(net.JoinHostPort("::1", port)); err == nil {
			wg.Go(serve)
		} else if errors.Is(err, syscall.EADDRINUSE) {
			a.log.Warn("another program has this port on ::1, and gets the clients that dial it there: choose another port", "flag", s.flag, "port", port)
		}
	}
	s.bound(bound)
	return nil
}

func (a *Agent) proxyBound(addr net.Addr) {
	a.mu.Lock()
	a.proxyAddr = addr
	a.mu.Unlock()
	a.log.Info("serving the proxy", "addr", addr.String())
	if tcp, ok := addr.(*net.TCPAddr); ok && !tcp.IP.IsLoopback() {
		a.log.Warn("the proxy asks for no password, so whoever can reach it can call as this workload: bind it to 127.0.0.1 unless that is meant")
	}
}
