package e2e

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestAStoredWorkloadOpensWhole(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	manifest, err := os.ReadFile("testdata/v1alpha1.yaml")
	l.Must(err)
	var want v1alpha1.RemoteWorkload
	l.Must(yaml.UnmarshalStrict(manifest, &want))

	shop := l.Namespace("shop")
	l.Apply(shop, string(manifest))
	if diff := cmp.Diff(want.Spec, l.GetWorkload(shop, want.Name).Spec); diff != "" {
		t.Errorf("the spec came back changed (-want +got):\n%s", diff)
	}
}

// A backup that leaves out status, as most do, must still admit the machine.
func TestAStoredMachineOpensWhole(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	manifest, err := os.ReadFile("testdata/v1alpha1-remoteinstance.yaml")
	l.Must(err)
	var want v1alpha1.RemoteInstance
	l.Must(yaml.UnmarshalStrict(manifest, &want))

	shop := l.Namespace("shop")
	l.Apply(shop, string(manifest))
	if diff := cmp.Diff(want.Spec, l.GetMachine(shop, want.Name).Spec); diff != "" {
		t.Errorf("the spec came back changed (-want +got):\n%s", diff)
	}
}
