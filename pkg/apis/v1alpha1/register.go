// Package v1alpha1 holds meshcon's custom resources, and the labels and
// annotations that it reads and writes on other objects.
//
// +kubebuilder:object:generate=true
// +groupName=meshcon.io
package v1alpha1

//go:generate go tool -modfile=../../../tools/gen/go.mod controller-gen object crd paths=. output:crd:dir=../../../manifests/crds

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SchemeGroupVersion is the API group and version of these resources.
var SchemeGroupVersion = schema.GroupVersion{Group: "meshcon.io", Version: "v1alpha1"}

// AddToScheme registers these resources.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(SchemeGroupVersion, &RemoteWorkload{}, &RemoteWorkloadList{}, &RemoteInstance{}, &RemoteInstanceList{}, &PodService{}, &PodServiceList{})
	metav1.AddToGroupVersion(s, SchemeGroupVersion)
	return nil
}
