package platforms

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// Every upgrade here has --reuse-values, with which the chart sees none of its newer defaults.

func TestAnUpgradeFromTheReleaseKeepsWhatItsValuesMeant(t *testing.T) {
	eachHelm(t, func(_ *testing.T, i *install) {
		i.applyRelease("ingress.enabled=true", "ingress.host=mesh.example.com")
		i.apply()
		i.wantScheme("meshcon-public", "")
		i.Must(lab.Is(i.kubectl("get", "deployment", "meshcon", "-o", "jsonpath={.spec.minReadySeconds}"), "10"))
		i.Must(lab.Is(i.kubectl("get", "deployment", "meshcon", "-o", "jsonpath={.spec.template.spec.terminationGracePeriodSeconds}"), "30"))
		i.Must(lab.Is(i.kubectl("get", "ingress", "meshcon", "-o", "jsonpath={.spec.tls[0].hosts[0]}"), "mesh.example.com"))
		i.Must(lab.Is(i.kubectl("get", "rolebinding", "mesh-env-reader", "-o", "jsonpath={.subjects[*].name}"), "system:authenticated"))

		i.apply(zone, "balancers.public.extraPorts={dns}")
		i.wantScheme("meshcon-public", "")
		i.wantScheme("meshcon-public-dns", "")
		i.wantDNS("meshcon-dns", "meshcon-public-dns")
		if ports := i.kubectl("get", "service", "meshcon", "-o", "jsonpath={.spec.ports[?(@.port==53)].protocol}"); ports != "" {
			i.Must(lab.Is(ports, "UDP TCP"))
		}
	})
}

func TestAnUpgradeLeavesDNSAtTheAddressThatItHas(t *testing.T) {
	eachHelm(t, func(_ *testing.T, i *install) {
		i.applyRelease(zone, "balancers.public.extraPorts={dns}", "balancers.internal.enabled=true", "balancers.internal.extraPorts={dns}")
		i.giveAddress("meshcon-internal", "192.0.2.53") // the cloud has refused the public one
		i.apply()
		i.wantPorts("meshcon-internal", "15441/TCP", "53/UDP", "53/TCP")
		i.wantPorts("meshcon-public", "15441/TCP")
		i.wantDNS("meshcon", "meshcon-internal", "meshcon-public-dns")
	})
}

func TestTheBaseAppliesOverTheReleases(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	apply := func(source string) string {
		l.Command("kubectl", "apply", "--filename", filepath.Join(source, "manifests", "base")).Output()
		return strings.TrimSpace(l.Command("kubectl", "-n", "meshcon-system", "get", "deployment", "meshcon", "-o", "jsonpath={.spec.template}").Output())
	}
	apply(l.Release.Source)
	upgraded := apply(l.Checkout)
	// Applying it again must start no rollout.
	l.Must(lab.Is(apply(l.Checkout), upgraded))
}
