package install

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

type finding struct{ Subject, Check, Verdict, Detail, Fix string }

// doctor runs the command, and holds every report to the rules that all must obey.
func doctor(t *testing.T, l *lab.Lab, args ...string) []finding {
	t.Helper()
	p := l.Command("meshcon", append([]string{"doctor", "-o", "json"}, args...)...)
	out, status := p.Run()
	var report struct {
		Healthy  bool
		Findings []finding
	}
	if err := json.Unmarshal([]byte(out), &report); err != nil {
		t.Fatalf("%v in %q, with %s", err, out, p.Log())
	}
	if failed := len(with(report.Findings, "failed")) > 0; failed == report.Healthy || failed != (status == 1) || status > 1 {
		t.Fatalf("exit status %d does not fit the report:\n%s", status, out)
	}
	for _, f := range append(with(report.Findings, "failed"), with(report.Findings, "warning")...) {
		if f.Fix == "" {
			t.Fatalf("no fix for %+v", f)
		}
	}
	return report.Findings
}

func with(findings []finding, verdict string) []finding {
	return slices.DeleteFunc(slices.Clone(findings), func(f finding) bool { return f.Verdict != verdict })
}

// waitFinding waits until the first finding of a verdict comes from a check, and holds the parts.
func waitFinding(t *testing.T, l *lab.Lab, args []string, verdict, check string, parts ...string) {
	t.Helper()
	l.Eventually("doctor to name the cause", func() error {
		findings := doctor(t, l, args...)
		if first := with(findings, verdict); len(first) > 0 && first[0].Check == check && lacking(first[0].Detail+"\n"+first[0].Fix, parts...) == nil {
			return nil
		}
		time.Sleep(300 * time.Millisecond) // each try starts a process
		return fmt.Errorf("want %s first in %s, with %q; got %+v", verdict, check, parts, findings)
	})
}

// A scene is one workload on the shared gateway, and the machine that its agent would run on.
type scene struct {
	*lab.Lab
	gateway       *lab.Gateway
	vm            *lab.Host
	shop, pay     string
	name, appAddr string
}

func (s scene) workload(spec ...string) {
	s.ServiceAccount(s.shop, s.name)
	s.Workload(s.shop, s.name, spec...)
}

func (s scene) agent(args ...string) {
	s.gateway.StartAgent(s.vm, s.shop, s.name, args...)
}

func (s scene) serve(spec ...string) {
	s.workload(spec...)
	s.agent("--port", "http="+s.appAddr)
}

var brokenWorkloads = []struct {
	name, check string
	want        []string
	setUp       func(scene)
}{
	{"misspelt", "accepted", []string{"no such RemoteWorkload", "meshcon status"}, func(scene) {}},
	{"service-taken", "accepted", []string{"ServiceConflict", "meshcon.io/accept"}, func(s scene) {
		s.Service(s.shop, s.name)
		s.workload(httpPort)
	}},
	{"other-port", "accepted", []string{"PortMismatch", "http 80"}, func(s scene) {
		s.Service(s.shop, s.name, lab.Annotation("meshcon.io/accept", s.name))
		s.workload(`ports: [{name: grpc, port: 9000}]`)
	}},
	{"istio-off", "accepted", []string{"IstioDisabled", "istio.enabled"}, func(s scene) {
		s.workload(httpPort, `registration: WorkloadEntry`, `serviceAccountName: default`)
	}},
	{"no-principal", "principals", []string{"spec.principals is empty"}, func(s scene) { s.workload(httpPort, `principals: []`) }},
	{"no-account", "principals", []string{"create serviceaccount ghost"}, func(s scene) {
		s.workload(httpPort, `principals: [{serviceAccount: ghost}]`)
	}},
	{"unlisted-issuer", "principals", []string{"https://issuer.example.com", "oidc.issuers"}, func(s scene) {
		s.workload(httpPort, `principals: [{oidc: {issuer: "https://issuer.example.com", claims: {sub: ci}}}]`)
	}},
	{"no-agent", "agent", []string{"no agent is connected", "meshcon-agent --workload", "audience " + audience}, func(s scene) { s.workload(httpPort) }},
	{"wrong-account", "refusals", []string{"wrong-account", "spec.principals"}, func(s scene) {
		s.serve(httpPort, `principals: [{serviceAccount: default}]`)
	}},
	{"app-down", "probe", []string{"connection refused", "--port"}, func(s scene) {
		s.workload(httpPort)
		s.agent("--port", "http="+s.Loopback())
	}},
	{"port-not-served", "service", []string{"--port admin="}, func(s scene) {
		s.serve(`ports: [{name: http, port: 80}, {name: admin, port: 81}]`)
	}},
	{"port-not-on-service", "service", []string{"no port for the declared port admin"}, func(s scene) {
		s.Service(s.shop, s.name, lab.Annotation("meshcon.io/accept", s.name))
		s.serve(`ports: [{name: http, port: 80}, {name: admin, port: 81}]`)
	}},
	{"no-caller", "callers", []string{"spec.allowFrom is empty"}, func(s scene) { s.serve(httpPort, `allowFrom: []`) }},
	{"misspelt-caller", "callers", []string{"wbe", "no such namespace"}, func(s scene) { s.serve(httpPort, `allowFrom: [wbe]`) }},
	{"no-consent", "egress", []string{"meshcon.io/remote-callers"}, func(s scene) {
		s.Service(s.pay, "api")
		s.serve(httpPort, `egress: [{namespace: `+s.pay+`, service: api}]`)
	}},
	{"no-such-port", "egress", []string{"no TCP port 5432"}, func(s scene) {
		s.Service(s.shop, "db")
		s.serve(httpPort, `egress: [{service: db, ports: [5432]}]`)
	}},
}

