package lab

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// A User is a person with a kubeconfig, and at first no right of their own. The API server knows them as a ServiceAccount.
type User struct {
	Name       string // as RBAC has it
	Kubeconfig string

	lab *Lab
}

// User makes a user.
func (l *Lab) User() *User {
	l.t.Helper()
	namespace := l.Namespace("people")
	return &User{Name: "system:serviceaccount:" + namespace + ":default", Kubeconfig: l.KubeconfigFor(APIServer, l.Token(namespace, "default")), lab: l}
}

// Developer makes a user who may run `meshcon connect` in a namespace, for the gateway that is installed in home.
func (l *Lab) Developer(namespace, home string) *User {
	l.t.Helper()
	u := l.User()
	u.Bind(namespace, "ClusterRole", "edit")
	u.Bind(namespace, "ClusterRole", "meshcon:"+home+":edit")
	return u
}

// Bind gives the user a Role or a ClusterRole, in one namespace, and returns the RoleBinding's name.
func (u *User) Bind(namespace, kind, role string) string {
	u.lab.t.Helper()
	name := rand.Text()
	u.lab.Apply(namespace, fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %q},
		roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %s, name: %q}, subjects: [{kind: User, name: %q}]}`, name, kind, role, u.Name))
	return name
}

// APIProxy serves the API with the user's credentials on the node's loopback, as `kubectl proxy` does,
// and returns a kubeconfig for that. wrap gets the proxy, and returns the handler to serve.
func (l *Lab) APIProxy(u *User, wrap func(*httputil.ReverseProxy) http.Handler) (kubeconfig string) {
	l.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", u.Kubeconfig)
	l.Must(err)
	config.NextProtos = []string{"http/1.1"} // for upgrades
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: APIServer})
	proxy.Transport, err = rest.TransportFor(config)
	l.Must(err)

	listener := l.Node().Listen(l.Loopback())
	server := &http.Server{Handler: wrap(proxy), ReadHeaderTimeout: Patience}
	go func() { _ = server.Serve(listener) }() // ends with the test
	l.t.Cleanup(func() { server.Close() })
	return l.File("kubeconfig", fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: proxy,
contexts: [{name: proxy, context: {cluster: proxy}}], clusters: [{name: proxy, cluster: {server: "http://%s"}}]}`, listener.Addr()))
}
