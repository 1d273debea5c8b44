package capture

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/host"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/loopback"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/names"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/namespace"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/netstack"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/resolver"
	"github.com/meshcon/meshcon/meshcon/agent/internal/capture/tun"
	"github.com/meshcon/meshcon/meshcon/internal/once"
	"github.com/meshcon/meshcon/meshcon/internal/retry"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
)

// retryDelay is the pause before each attempt to make a lost device again, or to check DNS.
const retryDelay = time.Second

// CheckSystem fails on any system but Linux.
func CheckSystem() error { return nil }

// A Capture is started once, for the host or for a command, and lasts as long as the context that it is given then.
type Capture struct {
	cfg   Config
	count func(resolver.Result)

	host  atomic.Pointer[host.Host]
	stack atomic.Pointer[netstack.Stack]

	mu      sync.Mutex // held while it starts
	started bool
	running sync.WaitGroup
}

// start chooses the ranges, and gives them to a function that starts the capture.
func (c *Capture) start(ctx context.Context, start func(names.Ranges) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		return errors.New("the agent has already started its capture")
	} else if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c.started = true
	used, err := tun.RoutesInUse()
	if err != nil {
		return err
	}
	for _, route := range c.cfg.Routes {
		used = append(used, names.Use{Prefix: route, By: "--route " + route.String()})
	}
	ranges, err := names.Choose(c.cfg.Range, used)
	if err != nil {
		return err
	}
	return start(ranges)
}

// StartHost captures every program of the machine.
func (c *Capture) StartHost(ctx context.Context) error {
	return c.start(ctx, func(ranges names.Ranges) error {
		h, err := host.Open(ranges, c.cfg.Routes, c.cfg.Log)
		if err != nil {
			return err
		}
		book := names.NewBook(h.Ranges)
		file, err := h.OpenNames()
		if err == nil {
			err = book.Keep(file)
		}
		if err != nil {
			c.cfg.Log.Warn("cannot store made-up addresses, so after a restart one could pass to another name: make /run/meshcon writable", "error", err)
		}
		e := c.newEngine(h.Ranges, book, h.Nameservers)
		stack, err := c.attach(h, e)
		if err != nil {
			_ = file.Close()
			return err
		}
		c.cfg.Log.Info("capturing this machine", "device", tun.Name, "range", h.Ranges.V4.String())
		c.running.Go(func() { c.checkDNS(ctx, e.dns) })
		c.running.Go(func() {
			defer file.Close()
			for stack != nil {
				serveHost(ctx, c.host.Load(), stack, e)
				stack = c.reopen(ctx, e)
			}
			e.dns.Wait()
		})
		return nil
	})
}

// checkDNS warns if the machine's lookups pass the agent by, as those do that are bound to an interface.
func (c *Capture) checkDNS(ctx context.Context, dns *resolver.Server) {
	const attempts = 3 // a local nameserver may still be starting
	for range attempts {
		if !retry.Sleep(ctx, retryDelay) || dns.Reached(ctx) || ctx.Err() != nil {
			return
		}
	}
	c.cfg.Log.Warn("this machine's lookups do not reach the agent, so cluster names go to its nameservers and do not resolve: " +
		"name one in resolv.conf by an address that is not link-local, or use --capture command")
}

// attach leads the machine's traffic to a new stack. If it fails, it closes h.
func (c *Capture) attach(h *host.Host, e *engine) (stack *netstack.Stack, err error) {
	c.host.Store(h)
	if err = h.Apply(e.dns.Profile()); err == nil {
		stack, err = netstack.New(h.File)
	}
	if err != nil {
		h.Close()
		return nil, err
	}
	c.stack.Store(stack)
	return stack, nil
}

// serveHost returns when ctx ends or the device is lost.
func serveHost(ctx context.Context, h *host.Host, stack *netstack.Stack, e *engine) {
	defer h.Close()
	ctx, lost := context.WithCancel(ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		defer lost()
		e.run(ctx, stack)
	})
	h.Keep(ctx, e.dns.Profile)
	lost()
}

// reopen makes the device again, after someone has deleted it. It returns nil once ctx has ended.
func (c *Capture) reopen(ctx context.Context, e *engine) *netstack.Stack {
	const message = "the capture's device was lost, and cannot be made again"
	var logged once.Causes
	for retry.Sleep(ctx, retryDelay) {
		var stack *netstack.Stack
		h, err := host.Open(e.ranges, c.cfg.Routes, c.cfg.Log)
		if err == nil {
			stack, err = c.attach(h, e)
		}
		if err == nil {
			c.cfg.Log.Warn("the capture's device was lost, and has been made again", "device", tun.Name)
			return stack
		}
		if logged.First(message, err) {
			c.cfg.Log.Error(message, "error", err)
		}
	}
	return nil
}

// StartCommand takes the place of cmd.Start, and captures that command and its descendants.
func (c *Capture) StartCommand(ctx context.Context, cmd *exec.Cmd) error {
	return c.start(ctx, func(ranges names.Ranges) error {
		conf := &resolver.Conf{Path: resolver.ConfPath}
		inside, err := namespace.Start(cmd, namespace.Config{Ranges: ranges, ResolvConf: conf.Through(ranges.Resolver())})
		if err != nil {
			return err
		}
		e := c.newEngine(inside.Ranges, names.NewBook(inside.Ranges), conf.Nameservers)
		stack, err := netstack.New(inside.Device)
		if err != nil {
			inside.Abandon()
			return err
		}
		c.stack.Store(stack)
		c.cfg.App.MoveLoopback(net.Dialer{Control: inside.Control})
		bridge := loopback.New(loopback.Config{Inside: inside, Dialer: c.cfg.Dialer, DNS: e.dns, Nameservers: conf.Nameservers, Log: c.cfg.Log})
		bridge.Update(ctx) // the command may call its machine at once
		c.running.Go(func() {
			defer inside.Close()
			var serving sync.WaitGroup
			serving.Go(func() { bridge.Run(ctx) })
			e.run(ctx, stack)
			serving.Wait()
			e.dns.Wait()
		})
		return inside.Exec()
	})
}

func (c *Capture) newEngine(ranges names.Ranges, book *names.Book, nameservers func() []netip.AddrPort) *engine {
	return &engine{
		ranges: ranges, book: book, routes: c.cfg.Routes, nameservers: nameservers, dialer: c.cfg.Dialer, log: c.cfg.Log,
		dns: resolver.New(resolver.Config{
			Cluster: c.cfg.Cluster, Namespace: c.cfg.Namespace, Earlier: book.Namespaces(), Exempt: c.cfg.Dialer.Exempt,
			Ranges: ranges, Book: book, Nameservers: nameservers, Count: c.count, Log: c.cfg.Log,
		}),
	}
}

// Follow takes each profile before any call can use it.
func (c *Capture) Follow(profile tunnel.Profile) {
	if h := c.host.Load(); h != nil {
		h.Review(profile)
	}
}

// Busy reports whether a program still has a connection, or bytes to receive on one.
func (c *Capture) Busy() bool {
	stack := c.stack.Load()
	return stack != nil && stack.Busy()
}

// Wait follows the end of the capture's context, and returns once all is undone.
func (c *Capture) Wait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running.Wait()
}