const audience = "this-cluster"

func TestDoctorNamesWhatIsWrongWithAWorkload(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop, pay := l.Namespace("shop"), l.Namespace("pay")
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{shop, pay}, Values: []string{"audience=" + audience}})
	gateway.StartReplica()
	about := func(namespace, name string) []string {
		return []string{"--gateway-namespace", gateway.Namespace, namespace + "/" + name}
	}
	newScene := func(t *testing.T, name string) scene {
		l := lab.New(t)
		return scene{Lab: l, gateway: gateway.For(l), vm: l.Node(), shop: shop, pay: pay, name: name, appAddr: l.Node().App(name).Addr}
	}

	for _, c := range brokenWorkloads {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t, c.name)
			c.setUp(s)
			waitFinding(t, s.Lab, about(shop, c.name), "failed", c.check, c.want...)
		})
	}

	t.Run("unwatched-namespace", func(t *testing.T) {
		l := lab.New(t)
		other := l.Namespace("other")
		l.Workload(other, "hello", httpPort)
		waitFinding(t, l, about(other, "hello"), "failed", "accepted", other, "watchNamespaces")
	})

	t.Run("token-ending", func(t *testing.T) {
		s := newScene(t, "token-ending")
		s.workload()
		file := s.File("token", s.AgedToken(shop, s.name, audience, 23*time.Hour, time.Hour))
		agent := s.gateway.StartAgent(s.vm, shop, s.name, "--instance", "vm", "--token-file", file)
		agent.WaitLog("the token expires soon")
		s.Eventually("doctor to warn", func() error {
			return lacking(fmt.Sprint(with(doctor(t, s.Lab, about(shop, s.name)...), "warning")), "the token of instance vm expires in 5", "meshcon invite")
		})
		wantText(t, run(s.Lab, "meshcon", "status", shop+"/"+s.name), "Z), not renewed")
		metrics := agent.Metrics()
		left := time.Until(time.Unix(int64(metrics.Sum("meshcon_agent_credential_expiry_timestamp_seconds")), 0))
		if left > time.Hour || left < 50*time.Minute || metrics.Sum("meshcon_agent_credential_ending") != 1 {
			t.Errorf("by the metrics it has %v left, or is not ending", left)
		}
	})

	t.Run("sound", func(t *testing.T) {
		s := newScene(t, "sound")
		s.Backend(shop, "stock")
		s.serve(httpPort, `allowFrom: [`+pay+`]`, `egress: [{service: stock}]`)
		s.WaitCondition(shop, "sound", "Ready", true)
		s.Eventually("every check to pass", func() error {
			var passed []string
			for _, f := range with(doctor(t, s.Lab, about(shop, "sound")...), "ok") {
				passed = append(passed, f.Check)
			}
			return lab.Is(strings.Join(passed, " "),
				"crd pods rights replicas ca audience accepted principals agent token refusals probe service endpoint callers egress")
		})

		text := run(s.Lab, "meshcon", append([]string{"doctor"}, about(shop, "sound")...)...)
		t.Log("\n" + text)
		wantText(t, text, "Workload "+shop+"/sound\n", "sound."+shop+":80 leads to port http", "fix: ", " 0 failed")
		wantText(t, run(s.Lab, "meshcon", "doctor", "--gateway-namespace", gateway.Namespace, "-n", shop), "meshcon doctor "+shop+"/no-agent")

		// Someone with rights in the workload's namespace alone gets the same answer.
		s.Apply(shop, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: developer},
			roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: default}]}`)
		asDeveloper := append(about(shop, "sound"), "--kubeconfig", s.KubeconfigFor(lab.APIServer, s.Token(shop, "default")))
		s.Eventually("a developer's report", func() error {
			findings := doctor(t, s.Lab, asDeveloper...)
			if len(with(findings, "failed")) > 0 || !slices.ContainsFunc(with(findings, "ok"), func(f finding) bool { return f.Check == "endpoint" }) {
				return fmt.Errorf("%+v", findings)
			}
			return lab.Is(with(findings, "skipped")[0].Detail, "you may not read RemoteWorkloads in "+gateway.Namespace)
		})
	})
}
