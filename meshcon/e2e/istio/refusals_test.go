package istio

import (
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

func TestTheAgentRefusesWhomItShould(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", `ports: [{name: http, port: 80}, {name: unserved, port: 81}]`, `labels: {app: hello}`)
	var accepted atomic.Int32
	server := s.vm.Serve(func(conn net.Conn) {
		accepted.Add(1)
		app.Handler("v1")(conn)
	})
	agent := s.gateway.StartAgent(s.vm, s.shop, "hello", "--port", "http="+server.Addr, "--probe", "tcp://"+s.vm.App("probed").Addr)
	web, cart, ways := s.caller("web"), s.caller("cart"), s.ways("hello")
	s.waitReaches(web, "v1", ways)

	// refused holds that both ways are refused, and that the app sees no connection.
	refused := func(s *scene, c mesh.Caller) {
		s.t.Helper()
		before := accepted.Load()
		for _, e := range ways {
			s.Must(fails(c.Reaches("v1", e)))
		}
		s.Must(lab.Is(accepted.Load(), before))
	}
	// forbids holds that a change of policy closes a caller's open connections, and refuses its new ones.
	// It waits on the open ones: a new call that is admitted just before the change can reach the app after it.
	forbids := func(s *scene, c mesh.Caller, change func()) {
		s.t.Helper()
		s.waitReaches(c, "v1", ways)
		var open []net.Conn
		for _, e := range ways {
			open = append(open, s.open(c, e))
		}
		change()
		for _, conn := range open {
			s.waitClosed(conn)
		}
		refused(s, c)
	}
	answer := func(c mesh.Caller, e mesh.Endpoint) int {
		_, err := c.Call(e)
		status, _ := errors.AsType[mesh.StatusError](err)
		return int(status)
	}
	webID, later := mesh.ID(s.shop, "web"), time.Now().Add(time.Hour)
	as := func(id *mesh.Identity) mesh.Caller { return mesh.Caller{From: web.From, Identity: id} }

	s.run("bad certificates", func(s *scene) {
		s.waitReaches(as(s.Forge(webID, later)), "v1", ways) // so that the rest fail for what they change
		for logged, id := range map[string]*mesh.Identity{
			"is not in the trust domain":   s.Forge("spiffe://other.example/ns/"+s.shop+"/sa/web", later),
			"has expired":                  s.Forge(webID, time.Now().Add(-time.Minute)),
			"signed by unknown authority":  s.SelfSigned(webID),
			"identity of a ServiceAccount": s.Forge("spiffe://cluster.local/web", later),
		} {
			refused(s, as(id))
			agent.WaitLog(logged)
		}
	})
	s.run("a wrong identity", func(s *scene) {
		forbids(s, cart, func() {
			s.object(s.shop, authorization, "only-web", `{rules: [{from: [{source: {principals: [cluster.local/ns/`+s.shop+`/sa/web]}}]}]}`)
		})
		s.Must(lab.Is(answer(cart, ways["HBONE"]), http.StatusUnauthorized))
		s.waitReaches(web, "v1", ways)
	})
	s.run("a DENY, which leaves others' connections open", func(s *scene) {
		var allowed []net.Conn
		for _, e := range ways {
			allowed = append(allowed, s.open(web, e))
		}
		forbids(s, cart, func() {
			s.object(s.shop, authorization, "no-cart", `{action: DENY, selector: {matchLabels: {app: hello}}, rules: [{from: [{source: {principals: ["*/sa/cart"]}}]}]}`)
		})
		for _, conn := range allowed {
			s.Must(exchange(conn))
		}
		agent.WaitLog("AuthorizationPolicy " + s.shop + "/no-cart denies")
	})
	s.run("a DENY in the root namespace", func(s *scene) {
		forbids(s, web, func() {
			s.object(mesh.Namespace, authorization, s.shop, `{action: DENY, rules: [{from: [{source: {namespaces: [`+s.shop+`]}}], to: [{operation: {ports: ["80"]}}]}]}`)
		})
	})
	s.run("a DENY that needs L7", func(s *scene) {
		var remove func()
		forbids(s, web, func() {
			remove = s.object(s.shop, authorization, "no-admin", `{action: DENY, rules: [{to: [{operation: {paths: [/admin]}}]}]}`)
		})
		s.waitReason("hello", "Mesh", "PolicyNeedsL7", s.shop+"/no-admin (paths)", "waypoint")
		remove()
		s.waitReason("hello", "Mesh", "Member")
	})
	s.run("policies that decide nothing", func(s *scene) {
		s.Apply(s.shop, `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy,
			metadata: {name: rehearsal, annotations: {istio.io/dry-run: "true"}}, spec: {action: DENY, rules: [{}]}}`)
		s.object(s.shop, authorization, "elsewhere", `{action: DENY, selector: {matchLabels: {app: other}}, rules: [{}]}`)
		forbids(s, cart, func() {
			s.object(s.shop, authorization, "last", `{action: DENY, rules: [{from: [{source: {serviceAccounts: [cart]}}]}]}`)
		})
		s.waitReaches(web, "v1", ways) // the last has arrived, so the two before it have too
	})
	s.run("an authority that is not a served port", func(s *scene) {
		var strayed atomic.Int32
		other := s.vm.Serve(func(net.Conn) { strayed.Add(1) }).Addr
		_, otherPort, _ := net.SplitHostPort(other)
		service, _, _ := net.SplitHostPort(ways["HBONE"].Addr)
		for authority, want := range map[string]int{
			other:                                http.StatusBadRequest,
			server.Addr:                          http.StatusBadRequest,
			"127.0.0.1:80":                       http.StatusBadRequest,
			net.JoinHostPort(service, otherPort): http.StatusBadRequest,
			net.JoinHostPort(service, "81"):      http.StatusServiceUnavailable,
		} {
			e := ways["HBONE"]
			if e.Authority = authority; answer(web, e) != want {
				s.t.Errorf("%s was answered with %d, want %d", authority, answer(web, e), want)
			}
		}
		s.Must(lab.Is(strayed.Load(), 0))
	})
}

func TestStatusSaysWhyThereIsNoIdentity(t *testing.T) {
	t.Parallel()
	s := newScene(t, func(_ *scene, opts *lab.GatewayOptions) {
		opts.Values = []string{"istio.identities[0].serviceAccounts={ghost,taken}"}
	})
	s.Workload(s.shop, "hello", httpPort)
	agent := s.agent("hello", "v1")
	s.Lab.Workload(s.shop, "lost", httpPort, `registration: WorkloadEntry`, `serviceAccountName: ghost`)
	s.Service(s.shop, "taken")
	s.Workload(s.shop, "taken", httpPort)

	s.waitReason("lost", "Mesh", "NoToken", "there is no ServiceAccount "+s.shop+"/ghost")
	s.waitReason("taken", "Accepted", "ServiceConflict", "app=taken")
	s.waitReason("hello", "Mesh", "NoToken", "no right to a token of ServiceAccount "+s.shop+"/hello", "istio.identities")
	s.waitReason("hello", "Ready", "AppNotReady", "no Istio certificate", "no right")
	agent.WaitLog("no right to a token")
	s.Must(fails(agent.Ready()))
	_, err := s.entry("hello")
	s.Must(fails(err))

	// Someone else's entry of the same name is left alone.
	remove := s.object(s.shop, "networking/WorkloadEntry", "hello", `{address: 10.244.99.2}`)
	s.Apply(s.shop, `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: tokens},
		rules: [{apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}]}`)
	s.Apply(s.shop, `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tokens},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokens}, subjects: [{kind: ServiceAccount, name: meshcon, namespace: `+s.gateway.Namespace+`}]}`)
	s.waitReason("hello", "Accepted", "EntryRejected", "someone else's")
	theirs, err := s.entry("hello")
	s.Must(err)
	s.Must(lab.Is(theirs.Spec.GetAddress(), "10.244.99.2"))
	remove()
	s.WaitCondition(s.shop, "hello", "Ready", true)
	s.waitReason("hello", "Mesh", "Member")
	s.waitReaches(s.caller("web"), "v1", s.ways("hello"))
}

func TestStatusSaysWhatSidecarsWillGetWrong(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.run("two plain workloads on one Service", func(s *scene) {
		s.Service(s.shop, "pg", lab.Annotation("meshcon.io/accept", "a, b"))
		for _, name := range []string{"a", "b"} {
			s.Lab.Workload(s.shop, name, httpPort, "serviceName: pg")
			s.agent(name, name)
		}
		s.WaitEndpoints(s.shop, "pg", 2)
		s.waitReason("a", "Mesh", "SharedEndpoint", "RemoteWorkload b")
		s.waitReason("b", "Mesh", "SharedEndpoint", "RemoteWorkload a")
		sidecar := s.Sidecar(s.shop, "web")
		s.Eventually("istiod to give one endpoint for both", func() error {
			endpoints, err := sidecar.Endpoints(mesh.Cluster(s.shop, "pg", 80, ""))
			return errors.Join(err, lab.Is(len(endpoints), 1))
		})
		s.DeleteWorkload(s.shop, "b")
		s.Eventually("the Mesh condition to go", func() error { return lab.Is(len(s.GetWorkload(s.shop, "a").Status.Conditions), 2) })
	})
	s.run("an upgrade to HTTP/2", func(s *scene) {
		s.Workload(s.shop, "hello", httpPort)
		s.object(s.shop, destination, "h2", `{host: hello, trafficPolicy: {connectionPool: {http: {h2UpgradePolicy: UPGRADE}}}}`)
		s.waitReason("hello", "Mesh", "H2Upgrade", s.shop+"/h2", "DO_NOT_UPGRADE")
		s.Workload(s.shop, "hello", `ports: [{name: http2, port: 80}]`)
		s.waitReason("hello", "Mesh", "Member")
	})
}
