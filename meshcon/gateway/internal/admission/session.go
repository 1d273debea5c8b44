package admission

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"reflect"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/identity"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/roster"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/safetext"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/meshcon/internal/wake"
)

var errEarlyStream = errors.New("it opened a stream before it was admitted")

// features are what a replica tells each agent that it can do.
func (s *Server) features() tunnel.Features {
	all := tunnel.Features{tunnel.FeatureLookup, tunnel.FeatureAddress, tunnel.FeatureUDP}
	if s.Keeper != nil {
		all = append(all, tunnel.FeatureResume)
	}
	return all
}

// A session is the gateway's end of one tunnel.
type session struct {
	server *Server
	source netip.AddrPort

	// ctx ends when the tunnel must close. If its cause is a refusal, the agent is sent that first.
	ctx context.Context
	end context.CancelCauseFunc

	opened   chan tunnel.Stream // the control stream
	changed  chan struct{}      // there may be something to tell the agent
	tokens   chan string        // renewals
	requests chan tunnel.Sign   // for certificates
	greeted  atomic.Bool
	welcomed atomic.Bool
	proved   atomic.Pointer[identity.Identity]

	// Set during the handshake.
	secure   net.Conn
	link     link
	control  *tunnel.Control
	workload discovery.Key
	way      *roster.Way
	bundle   *bundle // nil if its streams end with it
	secret   string  // of that bundle
	// extra keeps it out of the roster, and resuming says that the agent has streams that wait for it.
	extra, resuming bool

	stateMu       sync.Mutex
	said, state   tunnel.State // what the agent last reported, and what the roster holds
	instanceEntry instanceEntry

	// These belong to the goroutine of run.
	credential *credential // nil for an enrolled machine
	profile    tunnel.Profile
	mesh       tunnel.MeshConfig
	replicas   int
	moved      bool
}

func newSession(s *Server, source netip.AddrPort) *session {
	t := &session{server: s, source: source, opened: make(chan tunnel.Stream, 1), changed: make(chan struct{}, 1), tokens: make(chan string, 1)}
	t.requests = make(chan tunnel.Sign, 1)
	t.ctx, t.end = context.WithCancelCause(identity.WithSource(s.life, source.Addr()))
	return t
}

func (t *session) handleStream(stream tunnel.Stream) {
	switch {
	case t.ctx.Err() != nil:
		stream.Refuse(refusal.New(refusal.Draining, "the tunnel is closing"))
	case t.welcomed.Load():
		if t.link.bundled != nil {
			stream = t.link.bundled.Receive(stream)
		}
		if stream != nil {
			t.server.Call(t.workload, t.way, stream)
		}
	case stream.Request().Authority == tunnel.ControlAuthority && t.greeted.CompareAndSwap(false, true):
		t.opened <- stream
	default:
		stream.Refuse(refusal.New(refusal.Forbidden, "this is meshcon's tunnel port: connect with meshcon-agent"))
		t.end(errEarlyStream)
	}
}

// run serves an admitted tunnel, and returns why it ended.
func (t *session) run(hello *tunnel.Hello) error {
	s := t.server
	defer s.unregister(t)
	// The workload may have changed before the session was registered, so check it again.
	w := s.Mirror.Workload(t.workload)
	if refused := t.identity().MayConnect(t.workload, w); refused != nil {
		return refused
	}
	t.profile, t.replicas = t.profileOf(w), s.replicaCount()
	t.link.SetOwner(t.workload.String())
	if err := t.joinBundle(hello); err != nil {
		return err
	}
	t.welcomed.Store(true)
	welcome := &tunnel.Welcome{
		Version: tunnel.Version, Identity: t.way.Identity, Profile: t.profile, Replicas: t.replicas, Features: s.features(), Bundle: t.secret,
	}
	if local, ok := t.secure.LocalAddr().(*net.TCPAddr); ok {
		welcome.Addr = netip.AddrPortFrom(local.AddrPort().Addr().Unmap(), local.AddrPort().Port())
	}
	if err := t.control.Send(tunnel.Message{Welcome: welcome}); err != nil {
		return err
	}

	t.said, t.state = hello.State, sanitized(plan.InstanceState(w, hello.State))
	level := slog.LevelDebug // extra tunnels come and go with the load
	if !t.extra {
		level = slog.LevelInfo
		t.pingSameName()
		s.Roster.Add(t.workload, t.way, t.state)
	}
	t.updateState(nil)
	s.Telemetry.Admitted.Inc()
	log := s.Log.With("workload", t.workload.String(), "instance", t.way.Name, "source", t.source.String())
	log.Log(t.ctx, level, "tunnel admitted", "identity", t.way.Identity)

	// The roster must not wait for a review or a write that is under way.
	var wg sync.WaitGroup
	wg.Add(1)
	context.AfterFunc(t.ctx, func() {
		defer wg.Done()
		t.abandonIfFinal(context.Cause(t.ctx))
		if refusal.As(context.Cause(t.ctx)) != nil {
			t.leaveRoster(s.Roster.Remove)
		} else {
			t.leaveRoster(s.Roster.Lose)
		}
	})
	go func() { t.end(t.receive()) }() // it ends with the link, which serve closes
	if s.Mesh != nil {
		go func() { t.end(t.sign()) }() // so does this one
	}
	if s.Mesh != nil || s.isDraining() {
		wake.Nudge(t.changed)
	}
	if t.way.Machine != "" {
		t.end(t.serveMachine())
	} else {
		t.end(t.sendUpdates())
	}
	wg.Wait()

	cause := context.Cause(t.ctx)
	log.Log(t.ctx, level, "tunnel closed", "cause", cause.Error())
	return cause
}

