package discovery

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// LabelEntry is what an entry Service selects its WorkloadEntry by. Users put
// meshcon.io/workload on Pods and entries of their own, so that one would not do.
const LabelEntry = "meshcon.io/entry"

// EntryServiceName names a workload's entry Service: the Service whose ClusterIP is the
// address in its WorkloadEntry. HBONE has no server name, so workloads cannot share one.
func EntryServiceName(workload Key) string {
	sum := sha256.Sum256([]byte(workload.String()))
	readable := strings.ReplaceAll(workload.Namespace+"-"+workload.Name, ".", "-")
	return fmt.Sprintf("relay-%.40s-%x", readable, sum[:8])
}

// trimEntryFor returns the workload that the labels of an entry Service or slice name, or zero.
func trimEntryFor(in metav1.Object) Key {
	l := in.GetLabels()
	if ns := l[v1alpha1.LabelWorkloadNamespace]; ns != "" {
		return Key{Namespace: ns, Name: l[v1alpha1.LabelWorkload]}
	}
	return Key{}
}

// trimEntryServiceFor returns the workload whose entry Service this is, or zero. One that has
// lost its labels is known by its owner. The name must fit, since a user's copy has those too.
func trimEntryServiceFor(in metav1.Object) Key {
	for _, workload := range []Key{trimEntryFor(in), {Namespace: in.GetNamespace(), Name: OwnerOf(in).Name}} {
		if workload.Name != "" && in.GetName() == EntryServiceName(workload) {
			return workload
		}
	}
	return Key{}
}

// checkEntryClaims makes trim believe an object's claim to serve a workload's entry only in that
// workload's namespace, or in the gateway's. Elsewhere, anyone could make it for another's workload.
func checkEntryClaims[Full metav1.Object, Slim any](home string, trim func(Full) Slim) func(Full) Slim {
	return func(in Full) Slim {
		if ns := in.GetNamespace(); ns != home && ns != trimEntryFor(in).Namespace {
			delete(in.GetLabels(), v1alpha1.LabelWorkloadNamespace)
		}
		return trim(in)
	}
}

// EntryServicesOf returns a workload's entry Services. There are two while its entry moves between namespaces.
func (m *Mirror) EntryServicesOf(workload Key) []*Service {
	return find(m, m.servicesByEntry, workload)
}

// EntryServices returns every entry Service.
func (m *Mirror) EntryServices() []*Service {
	return slices.DeleteFunc(m.Services(), func(s *Service) bool { return !s.IsEntry() })
}

// IsEntry reports whether it is a workload's entry Service.
func (s *Service) IsEntry() bool { return s.EntryFor.Name != "" }

func (s *Service) entryFor() []Key { return keyIn(s.EntryFor.Namespace, s.EntryFor.Name) }
