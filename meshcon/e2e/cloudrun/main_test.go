// Package cloudrun_test runs the gateway and the agent against the stand-ins of package google.
package cloudrun_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/google"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const (
	audience       = "meshcon-lab"
	gatewayAccount = "meshcon@lab.iam.gserviceaccount.com"
	helloAccount   = "hello@lab.iam.gserviceaccount.com"
	otherAccount   = "other@lab.iam.gserviceaccount.com"

	// asContainer makes this program the web app, for tests that start and stop one.
	asContainer = "as-container"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == asContainer {
		runContainer()
	}
	lab.Main(m, lab.Options{Tools: []string{"aws", "curl", "jq"}})
}

// A site is a gateway that serves one namespace, and has a Google identity.
type site struct {
	*lab.Lab
	t       *testing.T
	cloud   *google.Cloud
	shop    string
	gateway *lab.Gateway
	replica *lab.Replica
	pin     string
	// valuesFile, if set before start, holds values for the chart.
	valuesFile string
	// tokens is the gateway's metadata server, and web a pod that may call workloads.
	tokens *google.Metadata
	web    *lab.Pod
}

// newSite starts a replica with args added.
func newSite(t *testing.T, args ...string) *site {
	t.Helper()
	s := prepareSite(t)
	s.start(nil, args...)
	return s
}

func prepareSite(t *testing.T) *site {
	t.Helper()
	s := &site{Lab: lab.New(t), t: t, cloud: google.New(t)}
	s.shop = s.Namespace("shop")
	s.tokens = s.cloud.Metadata(gatewayAccount, time.Hour)
	s.web = s.Pod(s.shop, "web")
	return s
}

// start installs the chart with further values.
func (s *site) start(values []string, args ...string) {
	s.t.Helper()
	s.gateway = s.Gateway(lab.GatewayOptions{
		Watch:      []string{s.shop},
		Values:     append(values, "audience="+audience, fmt.Sprintf("cloudRun.allow={%s=%s}", s.shop, lab.NodeIP)),
		ValuesFile: s.valuesFile,
		Args:       append(append(s.cloud.Flags(), "--cloud-run-ca-file", s.cloud.CAFile), args...),
		Env:        []string{s.tokens.Env},
	})
	s.replica = s.gateway.StartReplica()
	s.pin = s.gateway.MeshEnv("CA_PIN")
}

// run runs a subtest on the same gateway, beside the others.
func (s *site) run(name string, test func(*testing.T, *site)) {
	s.t.Run(name, func(t *testing.T) {
		lab.Parallel(t)
		sub := *s
		sub.t, sub.Lab, sub.cloud = t, lab.New(t), s.cloud.For(t)
		sub.web = sub.Pod(s.shop, fmt.Sprint("web-", sub.Port()))
		test(t, &sub)
	})
}

// publish writes the RemoteWorkload of a service with one port, and returns its ClusterIP and port.
func (s *site) publish(name string, service *google.Service, protocol v1alpha1.CloudRunProtocol, port string, spec ...string) (addr string) {
	s.t.Helper()
	s.Workload(s.shop, name, append(spec,
		fmt.Sprintf("principals: [{google: %s}]", helloAccount),
		fmt.Sprintf("ports: [{name: %s, port: 80}]", port),
		fmt.Sprintf("allowFrom: [%s]", s.shop),
		fmt.Sprintf("cloudRun: {url: %q, protocol: %s}", service.URL, protocol))...)
	s.WaitCondition(s.shop, name, v1alpha1.ConditionReady, true)
	return s.ServiceAddr(s.shop, name, 80)
}

// firstConnection waits for kube-proxy. No earlier dial got as far as the gateway.
func (s *site) firstConnection(addr string) (conn *net.TCPConn) {
	s.t.Helper()
	s.Eventually("kube-proxy to route "+addr, func() error {
		ctx, cancel := context.WithTimeout(s.t.Context(), 300*time.Millisecond)
		defer cancel()
		c, err := s.web.DialContext(ctx, "tcp", addr)
		conn, _ = c.(*net.TCPConn)
		return err
	})
	s.Must(conn.SetDeadline(time.Now().Add(lab.Patience)))
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// waitAnswer waits until status has a class of answer whose message holds words.
func (s *site) waitAnswer(name string, class v1alpha1.CloudRunClass, words string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("status to say %s and %q", class, words), func() error {
		gateways := s.GetWorkload(s.shop, name).Status.Gateways
		if len(gateways) != 1 || gateways[0].CloudRun == nil {
			return fmt.Errorf("status.gateways is %+v", gateways)
		}
		if got := gateways[0].CloudRun; got.Class != class || !strings.Contains(got.Message, words) {
			return fmt.Errorf("the answer is %+v", got)
		}
		return nil
	})
}

func (s *site) waitNoRequest(service *google.Service) {
	s.t.Helper()
	s.Eventually("open requests to return to zero", func() error { return lab.Is(service.Open.Load(), 0) })
}

func (s *site) waitNoInstance(service *google.Service) {
	s.t.Helper()
	s.Eventually("the service to scale to zero", func() error { return lab.Is(service.Running(), false) })
}

// agent prepares an agent on host that has helloAccount's metadata server, and no other credential.
func (s *site) agent(host *lab.Host, workload string, tokenLife time.Duration, args ...string) *lab.Process {
	s.t.Helper()
	p := host.Command("meshcon-agent", args...)
	p.Env = []string{
		s.cloud.Metadata(helloAccount, tokenLife).Env,
		"MESHCON_GATEWAY=" + s.replica.Addr(), "MESHCON_CA_PIN=" + s.pin, "MESHCON_AUDIENCE=" + audience,
		"MESHCON_GOOGLE_ISSUER=" + s.cloud.Issuer.URL, "MESHCON_OIDC_CA_FILE=" + s.cloud.CAFile,
		"WORKLOAD_NAMESPACE=" + s.shop, "WORKLOAD_NAME=" + workload,
	}
	return p
}
