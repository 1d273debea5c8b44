package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/meshcon/meshcon/meshcon/agent/internal/inbound"
	"github.com/meshcon/meshcon/meshcon/agent/internal/ingress"
	"github.com/meshcon/meshcon/meshcon/agent/internal/probe"
	"github.com/meshcon/meshcon/meshcon/internal/idtoken"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

// Ingress makes an agent the ingress container of a Cloud Run service, for a
// RemoteWorkload whose cloudRun.protocol is Tunnel. The zero value is off.
type Ingress struct {
	// Addr is the HOST:PORT at which to serve h2c (--serve-addr).
	Addr string
	// Callers are the email addresses of the Google service accounts that may open
	// connections to the served ports (--allow-caller).
	Callers []string
	// URLs are the audiences that their tokens may carry (--serve-url). With none, it is
	// the request's Host, which is safe only where the front end routes by Host.
	URLs []string
	// GoogleIssuer vouches for them, and defaults to Google. CAFile holds roots to
	// trust for it beside the system's (--oidc-ca-file).
	GoogleIssuer, CAFile string
}

func (in Ingress) check() error {
	switch {
	case in.Addr == "" && len(in.Callers) == 0:
		return nil
	case len(in.Callers) == 0:
		return errors.New("--serve-addr needs --allow-caller: give the email address of the gateway's Google service account")
	}
	if err := checkAddr(in.Addr, 0); err != nil {
		return fmt.Errorf("--serve-addr: %w", err)
	}
	for _, caller := range in.Callers {
		if name, domain, _ := strings.Cut(caller, "@"); name == "" || domain == "" || strings.ContainsAny(caller, " *:,") {
			return fmt.Errorf("--allow-caller %q is not an email address: write one service account, as NAME@PROJECT.iam.gserviceaccount.com", caller)
		}
	}
	if _, err := parseEach("--serve-url", in.URLs, serviceHost); err != nil {
		return err
	}
	if err := idtoken.CheckURL(cmp.Or(in.GoogleIssuer, idtoken.Google)); err != nil {
		return fmt.Errorf("--google-issuer: %w", err)
	}
	return nil
}

func serviceHost(text string) (string, error) {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.TrimSuffix(text, "/") != "https://"+u.Host {
		return "", fmt.Errorf("%q is not a service's URL: write https://HOST, as in spec.cloudRun.url", text)
	}
	return u.Host, nil
}

// onlyCalled reports whether the agent does nothing that needs a tunnel: the
// gateway comes to it, and it calls no Service.
func (c Config) onlyCalled() bool {
	return len(c.Gateways) == 0 && c.StateDir == "" && c.Ingress.Addr != "" && !c.calls() && len(c.UDPPorts) == 0
}

func (a *Agent) newIngress() (*ingress.Server, error) {
	client, err := idtoken.NewClient(a.cfg.Ingress.CAFile)
	if err != nil {
		return nil, err
	}
	hosts, _ := parseEach("--serve-url", a.cfg.Ingress.URLs, serviceHost) // validated
	ports := map[string]string{}
	for _, port := range a.cfg.Ports {
		ports[port.Name] = port.Addr
	}
	return ingress.New(ingress.Config{
		Callers: a.cfg.Ingress.Callers,
		Hosts:   hosts,
		Issuer:  idtoken.NewIssuer(cmp.Or(a.cfg.Ingress.GoogleIssuer, idtoken.Google), client),
		Deliver: a.deliverRequest,
		Ports:   ports,
		Listens: a.ports.Listens,
		Dial:    a.parsed.app.Dial,
		Probe: func(addr string) probe.Check {
			if a.parsed.probe != nil {
				return a.parsed.probe
			}
			return probe.TCP(a.parsed.app, addr)
		},
		Refused: func(err error) { a.served.Failed("--serve-addr", err) },
		Log:     a.log,
	}), nil
}

// deliverRequest delivers a call that came by no tunnel. It may be what thawed this
// process, so the rules for a mesh caller count only once a replica has answered.
func (a *Agent) deliverRequest(ctx context.Context, call inbound.Call) *refusal.Error {
	if call.Port.Mesh {
		if a.cfg.onlyCalled() {
			return refusal.New(refusal.NoPort, "this agent has no Istio certificate: give it --gateway")
		}
		if err := a.tunnels.Confirmed(ctx); err != nil {
			return refusal.New(refusal.Unverifiable, "the agent cannot get its certificate and rules: %v", err)
		}
	}
	return a.ports.Deliver(ctx, call)
}

func (a *Agent) ingressBound(addr net.Addr) {
	a.log.Info("serving as the ingress", "addr", addr.String(), "callers", a.cfg.Ingress.Callers)
}
