package discovery

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestOnlyTheWorkloadsNamespaceAndTheGatewaysHoldItsEntryService(t *testing.T) {
	hello := Key{Namespace: "shop", Name: "hello"}
	claim := func(namespace string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: namespace, Name: EntryServiceName(hello), Labels: map[string]string{
			discoveryv1.LabelManagedBy: v1alpha1.ManagedBy, v1alpha1.LabelWorkload: "hello", v1alpha1.LabelWorkloadNamespace: "shop",
		}}
	}
	for namespace, believed := range map[string]bool{"home": true, "shop": true, "other": false} {
		svc := checkEntryClaims("home", TrimService)(&corev1.Service{ObjectMeta: claim(namespace)})
		slice := checkEntryClaims("home", TrimSlice)(&discoveryv1.EndpointSlice{ObjectMeta: claim(namespace)})
		if (svc.EntryFor == hello) != believed || (slice.Workload == hello) != believed || slice.ForEntry != believed {
			t.Errorf("in %s, the Service is for %v and the slice for %v", namespace, svc.EntryFor, slice.Workload)
		}
	}

	copied := &corev1.Service{ObjectMeta: claim("shop")}
	if copied.Name = "mine"; TrimService(copied).IsEntry() {
		t.Error("a user's copy of an entry Service is taken for ours")
	}
}
