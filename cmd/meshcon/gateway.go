package main

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/cmd/internal/cli"
	"github.com/meshcon/meshcon/meshcon/gateway"
)

// gatewayOptions is the gateway's settings, and the flags that become some of them only once they are read.
type gatewayOptions struct {
	gateway.Config
	kubeconfig   string
	podIPs, bind []string
}

func gatewayCommand() *cobra.Command {
	o := gatewayOptions{Config: gateway.DefaultConfig()}
	cmd := &cobra.Command{
		Use:   "gateway",
		Short: "Run one replica of the gateway",
		Long: `Admit the tunnels of workloads outside the cluster, publish them as Services, and
carry their calls. SIGTERM drains the replica.

Every flag --a-b can also be set as MESHCON_A_B, with commas between the items of a list.`,
		Example: `  # In a Pod that has POD_NAME, POD_NAMESPACE and POD_IP from the downward API
  meshcon gateway

  # On a machine that pods can reach, for two namespaces
  meshcon gateway --kubeconfig config --pod-name gw-1 --pod-ip 10.0.0.5 --watch-namespace shop,pay`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if err := o.complete(); err != nil {
				return cli.Usagef("%w", err)
			}
			if o.Kubernetes, err = o.cluster(); err != nil {
				return err
			}
			o.Logger = cli.Logger(cmd)
			cli.StopWithin(cmd, o.DrainTimeout+15*time.Second)
			quietClientGo(o.Logger)
			return gateway.Run(cmd.Context(), o.Config)
		},
	}
	cmd.Flags().SortFlags = false
	o.addFlags(cmd.Flags())
	o.addCloudFlags(cmd.Flags())
	o.addMirrorFlags(cmd.Flags())
	return cmd
}

func (o *gatewayOptions) addFlags(f *pflag.FlagSet) {
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default in-cluster, then $KUBECONFIG)")
	f.StringVar(&o.Namespace, "namespace", "", "namespace of the Leases, the CA's Secret and mesh-env (default $POD_NAMESPACE, then meshcon-system)")
	f.StringVar(&o.PodName, "pod-name", "", "this replica's `name`; no Pod need exist (default $POD_NAME)")
	f.StringSliceVar(&o.podIPs, "pod-ip", nil, "`address` at which pods reach this replica; repeat for the other family (default $POD_IP)")
	f.StringSliceVar(&o.WatchNamespaces, "watch-namespace", nil, "`namespace` to serve; repeats (default all)")
	f.StringVar(&o.ClusterDomain, "cluster-domain", o.ClusterDomain, "the cluster's DNS `domain`")
	f.DurationVar(&o.DrainTimeout, "drain-timeout", o.DrainTimeout, "how long open connections get after SIGTERM")
	f.BoolVar(&o.NoResume, "no-resume", false, "reset a connection when its tunnel is cut, and do not hold it for the agent's next")
	f.IntVar(&o.MaxBufferedMiB, "max-buffered-mib", o.MaxBufferedMiB, "`mebibytes` to hold for slow readers in all; past that, the one stalled longest is reset")
	f.BoolVar(&o.NoBBR, "no-bbr", false, "leave the tunnels' congestion control to the system, and do not ask for BBR")
	f.BoolVar(&o.AccessLog, "access-log", o.AccessLog, "log a line for each connection")

	f.StringSliceVar(&o.bind, "bind", nil, "`address` for every port but the admin one; repeats (default all)")
	f.Uint16Var(&o.TunnelPort, "tunnel-port", o.TunnelPort, "`port` that agents dial")
	f.Uint16Var(&o.WebSocketPort, "websocket-port", o.WebSocketPort, "plain HTTP `port` for agents behind an ingress that ends TLS; 0 is off")
	f.Uint16Var(&o.SNIPort, "sni-port", o.SNIPort, "`port` that routes TLS to exposed Services by server name; 0 is off")
	f.Uint16Var(&o.HBONEPort, "hbone-port", o.HBONEPort, "`port` that takes HBONE for exposed Services, with --istiod; 0 is off")
	f.StringVar(&o.WorkloadPorts, "workload-ports", o.WorkloadPorts, "`range` of the listeners that EndpointSlices point at")
	f.StringVar(&o.SliceOwner, "slice-owner", "", "ClusterRole, by `name`, whose deletion takes this gateway's EndpointSlices with it (default each slice's workload)")
	f.Uint16Var(&o.HealthPort, "health-port", o.HealthPort, "`port` for /healthz, /readyz and /metrics; 0 is off")
	f.StringVar(&o.AdminAddr, "admin-addr", o.AdminAddr, "`address` for the status page and pprof; empty is off")

	f.StringVar(&o.Audience, "audience", o.Audience, "what agents' tokens must carry as their audience")
	f.StringVar(&o.TLSCertFile, "tls-cert-file", "", "certificate `file` for the tunnel, reloaded when it changes (default the gateway's own CA)")
	f.StringVar(&o.TLSKeyFile, "tls-key-file", "", "key `file` of --tls-cert-file")

	addIstioFlags(f, &o.Istio)
}

// complete fills in what the Pod's environment gives, and checks the whole.
func (o *gatewayOptions) complete() error {
	o.Namespace = cmp.Or(o.Namespace, os.Getenv("POD_NAMESPACE"), gateway.DefaultConfig().Namespace)
	o.PodName = cmp.Or(o.PodName, os.Getenv("POD_NAME"))
	if len(o.podIPs) == 0 {
		o.podIPs = strings.Split(os.Getenv("POD_IP"), ",")
	}
	var errIPs, errBind error
	o.PodIPs, errIPs = parseAddrs("--pod-ip", o.podIPs)
	o.Bind, errBind = parseAddrs("--bind", o.bind)
	if err := cmp.Or(errIPs, errBind); err != nil {
		return err
	}
	return o.Validate()
}

func (o *gatewayOptions) cluster() (*rest.Config, error) {
	if o.kubeconfig == "" {
		if cfg, err := rest.InClusterConfig(); !errors.Is(err, rest.ErrNotInCluster) {
			if err != nil {
				return nil, kubeconfigError(err)
			}
			return cfg, nil
		}
	}
	cfg, err := (&kubectlFlags{kubeconfig: o.kubeconfig}).config().ClientConfig()
	if err != nil {
		return nil, kubeconfigError(err)
	}
	return cfg, nil
}

func parseAddrs(flag string, texts []string) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for _, text := range texts {
		if text = strings.Trim(text, " []"); text == "" {
			continue
		}
		addr, err := netip.ParseAddr(text)
		if err != nil {
			return nil, cli.Usagef("%s %q is not an IP address: give one such as 10.0.0.5, with no port", flag, text)
		}
		addrs = append(addrs, addr.Unmap())
	}
	return addrs, nil
}
