package agentcmd

import (
	"cmp"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/meshcon/meshcon/meshcon/agent"
)

// defaultServePort is where cloud-run-mesh listens.
const defaultServePort = "15009"

func (o *options) addIngressFlags(f *pflag.FlagSet) {
	f.StringArrayVar(&o.Ingress.Callers, "allow-caller", nil, "be a Cloud Run service's ingress container, and let the Google service account with this `email` open connections (repeats)")
	f.StringVar(&o.Ingress.Addr, "serve-addr", "", "where the ingress container listens, `[ADDR:]PORT` (default all addresses, and Cloud Run's $PORT or else "+defaultServePort+")")
	f.StringArrayVar(&o.Ingress.URLs, "serve-url", nil, "take only callers' tokens that are for this `URL` (repeats; default each request's Host)")
	f.StringVar(&o.Ingress.GoogleIssuer, "google-issuer", "https://accounts.google.com", "the `URL` of the issuer of those callers' tokens")
	f.StringVar(&o.Ingress.CAFile, "oidc-ca-file", "", "PEM `file` of CAs to trust for that issuer, beside the system's")
}

// cloudRunName is the name of the service, job or worker pool, or empty off Cloud Run.
func cloudRunName() string {
	return cmp.Or(os.Getenv("K_SERVICE"), os.Getenv("CLOUD_RUN_JOB"), os.Getenv("CLOUD_RUN_WORKER_POOL"))
}

// applyPlatform fills in what the flags left open, from Cloud Run's variables and cloud-run-mesh's.
func (o *options) applyPlatform() {
	name, namespace := cloudRunName(), os.Getenv("WORKLOAD_NAMESPACE")
	onCloudRun := name != ""
	if namespace != "" {
		o.Workload = cmp.Or(o.Workload, namespace+"/"+cmp.Or(os.Getenv("WORKLOAD_NAME"), name))
	}
	if o.serving && len(o.ports) == 0 && (onCloudRun || namespace != "") {
		o.ports = portsIn(os.Environ())
	}
	if len(o.Ingress.Callers) > 0 && onCloudRun {
		o.Ingress.Addr = cmp.Or(o.Ingress.Addr, os.Getenv("PORT"))
	}
	if len(o.Ingress.Callers) > 0 {
		o.Ingress.Addr = cmp.Or(o.Ingress.Addr, defaultServePort)
	}
	o.Ingress.Addr = onAllAddresses(o.Ingress.Addr)
	if !onCloudRun {
		return
	}

	if o.tokenFile == "" && o.tokenCommand == "" && o.StateDir == "" {
		o.tokenPlatform = cmp.Or(o.tokenPlatform, "google")
	}
	o.Sidecar = !o.wrapping
	o.HealthAddr = onAllAddresses(o.HealthAddr) // probes come from outside the container
	// Every instance has the host name localhost.
	if execution := os.Getenv("CLOUD_RUN_EXECUTION"); execution != "" {
		name = execution + "-" + cmp.Or(os.Getenv("CLOUD_RUN_TASK_INDEX"), "0")
	}
	o.Instance = cmp.Or(o.Instance, os.Getenv("K_REVISION"), name)
}

// portsIn returns NAME=PORT for each variable PORT_name. A name with capitals, as
// in PORT_RANGE, is some other program's.
func portsIn(env []string) (ports []string) {
	for _, pair := range env {
		port, ok := strings.CutPrefix(pair, "PORT_")
		if name, _, _ := strings.Cut(port, "="); ok && name == strings.ToLower(name) {
			ports = append(ports, port)
		}
	}
	slices.Sort(ports)
	return ports
}

func onAllAddresses(addr string) string {
	if addr == "" || strings.Contains(addr, ":") {
		return addr
	}
	return ":" + addr
}

// withAppPort tells a wrapped app where to listen, when the agent has taken Cloud Run's $PORT.
func (o *options) withAppPort(env []string) []string {
	ports, _, _ := parseByProtocol("--port", o.ports, parsePort) // validated
	if o.Ingress.Addr == "" || len(ports) == 0 {
		return env
	}
	web := ports[max(0, slices.IndexFunc(ports, func(p agent.Port) bool { return p.Name == "http" }))]
	_, port, _ := net.SplitHostPort(web.Addr)
	return append(env, "PORT="+port) // the last one counts
}
