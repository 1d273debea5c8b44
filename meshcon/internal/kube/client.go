// Package kube connects to the Kubernetes API: clients, informers that catch up
// quickly after an outage, and the work queue that every reconciler runs on.
package kube

import (
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// RequestTimeout bounds a request outside a [Queue]. With etcd down, the
// API server would otherwise hold a write for over half a minute.
const RequestTimeout = 10 * time.Second

// Client reaches the built-in resources and meshcon's own.
type Client struct {
	kubernetes.Interface
	custom rest.Interface
	params runtime.ParameterCodec
}

// NewClient returns a client with its own limit of qps requests a second, so
// that one kind of work cannot starve another.
func NewClient(base *rest.Config, qps int) (*Client, error) {
	cfg := rest.CopyConfig(base)
	cfg.RateLimiter = newLimiter(qps)
	cfg.UserAgent = "meshcon"
	builtin, err := kubernetes.NewForConfig(cfg) // typed clients ask for protobuf
	if err != nil {
		return nil, fmt.Errorf("making a Kubernetes client: %w", err)
	}

	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	cfg.RateLimiter = newLimiter(qps) // custom resources have an allowance of their own
	cfg.APIPath, cfg.GroupVersion = "/apis", &v1alpha1.SchemeGroupVersion
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	custom, err := rest.RESTClientFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("making a client for %s: %w", cfg.GroupVersion, err)
	}
	return &Client{Interface: builtin, custom: custom, params: runtime.NewParameterCodec(scheme)}, nil
}

// RemoteWorkloads returns the client for one namespace, or for all if it is empty.
func (c *Client) RemoteWorkloads(namespace string) *gentype.ClientWithList[*v1alpha1.RemoteWorkload, *v1alpha1.RemoteWorkloadList] {
	return gentype.NewClientWithList("remoteworkloads", c.custom, c.params, namespace,
		func() *v1alpha1.RemoteWorkload { return &v1alpha1.RemoteWorkload{} },
		func() *v1alpha1.RemoteWorkloadList { return &v1alpha1.RemoteWorkloadList{} })
}

// RemoteInstances returns the client for one namespace, or for all if it is empty.
func (c *Client) RemoteInstances(namespace string) *gentype.ClientWithList[*v1alpha1.RemoteInstance, *v1alpha1.RemoteInstanceList] {
	return gentype.NewClientWithList("remoteinstances", c.custom, c.params, namespace,
		func() *v1alpha1.RemoteInstance { return &v1alpha1.RemoteInstance{} },
		func() *v1alpha1.RemoteInstanceList { return &v1alpha1.RemoteInstanceList{} })
}

// PodServices returns the client for one namespace, or for all if it is empty.
func (c *Client) PodServices(namespace string) *gentype.ClientWithList[*v1alpha1.PodService, *v1alpha1.PodServiceList] {
	return gentype.NewClientWithList("podservices", c.custom, c.params, namespace,
		func() *v1alpha1.PodService { return &v1alpha1.PodService{} },
		func() *v1alpha1.PodServiceList { return &v1alpha1.PodServiceList{} })
}
