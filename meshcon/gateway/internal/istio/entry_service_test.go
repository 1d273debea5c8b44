package istio

import (
	"net/netip"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
)

func TestOnlyOurOwnEntryServiceIsRepaired(t *testing.T) {
	want := plan.EntryService{Workload: fixture.Member("shop/hello"), Namespace: "shop", Selects: true}
	made := want.New([]netip.Addr{netip.MustParseAddr("10.0.0.1")})
	by := func(manager string) []metav1.ManagedFieldsEntry {
		return []metav1.ManagedFieldsEntry{{Manager: manager}}
	}
	another := []metav1.OwnerReference{plan.OwnerReference(fixture.Member("shop/other"))}
	for name, c := range map[string]struct {
		meta metav1.ObjectMeta
		ours bool
	}{
		"with our labels":    {metav1.ObjectMeta{Labels: made.Labels}, true},
		"with its owner":     {metav1.ObjectMeta{OwnerReferences: made.OwnerReferences}, true},
		"written by us":      {metav1.ObjectMeta{ManagedFields: by(kube.FieldManager)}, true},
		"a user's":           {metav1.ObjectMeta{ManagedFields: by("kubectl")}, false},
		"another workload's": {metav1.ObjectMeta{ManagedFields: by(kube.FieldManager), OwnerReferences: another}, false},
	} {
		before := &corev1.Service{ObjectMeta: c.meta, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "theirs"}}}
		before.Namespace, before.Name = made.Namespace, made.Name
		client := fake.NewSimpleClientset(before.DeepCopy())
		i := &Istio{cfg: Config{Client: &kube.Client{Interface: client}}}
		err := i.ensureEntryService(t.Context(), want, nil)
		after, errGet := client.CoreV1().Services(made.Namespace).Get(t.Context(), made.Name, metav1.GetOptions{})
		switch {
		case errGet != nil:
			t.Fatal(errGet)
		case c.ours && (err != nil || !want.InShape(discovery.TrimService(after))):
			t.Errorf("%s: it was not repaired (%v)", name, err)
		case !c.ours && (!refused(err) || !reflect.DeepEqual(before, after)):
			t.Errorf("%s: got %v, and the Service is %v", name, err, after)
		}
	}
}
