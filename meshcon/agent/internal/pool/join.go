package pool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel/h2"
)

var errOutrun = errors.New("another dial got through first")

// join dials a tunnel, and adds it to the pool once it is admitted. The caller must serve it.
func (d *dialer) join(ctx context.Context) (*link, error) {
	p, gateway := d.pool, d.gateway
	handshake, cancel := context.WithTimeout(ctx, tunnel.HandshakeTimeout)
	defer cancel()
	raw, err := gateway.Reach(handshake)
	if err != nil {
		return nil, explainTimeout(handshake, err)
	}
	if !d.handshake.CompareAndSwap(nil, new(stepAnswer)) {
		_ = raw.Close()
		return nil, errOutrun
	}
	defer d.handshake.Store(nil)
	aim, rescue := d.aim()
	secure, err := d.secure(handshake, raw, aim, rescue)
	if err != nil {
		return nil, explainTimeout(handshake, err)
	}
	l := newLink(p)
	defer close(l.decided)
	l.conn = h2.Client(secure, h2.Config{Accept: l.accept, Budget: p.budget})
	if err := d.greet(ctx, handshake, secure, l, rescue); err != nil {
		_ = l.conn.Close()
		return nil, explainTimeout(handshake, err)
	}
	l.log = p.cfg.Log.With("gateway", gateway.String(), "replica", l.replica)
	if l.via != "" {
		l.log = l.log.With("via", l.via)
	}
	p.settle(l, true)
	return l, nil
}

// aim returns which replicas the next dial is for, and whether streams are stranded without it.
func (d *dialer) aim() (aim tunnel.Aim, rescue bool) {
	p := d.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if d.bundle != nil {
		return tunnel.Only(d.bundle.replica), p.stranded(d.bundle)
	}
	// Without a bundle, the tunnel's connections would end with the replica in between.
	if covered := p.covered(); d.misses.Load() >= maxMisses && !d.pinned.Load() && len(p.bundles) > 0 && len(covered) < min(p.cfg.Size, p.replicas) {
		for _, l := range p.links {
			if l.moving && !slices.Contains(covered, l.replica) { // it would only refuse
				covered = append(covered, l.replica)
			}
		}
		return tunnel.AnyBut(covered), false
	}
	return nil, false
}

func (d *dialer) secure(handshake context.Context, raw net.Conn, aim tunnel.Aim, rescue bool) (net.Conn, error) {
	if rescue {
		var cancel context.CancelFunc
		handshake, cancel = context.WithTimeout(handshake, rescueAnswerTimeout)
		defer cancel()
	}
	secure, err := d.gateway.Secure(handshake, raw, aim)
	if len(aim) > 0 && tunnel.IsNoSuchReplica(err) {
		return nil, fmt.Errorf("%w: the one that answered can pass it on to no other", errSpare)
	}
	return secure, err
}

// greet asks for admission, unless the replica turns out to be one that the pool
// already has. On success a place is reserved for the link.
func (d *dialer) greet(ctx, handshake context.Context, secure net.Conn, l *link, rescue bool) error {
	p := d.pool
	var header tunnel.Header
	if rescue {
		header = tunnel.Header{{Name: tunnel.HeaderResume, Value: "1"}}
	}
	stream, err := openControl(handshake, l.conn, header)
	if err != nil {
		return err
	}
	l.greeted(stream)
	if !p.reserve(l) {
		return errSpare
	}
	defer context.AfterFunc(handshake, stream.Reset)()
	hello := p.cfg.Hello()
	if !p.cfg.NoResume {
		hello.Features = append(hello.Features, tunnel.FeatureResume)
		hello.Bundle, hello.Extra = p.secretFor(l.replica), l.extra
	}
	if p.cfg.Prove != nil {
		hello.Proof, err = p.cfg.Prove.on(secure, stream)
	} else {
		hello.Token, err = d.firstToken(ctx, handshake)
	}
	if err == nil {
		err = d.hello(l, hello, secure.RemoteAddr())
	}
	if err != nil {
		p.settle(l, false)
	}
	return err
}

func openControl(handshake context.Context, conn tunnel.Session, header tunnel.Header) (tunnel.Stream, error) {
	stream, err := conn.Open(tunnel.Request{Authority: tunnel.ControlAuthority, Header: header})
	if err == nil {
		err = stream.Await(handshake)
	}
	if refused := refusal.As(err); refused != nil {
		return nil, refused
	} else if err != nil {
		return nil, fmt.Errorf("opening the tunnel: %w", err)
	}
	return stream, nil
}

func (d *dialer) firstToken(ctx, handshake context.Context) (string, error) {
	// A slow source may outlast this handshake. It is left to finish, since it
	// usually caches its work and is quick the next time.
	asked := time.Now()
	d.handshake.Store(new(stepToken))
	token, err := d.pool.token(ctx)
	if err != nil {
		return "", err
	}
	if took := time.Since(asked); handshake.Err() != nil && took > tunnel.HandshakeTimeout/2 {
		return "", tokenError{fmt.Errorf("getting the token took %v, and a gateway waits only %v: make its source quicker, or keep it in a --token-file",
			took.Round(time.Second), tunnel.HandshakeTimeout)}
	}
	return token, nil
}

func (d *dialer) hello(l *link, hello tunnel.Hello, dialled net.Addr) error {
	d.handshake.Store(new(stepAdmission))
	hello.State = l.state()
	l.stated.Store(new(hello.State))
	if err := l.control.Send(tunnel.Message{Hello: &hello}); err != nil {
		return err
	}
	for {
		switch m, err := l.control.Receive(); {
		case err != nil:
			return fmt.Errorf("waiting for admission: %w", err)
		case m.Refusal != nil:
			return m.Refusal
		case m.Welcome != nil:
			l.identity = safetext.Printable(m.Welcome.Identity, maxLabel)
			l.features = m.Welcome.Features
			d.pinned.Store(m.Welcome.Addr.String() == dialled.String())
			l.pool.checkPorts(hello, l.features)
			l.pool.setProfile(m.Welcome.Profile)
			l.pool.setReplicas(m.Welcome.Replicas)
			return l.pool.bundleUp(l, m.Welcome.Bundle)
		}
	}
}

// checkPorts reports UDP ports that a replica has ignored.
func (p *Pool) checkPorts(hello tunnel.Hello, features tunnel.Features) {
	const message = "the UDP ports get no traffic"
	refused := features.Require(tunnel.Features{tunnel.FeatureUDP}, "the gateway")
	if len(hello.UDPPorts) > 0 && refused != nil && p.logged.First(message, refused) {
		p.cfg.Log.Error(message, "error", refused)
	}
}

// tokenError is a failure of the token's source.
type tokenError struct{ error }

func (e tokenError) Unwrap() error { return e.error }

func (p *Pool) token(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, tokenTimeout)
	defer cancel()
	token, err := p.cfg.Token(ctx)
	if err != nil {
		return "", tokenError{err}
	}
	return token, nil
}

// explainTimeout adds advice to a network failure that the handshake's deadline caused.
func explainTimeout(handshake context.Context, err error) error {
	if _, passing := classify(err); passing && errors.Is(handshake.Err(), context.DeadlineExceeded) && !errors.Is(err, errSpare) {
		return fmt.Errorf("no answer in %v (%w): check --gateway and any firewall, and whether this network needs HTTPS_PROXY", tunnel.HandshakeTimeout, err)
	}
	return err
}
