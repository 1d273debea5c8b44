package agentcmd

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/agent"
)

// stopMargin is how long the agent may take to stop once its drain is over.
const stopMargin = 10 * time.Second

// options are the flags. Those that need no translation go straight into the Config.
type options struct {
	agent.Config
	tokenFile, tokenCommand, tokenPlatform, audience string
	joinFile                                         string
	ports, forwards                                  []string
	dialFrom                                         string
	capture                                          captureFlags
	connectTimeout                                   time.Duration
	// serving is false for dial, and wrapping is true with a COMMAND.
	serving, wrapping bool
}

// addConnectionFlags adds the flags that every use of the agent takes.
func (o *options) addConnectionFlags(f *pflag.FlagSet) {
	f.StringArrayVar(&o.Gateways, "gateway", nil, "the gateway's `address`, HOST:PORT or wss://HOST[:PORT]/PATH; honours HTTPS_PROXY and NO_PROXY (repeats)")
	f.StringArrayVar(&o.GatewayHeaders, "gateway-header", nil, "add this `header`, \"NAME: VALUE\", to the WebSocket request, for an ingress with a login; never logged (repeats)")
	f.StringArrayVar(&o.CAFiles, "ca-file", nil, "trust the CAs in this PEM `file`, read at every dial (repeats)")
	f.StringArrayVar(&o.CAPins, "ca-pin", nil, "trust the CA with this `sha256:HEX` key, CA_PIN in the mesh-env ConfigMap (repeats)")
	f.StringVar(&o.ServerName, "server-name", "", "the `name` in the gateway's certificate (default meshcon-gateway with --ca-file or --ca-pin, else the dialled host)")
	f.StringVar(&o.IngressCAFile, "ingress-ca-file", "", "PEM `file` of CAs for the outer TLS of wss:// (default the system's roots)")
	f.BoolVar(&o.NoResume, "no-resume", false, "reset a connection when its tunnel is cut, and open no extra tunnels under load")
	f.BoolVar(&o.NoBBR, "no-bbr", false, "leave the tunnels' congestion control to the system, and do not ask for BBR")
	f.StringVar(&o.Workload, "workload", "", "the RemoteWorkload to connect as, `NAMESPACE/NAME`")
	f.StringVar(&o.Instance, "instance", "", "this agent's `name` in status and logs (default its RemoteInstance's, or the host name)")
	f.StringVar(&o.tokenFile, "token-file", "", "read the token from this `file`, afresh at each use")
	f.StringVar(&o.tokenCommand, "token-command", "", "get the token from this shell `command`, run at each use")
	f.StringVar(&o.tokenPlatform, "token-source", "", "get the token from a platform, `google|github` (default google on Cloud Run)")
	f.StringVar(&o.StateDir, "state-dir", "", "the `folder` that keeps an enrolled machine's key, gateway and workload, in place of a token")
	f.StringVar(&o.joinFile, "join-file", "", "enrol with the invitation in this `file`, from meshcon invite; once that is used, the flag does nothing")
	f.StringVar(&o.audience, "audience", agent.DefaultAudience, "the `audience` to ask tokens for; --token-command finds it in $MESHCON_AUDIENCE")
	f.DurationVar(&o.connectTimeout, "connect-timeout", 15*time.Second, "how long dial and a COMMAND wait for a tunnel")
	cli.Alternatives(f, "token-file", "token-command", "token-source", "state-dir")
	cli.Alternatives(f, "ca-file", "ca-pin")
	cli.ItemsStartWith(f, "gateway-header", `[\w-]+:`)
}

// addServingFlags adds the flags that dial does not take.
func (o *options) addServingFlags(f *pflag.FlagSet) {
	f.StringArrayVar(&o.ports, "port", nil, "serve a declared port from an address, `NAME=[HOST:]PORT[/udp]` (repeats)")
	f.StringVar(&o.Probe, "probe", "", "the app is ready while this `check` passes: an http://, grpc:// or tcp:// URL, exec:COMMAND, or none (default that each served TCP port takes connections)")
	f.StringVar(&o.dialFrom, "dial-from", "", "connect to the app from this `address`, such as 127.0.0.6, so that it does not take callers for local programs")
	f.StringArrayVar(&o.ProxyProtocol, "proxy-protocol", nil, "tell the app who calls the served TCP port with this `name`, in a PROXY v2 header (repeats)")
	f.StringArrayVar(&o.forwards, "forward", nil, "lead a local port to a Service, `[ADDR:]PORT:SERVICE[.NAMESPACE]:PORT[/udp]`; on loopback unless ADDR is given (repeats)")
	f.StringVar(&o.ProxyAddr, "proxy", "", "serve an HTTP, CONNECT and SOCKS5 proxy on `[ADDR:]PORT`")
	o.capture.add(f)
	f.StringVar(&o.HealthAddr, "health-addr", "", "serve /healthz, /readyz and /metrics on `[ADDR:]PORT`")
	f.DurationVar(&o.DrainTimeout, "drain-timeout", agent.DefaultDrainTimeout, "how long open connections may take to finish at shutdown")
}

