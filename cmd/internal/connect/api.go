package connect

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/meshcon/agent"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// requestTimeout bounds a dial of the API server, and a request that nothing else bounds.
const requestTimeout = 10 * time.Second

// api is the user's access to the API server. No capture applies to its connections.
type api struct {
	kubernetes.Interface
	http   *http.Client
	custom rest.Interface
	params runtime.ParameterCodec
}

func newAPI(base *rest.Config) (*api, error) {
	cfg := rest.CopyConfig(base)
	cfg.UserAgent = "meshcon-connect"
	cfg.QPS = -1                          // the agent's backoff paces the requests
	cfg.NextProtos = []string{"http/1.1"} // HTTP/2 has no Upgrade, which a port-forward needs
	cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return agent.DialDirect(ctx, network, address)
	}
	client, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, fmt.Errorf("using the kubeconfig: %w: check --kubeconfig and --context", err)
	}
	builtin, err := kubernetes.NewForConfigAndClient(cfg, client)
	if err != nil {
		return nil, fmt.Errorf("making a Kubernetes client: %w", err)
	}

	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	cfg.APIPath, cfg.GroupVersion = "/apis", &v1alpha1.SchemeGroupVersion
	cfg.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	custom, err := rest.RESTClientForConfigAndClient(cfg, client)
	if err != nil {
		return nil, fmt.Errorf("making a client for %s: %w", cfg.GroupVersion, err)
	}
	return &api{Interface: builtin, http: client, custom: custom, params: runtime.NewParameterCodec(scheme)}, nil
}

func (a *api) workloads(namespace string) *gentype.Client[*v1alpha1.RemoteWorkload] {
	return gentype.NewClient("remoteworkloads", a.custom, a.params, namespace,
		func() *v1alpha1.RemoteWorkload { return &v1alpha1.RemoteWorkload{} })
}

// hangUp closes the idle connections, after each piece of work. One that was kept would be dead once
// the laptop has slept, and one from before `--capture host` began would not be exempt from it.
func (a *api) hangUp() { utilnet.CloseIdleConnectionsFor(a.http.Transport) }
