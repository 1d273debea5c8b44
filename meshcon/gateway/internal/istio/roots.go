package istio

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/mtls"
)

// rootsKey holds the roots in their ConfigMap, which istiod keeps in every namespace.
const rootsKey = "root-cert.pem"

// followRoots keeps the trust current until ctx ends. The last good roots
// outlast a ConfigMap that is deleted or damaged.
func (i *Istio) followRoots(ctx context.Context) {
	key := discovery.Key{Namespace: i.cfg.Home, Name: i.cfg.RootsConfigMap}
	kube.FollowOne(ctx, i.cfg.Log, i.cfg.Client.CoreV1().ConfigMaps(key.Namespace), &corev1.ConfigMap{}, key, func(cm *corev1.ConfigMap) {
		if cm != nil && cm.Data[rootsKey] != i.Roots() {
			i.setRoots(cm.Data[rootsKey])
		}
	})
}

func (i *Istio) setRoots(pem string) {
	trust, err := mtls.NewTrust(i.cfg.TrustDomain, pem)
	if err != nil {
		i.cfg.Log.Error("ignoring ConfigMap "+i.cfg.RootsConfigMap, "error", err)
		return
	}
	if i.trust.Swap(trust) != nil {
		i.cfg.Log.Info("the mesh's roots have changed")
	}
	i.settled.Notify()
	i.cfg.RootsChanged()
	i.identities.reviewAll()
	i.changed(discovery.Key{})
}

// Roots returns the mesh's roots as PEM, or nothing until they are known.
func (i *Istio) Roots() string {
	if trust := i.trust.Load(); trust != nil {
		return trust.PEM()
	}
	return ""
}

func (i *Istio) awaitTrust(ctx context.Context) (*mtls.Trust, error) {
	ctx, cancel := context.WithTimeout(ctx, rootsWait)
	defer cancel()
	if !i.settled.Await(ctx, func() bool { return i.trust.Load() != nil }) {
		return nil, fmt.Errorf("the mesh's roots are not in ConfigMap %s/%s: check that istiod runs, that its discovery selectors cover that namespace, and --istio-roots-configmap",
			i.cfg.Home, i.cfg.RootsConfigMap)
	}
	return i.trust.Load(), nil
}
