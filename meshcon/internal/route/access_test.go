package route

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

type rules = []v1alpha1.EgressRule

func callerWith(egress rules) *discovery.Workload {
	return fixture.Edited(fixture.Workload("shop/hello"), func(w *discovery.Workload) { w.Spec.Egress = egress })
}

func takingCallsFrom(name, callers string) *discovery.Service {
	return fixture.Edited(fixture.Service(name), func(s *discovery.Service) { s.Consent.RemoteCallers = callers })
}

func TestACallNeedsARuleAndAcrossNamespacesConsent(t *testing.T) {
	db := tunnel.ServicePort{Namespace: "shop", Service: "db", Port: 5432}
	api := tunnel.ServicePort{Namespace: "pay", Service: "api", Port: 443}
	toPay := rules{{Namespace: "pay", Service: "*"}}
	for name, c := range map[string]struct {
		egress  rules
		target  tunnel.ServicePort
		service *discovery.Service
		reason  refusal.Reason
		advice  string
	}{
		"no rule":                            {nil, db, fixture.Service("shop/db"), refusal.Forbidden, "shop/hello may not call shop/db: add it to spec.egress"},
		"a rule for it":                      {rules{{Service: "db"}}, db, fixture.Service("shop/db"), "", ""},
		"a rule for another Service":         {rules{{Service: "cache"}}, db, fixture.Service("shop/db"), refusal.Forbidden, "spec.egress"},
		"a rule for another port":            {rules{{Service: "db", Ports: []int32{80}}}, db, fixture.Service("shop/db"), refusal.Forbidden, "on port 5432"},
		"a later rule with the port":         {rules{{Service: "db", Ports: []int32{80}}, {Service: "*", Ports: []int32{5432}}}, db, fixture.Service("shop/db"), "", ""},
		"a discovery.Wildcard stays at home": {rules{{Service: "*"}}, api, takingCallsFrom("pay/api", "*"), refusal.Forbidden, "spec.egress"},
		"no consent":                         {toPay, api, fixture.Service("pay/api"), refusal.Forbidden, `add "shop" to its annotation meshcon.io/remote-callers`},
		"consent to a similar name":          {toPay, api, takingCallsFrom("pay/api", "shop-2,sho"), refusal.Forbidden, "remote-callers"},
		"consent in a loose list":            {toPay, api, takingCallsFrom("pay/api", " ci ,\n Shop,"), "", ""},
		"consent to all":                     {toPay, api, takingCallsFrom("pay/api", "*"), "", ""},
		"no Service to give consent":         {toPay, api, nil, refusal.NoService, "no Service pay/api"},
		"consent cannot replace rule":        {nil, api, takingCallsFrom("pay/api", "shop"), refusal.Forbidden, "spec.egress"},
	} {
		t.Run(name, func(t *testing.T) {
			wantRefusal(t, MayCall(callerWith(c.egress), c.target, c.service), c.reason, c.advice)
		})
	}
}

func TestEgressRulesOnlyAddUp(t *testing.T) {
	rule := rapid.Custom(func(t *rapid.T) v1alpha1.EgressRule {
		return v1alpha1.EgressRule{
			Namespace: rapid.SampledFrom([]string{"", "shop", "pay"}).Draw(t, "namespace"),
			Service:   rapid.SampledFrom([]string{"*", "db", "api"}).Draw(t, "service"),
			Ports:     rapid.SliceOfN(rapid.Int32Range(1, 3), 0, 2).Draw(t, "ports"),
		}
	})
	fixture.CheckSeeded(t, func(t *rapid.T) {
		egress := rapid.SliceOfN(rule, 0, 4).Draw(t, "egress")
		target := tunnel.ServicePort{Namespace: rapid.SampledFrom([]string{"shop", "pay"}).Draw(t, "to"), Service: "db", Port: fixture.AnyPortNumber.Draw(t, "port")}
		open := takingCallsFrom(target.Namespace+"/db", "*")

		refused := MayCall(callerWith(egress), target, open)
		byOne := slices.ContainsFunc(egress, func(r v1alpha1.EgressRule) bool { return MayCall(callerWith(rules{r}), target, open) == nil })
		if (refused == nil) != byOne {
			t.Fatalf("together the rules give %v, but one alone allows it: %v", refused, byOne)
		}
		if blind := MayCall(callerWith(egress), target, nil); refused != nil && (blind == nil || *blind != *refused) {
			t.Fatalf("with no rule, the refusal tells whether the Service exists: %v, or %v", refused, blind)
		}
	})
}

