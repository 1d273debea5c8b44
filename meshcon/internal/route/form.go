package route

import (
	"fmt"
	"strings"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/refusal"
	"github.com/meshcon/meshcon/pkg/sni"
)

// WrongForm explains an empty route for a caller of the shared ports, where the
// destination has backends that are called in another form. Otherwise it returns nil.
func WrongForm(m *discovery.Mirror, rules MeshRules, r Route, clusterDomain string) *refusal.Error {
	if !r.Empty() || r.Waypoint != nil {
		return nil
	}
	d, host := r.Destination, plan.ServiceHost(r.Service.Key, clusterDomain)
	var forms []string
	if sidecars, _ := ForSidecar(m, rules, d.Service, d.Port, ""); !sidecars.Empty() {
		forms = append(forms, "Istio's mTLS with the server name "+sni.IstioName{Port: d.Port.Port, Host: host}.String())
	}
	if ambient, _ := ForAmbient(m, d); !ambient.Empty() {
		forms = append(forms, "double HBONE with the authority "+plan.HostPort(host, d.Port.Port))
	}
	if len(forms) == 0 && !Plain(m, d).Empty() {
		forms = append(forms, fmt.Sprintf("the app's own TLS with the server name %s.%s", d.Service.Name, d.Service.Namespace))
	}
	if len(forms) == 0 {
		return nil
	}
	return refusal.New(refusal.NoEndpoint, "no backend of Service %s is called in this form: use %s", d.Service.Key, strings.Join(forms, ", or "))
}