func (o *options) newAgent(cmd *cobra.Command) (*agent.Agent, error) {
	o.applyPlatform()
	cfg, err := o.config()
	if err == nil {
		err = cfg.Validate()
	}
	if err != nil {
		return nil, cli.Usagef("%w", err)
	}
	cfg.Logger = cli.Logger(cmd)
	cli.StopWithin(cmd, o.DrainTimeout+stopMargin)
	if cfg.StateDir != "" {
		if err := o.enrol(cmd.Context(), cfg); err != nil {
			return nil, err
		}
	}
	return agent.New(cfg)
}

// enrol waits for the gateway as long as the first tunnel would.
func (o *options) enrol(ctx context.Context, cfg agent.Config) error {
	if o.wrapping || !o.serving {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.connectTimeout)
		defer cancel()
	}
	return agent.Enrol(ctx, cfg, o.joinFile)
}

func (o *options) config() (cfg agent.Config, err error) {
	cfg = o.Config
	cfg.Version = cli.Version()
	cfg.ProxyAddr, cfg.HealthAddr = onLoopback(cfg.ProxyAddr), onLoopback(cfg.HealthAddr)
	switch {
	case o.connectTimeout <= 0:
		return cfg, errors.New("--connect-timeout must be above zero")
	case o.joinFile != "" && o.StateDir == "":
		return cfg, errors.New("--join-file needs --state-dir: name the folder that is to keep this machine's key")
	case cfg.DrainTimeout < 0:
		return cfg, errors.New("--drain-timeout is negative: use 0 for no drain")
	case cfg.DrainTimeout == 0:
		cfg.DrainTimeout = -1 // in a Config, zero means the default
	}
	if cfg.Ports, cfg.UDPPorts, err = parseByProtocol("--port", o.ports, parsePort); err != nil {
		return cfg, err
	}
	if o.dialFrom != "" {
		if cfg.DialFrom, err = netip.ParseAddr(strings.Trim(o.dialFrom, "[] \t\r\n")); err != nil {
			return cfg, fmt.Errorf("--dial-from %q is not an IP address: write one with no port, such as 127.0.0.6", o.dialFrom)
		}
	}
	if cfg.Forwards, cfg.UDPForwards, err = parseByProtocol("--forward", o.forwards, parseForward); err != nil {
		return cfg, err
	}
	if cfg.Capture, err = o.capture.parse(o.wrapping); err != nil {
		return cfg, err
	}
	if cfg.Token == nil {
		cfg.Token, err = o.tokenSource()
	}
	return cfg, err
}

func (o *options) tokenSource() (agent.TokenSource, error) {
	switch {
	case o.tokenFile != "" && o.tokenCommand != "":
		return nil, errors.New("--token-file and --token-command are both set: keep one")
	case o.tokenPlatform != "" && o.tokenFile+o.tokenCommand != "":
		return nil, errors.New("--token-source is set beside --token-file or --token-command: keep one")
	case o.tokenPlatform == "google":
		return agent.TokenGoogle(o.audience), nil
	case o.tokenPlatform == "github":
		return agent.TokenGitHub(o.audience), nil
	case o.tokenPlatform != "":
		return nil, fmt.Errorf("--token-source %q is not a platform: write google or github", o.tokenPlatform)
	case o.tokenFile != "":
		return agent.TokenFile(o.tokenFile), nil
	case o.tokenCommand != "":
		return agent.TokenCommand(o.tokenCommand, o.audience), nil
	}
	return nil, nil // Validate asks for one, after what comes before it
}

// whileConnected runs a for as long as work lasts, which starts once calls can go
// out. The end of ctx only ends the wait: after that, when to stop is up to work.
func (o *options) whileConnected(ctx context.Context, a *agent.Agent, work func() error) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = a.Run(running) // it can fail only at the start, and WaitConnected reports that
	}()
	defer func() { stop(); <-done }()

	wait, cancel := context.WithTimeout(ctx, o.connectTimeout)
	defer cancel()
	switch err := a.WaitConnected(wait); {
	case ctx.Err() != nil:
		return errors.New("interrupted before the agent was connected")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("gave up after %v: %w", o.connectTimeout, err)
	case err != nil:
		return err
	}
	return work()
}