func TestATargetNamesATCPPortOfItsService(t *testing.T) {
	db := func() *discovery.Service {
		return fixture.Service("shop/db", fixture.UDPPort("dns", 53), fixture.TCPPort("sql", 5432))
	}
	for name, c := range map[string]struct {
		host    string
		port    uint16
		service *discovery.Service
		reason  refusal.Reason
		advice  string
	}{
		"its port":              {"", 5432, db(), "", ""},
		"another port":          {"", 80, db(), refusal.NoPort, "(it has dns 53/UDP, sql 5432)"},
		"a UDP port":            {"", 53, db(), refusal.NoPort, "no TCP port 53"},
		"no Service":            {"", 5432, nil, refusal.NoService, "shop/db"},
		"an ExternalName":       {"", 5432, fixture.Edited(db(), func(s *discovery.Service) { s.ExternalName = "db.example" }), refusal.Forbidden, "ExternalName"},
		"a host of a ClusterIP": {"db-0", 5432, db(), "", ""},
		"a host of a headless":  {"db-0", 5432, fixture.Edited(db(), func(s *discovery.Service) { s.Headless = true }), "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			d, refused := Listed(tunnel.ServicePort{Host: c.host, Service: "db", Namespace: "shop", Port: c.port}, c.service)
			wantRefusal(t, refused, c.reason, c.advice)
			if refused == nil && d.Port.Name != "sql" {
				t.Errorf("got port %q, want sql", d.Port.Name)
			}
		})
	}
}

func TestAllowFromJudgesTheOrigin(t *testing.T) {
	for name, c := range map[string]struct {
		allowFrom []string
		from      Origin
		advice    string
	}{
		"left out":             {nil, Origin{}, ""},
		"a discovery.Wildcard": {[]string{"web", "*"}, Origin{}, ""},
		"empty":                {[]string{}, Origin{Namespace: "shop"}, "add it to spec.allowFrom"},
		"listed":               {[]string{"web"}, Origin{Namespace: "web"}, ""},
		"its own, unlisted":    {[]string{"web"}, Origin{Namespace: "shop"}, "namespace shop"},
		"an unknown address":   {[]string{"web"}, Origin{}, "no known Pod's"},
		"judged by a peer":     {[]string{"web"}, Origin{Forwarded: true}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			m, w := discovery.New(), fixture.Workload("shop/hello", fixture.Declared("http", 80))
			w.Spec.AllowFrom = c.allowFrom
			m.SetWorkload(w.Key, w)
			var reason refusal.Reason
			if c.advice != "" {
				reason = refusal.Forbidden
			}
			wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "http"}, c.from), reason, c.advice)
		})
	}
}

func TestEvenAPeerCannotReachWhatIsGone(t *testing.T) {
	m, w, peer := discovery.New(), fixture.Workload("shop/hello", fixture.Declared("http", 80)), Origin{Forwarded: true}
	wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "http"}, peer), refusal.NoService, "no longer exists")
	m.SetWorkload(w.Key, w)
	wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "grpc"}, peer), refusal.NoPort, `"grpc"`)
	m.SetService(w.Key, fixture.Service("shop/hello", fixture.TCPPort("http", 80)))
	wantRefusal(t, MayReach(m, w.Key, tunnel.Port{Name: "http"}, peer), refusal.Forbidden, v1alpha1.AnnotationAccept)
}

// wantRefusal checks a verdict. An empty reason means that there must be no refusal.
func wantRefusal(t *testing.T, got *refusal.Error, reason refusal.Reason, advice string) {
	t.Helper()
	switch {
	case got == nil && reason == "":
	case got == nil:
		t.Errorf("allowed, want %s", reason)
	case got.Reason != reason || !strings.Contains(got.Message, advice):
		t.Errorf("got %s (%s), want %q with %q", got.Reason, got.Message, reason, advice)
	}
}