// sendUpdates does all the sending, and keeps the token current.
func (t *session) sendUpdates() error {
	defer func() { t.credential.stop() }()
	for {
		var err error
		select {
		case <-t.ctx.Done():
			return nil
		case <-t.changed:
			err = t.update()
		case <-t.credential.renew.C:
			err = t.askForToken()
		case token := <-t.tokens:
			err = t.takeToken(token)
		case <-t.credential.check.C:
			err = t.checkToken()
		}
		if err != nil {
			return err
		}
	}
}

func (t *session) receive() error {
	allowance := rate.NewLimiter(messageRate, messageBurst)
	for {
		switch m, err := t.control.Receive(); {
		case err != nil:
			return fmt.Errorf("the agent has gone: %w", err)
		case !allowance.Allow():
			return refusal.New(refusal.Limit, "the agent sent more than %d control messages a second: connect with meshcon-agent", messageRate)
		case m.State != nil:
			if m.State.Draining && t.link.bundled != nil {
				t.link.bundled.Retire()
			}
			t.updateState(m.State)
		case m.Sign != nil:
			select {
			case t.requests <- *m.Sign:
			default: // an agent asks for one at a time
			}
		case m.Token != nil:
			select {
			case t.tokens <- m.Token.Value:
			default: // one is waiting already, and another is asked for soon
			}
		}
	}
}

// update tells the agent what has changed.
func (t *session) update() error {
	if w := t.server.Mirror.Workload(t.workload); w != nil {
		if profile := t.profileOf(w); !reflect.DeepEqual(profile, t.profile) {
			t.profile = profile
			if err := t.control.Send(tunnel.Message{Profile: &profile}); err != nil {
				return err
			}
		}
		t.updateState(nil)
		if err := t.sendMeshConfig(w); err != nil {
			return err
		}
	}
	if n := t.server.replicaCount(); n != t.replicas {
		t.replicas = n
		if err := t.control.Send(tunnel.Message{Replicas: &n}); err != nil {
			return err
		}
	}
	if !t.moved && t.server.isDraining() {
		t.moved = true
		return t.control.Send(tunnel.Message{Move: &tunnel.Signal{}})
	}
	return nil
}

func (t *session) profileOf(w *discovery.Workload) tunnel.Profile {
	profile := plan.Profile(w, t.server.ClusterDomain)
	profile.Obstacle = plan.Obstacle(w, t.server.Mirror.Service(w.Service()), t.way.Ports)
	return profile
}

// recheck follows a change of the RemoteWorkload. It does not block.
func (t *session) recheck() {
	if refused := t.mayConnect(t.identity()); refused != nil {
		t.end(refused)
		return
	}
	wake.Nudge(t.changed)
}

func (t *session) mayConnect(id identity.Identity) *refusal.Error {
	return id.MayConnect(t.workload, t.server.Mirror.Workload(t.workload))
}

// identity returns whose token the session holds, or nil before one has shown a valid signature.
func (t *session) identity() identity.Identity {
	if id := t.proved.Load(); id != nil {
		return *id
	}
	return nil
}

func (t *session) setIdentity(id identity.Identity) { t.proved.Store(&id) }

// pingSameName makes older tunnels with the same instance name prove that they are alive. If the
// agent has restarted and its old connection was never closed, that one would get calls for seconds.
func (t *session) pingSameName() {
	for _, other := range t.server.sessionsOf(t.workload) {
		if other != t && other.way.Name == t.way.Name {
			other.link.doubt(other.ctx)
		}
	}
}

func sanitized(state tunnel.State) tunnel.State {
	state.Reason = safetext.Printable(state.Reason, maxReasonText)
	state.Mesh = tunnel.MeshState{} // Ready and Reason already reflect it, and it is the peer's unchecked text
	return state
}

// updateState brings the instance's state in the roster up to date. That depends on the
// workload's spec too, so it is also called with nil, to use what the agent last said.
func (t *session) updateState(said *tunnel.State) {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	if said != nil {
		t.said = *said
	}
	t.updateInstance()
	if w := t.server.Mirror.Workload(t.workload); w != nil {
		if state := sanitized(plan.InstanceState(w, t.said)); state != t.state {
			t.state = state
			t.server.Roster.SetState(t.workload, t.way, state)
		}
	}
}
