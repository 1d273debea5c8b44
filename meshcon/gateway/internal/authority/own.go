package authority

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/meshenv"
	"github.com/meshcon/meshcon/meshcon/internal/kube"
	"github.com/meshcon/meshcon/meshcon/internal/plan"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// SecretName is the Secret, in the gateway's namespace, that keeps its CA.
const SecretName = "meshcon-ca"

// Own is the gateway's own CA. The first replica to start makes it.
type Own struct {
	secrets    coreclient.SecretInterface
	configMaps coreclient.ConfigMapInterface
	key        types.NamespacedName
	changed    func()
	log        *slog.Logger

	mu   sync.Mutex
	data map[string][]byte // of the last Secret that could be used
	ca   *ca
	leaf *tls.Certificate
}

// NewOwn returns a CA that must be loaded before use. It calls changed whenever it is replaced.
func NewOwn(client *kube.Client, namespace string, changed func(), log *slog.Logger) *Own {
	return &Own{
		secrets: client.CoreV1().Secrets(namespace), configMaps: client.CoreV1().ConfigMaps(namespace),
		key: types.NamespacedName{Namespace: namespace, Name: SecretName}, changed: changed, log: log,
	}
}

// Load reads the Secret. If there is none it stores the CA that it holds, since
// every agent trusts that, or else makes the first. It never overwrites a Secret.
func (o *Own) Load(ctx context.Context) error {
	secret, err := o.secrets.Get(ctx, SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if secret, err = o.create(ctx); apierrors.IsAlreadyExists(err) {
			secret, err = o.secrets.Get(ctx, SecretName, metav1.GetOptions{})
		}
	}
	if err != nil {
		return fmt.Errorf("getting the CA from Secret %s: %w", o.key, kube.Explain(err))
	}
	if err := o.use(secret.Data); err != nil {
		return kube.Permanent(fmt.Errorf("the CA in Secret %s cannot be used: %w", o.key, err))
	}
	return nil
}

func (o *Own) create(ctx context.Context) (*corev1.Secret, error) {
	o.mu.Lock()
	data := o.data
	o.mu.Unlock()
	if data != nil {
		o.log.Warn("the CA's Secret was deleted; restoring it", "secret", o.key.String())
	} else if fresh, err := o.makeFirst(ctx); err == nil {
		data = fresh
	} else {
		return nil, err
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: SecretName}, Type: corev1.SecretTypeTLS, Data: data}
	metav1.SetMetaDataLabel(&secret.ObjectMeta, plan.LabelManagedBy, v1alpha1.ManagedBy)
	return o.secrets.Create(ctx, secret, metav1.CreateOptions{})
}

// makeFirst makes a CA, unless mesh-env shows that there has been one. Agents trust
// that one alone, and another replica may still hold it and restore the Secret.
func (o *Own) makeFirst(ctx context.Context) (map[string][]byte, error) {
	env, err := o.configMaps.Get(ctx, meshenv.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, fmt.Errorf("reading ConfigMap %s: %w", meshenv.Name, err)
	case env.Data["CA_PIN"] != "" || env.Data["CAROOT_MESHCON"] != "":
		return nil, fmt.Errorf("the Secret is gone, and a new CA would lock out the agents that trust the one in ConfigMap %s. "+
			"A replica that still holds it will restore the Secret, or you can from a backup. "+
			"To start afresh, run `kubectl -n %s delete configmap %[1]s`, and give every agent the new CA", meshenv.Name, o.key.Namespace)
	}
	return newCA()
}

func (o *Own) use(data map[string][]byte) error {
	o.mu.Lock()
	same := o.ca != nil && maps.EqualFunc(data, o.data, bytes.Equal)
	o.mu.Unlock()
	if same {
		return nil
	}
	ca, err := parseCA(data)
	if err != nil {
		return err
	}
	leaf, err := ca.issue()
	if err != nil {
		return err
	}
	o.mu.Lock()
	o.data, o.ca, o.leaf = data, ca, leaf
	o.mu.Unlock()
	o.log.Info("using the CA", "secret", o.key.String(), "pin", o.Pin())
	o.changed()
	return nil
}

// Run follows the Secret until ctx ends. One that cannot be used leaves the old CA in use.
func (o *Own) Run(ctx context.Context) {
	queue := kube.NewQueue("ca")
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		kube.FollowOne(ctx, o.log, o.secrets, &corev1.Secret{}, o.key, func(*corev1.Secret) { queue.Add(o.key) })
	})
	queue.Run(ctx, o.log, 1, func(ctx context.Context, _ types.NamespacedName) error {
		err := o.Load(ctx)
		if kube.IsPermanent(err) {
			o.log.Error("keeping the old CA", "error", err)
			return nil
		}
		return err
	})
}

// Certificate returns the serving certificate. It is renewed here, at its use,
// once two thirds of its life are over.
func (o *Own) Certificate() *tls.Certificate {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Until(o.leaf.Leaf.NotAfter) < leafLife/3 {
		if leaf, err := o.ca.issue(); err == nil {
			o.leaf = leaf
		} else {
			o.log.Error("keeping the old certificate", "error", err)
		}
	}
	return o.leaf
}

// Roots returns, as PEM, what agents should trust.
func (o *Own) Roots() string {
	var text []byte
	for _, root := range o.current().roots {
		text = append(text, encodeCertificate(root.Raw)...)
	}
	return string(text)
}

// Pin returns the pin of the CA that signs.
func (o *Own) Pin() string { return tunnel.Pin(o.current().signer.Leaf) }

// Pins returns [Own.Roots] as enrolled machines keep them.
func (o *Own) Pins() (pins []tunnel.Root) {
	for _, root := range o.current().roots {
		pins = append(pins, tunnel.Root{Pin: tunnel.Pin(root), Name: tunnel.ServerName})
	}
	return pins
}

// NotAfter returns when the CA that signs ends.
func (o *Own) NotAfter() time.Time { return o.current().signer.Leaf.NotAfter }

func (o *Own) current() *ca {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.ca
}
