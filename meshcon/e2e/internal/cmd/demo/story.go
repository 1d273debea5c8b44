package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

const workload = `apiVersion: meshcon.io/v1alpha1
kind: RemoteWorkload
metadata: {name: hello, namespace: shop}
spec:
  principals: [{serviceAccount: hello}]  # who may connect as it
  ports: [{name: http, port: 80}]        # what pods may call
  egress: [{service: catalog}]           # what it may call
`

const (
	fromLaptop  = "Hello from the laptop\n"
	fromCatalog = "Hello from the catalog pod\n"
	proxyAddr   = "127.0.0.1:3128"
)

// A demo is the story's cast. Its methods are the steps, in order.
type demo struct {
	*lab.Lab
	web     *lab.Pod
	gateway *lab.Gateway
	replica *lab.Replica
	laptop  *lab.Host
	agent   *lab.Agent
	service string // the ClusterIP of hello
}

func (d *demo) furnishCluster() {
	d.Apply("", "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}")
	d.ServiceAccount("shop", "default")
	d.web = d.Pod("shop", "web")
	for name, text := range map[string]string{"catalog": fromCatalog, "billing": "Hello from the billing pod\n"} {
		pod := d.Pod("shop", name)
		serve(pod.Listen(pod.Addr(lab.PodPort)), text)
		d.Service("shop", name)
	}
	d.kubectl("get services")
}

func (d *demo) startGateway() {
	step("Install the gateway")
	say("It runs with the arguments and the RBAC of manifests/, and makes its own CA.")
	d.gateway = d.BaseGateway()
	d.replica = d.gateway.StartReplica()
	held("the gateway is ready, and takes tunnels at %s", d.replica.Addr())
}

func (d *demo) declareWorkload() {
	step("Declare a workload that lives outside the cluster")
	d.Apply("shop", workload)
	show("admin", "kubectl apply -f - <<EOF", workload+"EOF")
	d.WaitCondition("shop", "hello", v1alpha1.ConditionAccepted, true)
	d.service = d.WaitService("shop", "hello").Spec.ClusterIP
	d.kubectl("get remoteworkloads")
	d.Must(lab.Is(len(d.Slices("shop", "hello")), 0))
	held("meshcon made the Service hello at %s; it has no endpoint yet", d.service)
}

func (d *demo) startAgent() {
	step("Start an app and its agent on a laptop")
	say("The laptop is a second network namespace, behind a firewall that lets nothing in.",
		"Its agent has a ServiceAccount token and the gateway's CA: no root, no kubeconfig.")
	d.laptop = d.Remote()
	serve(d.laptop.Listen(":8080"), fromLaptop)
	direct := net.JoinHostPort(d.laptop.Outside.String(), "8080")
	if _, err := d.laptop.Get("http://" + direct); err != nil || d.web.Accepts(direct) == nil {
		d.Must(errors.Join(errors.New("the app must answer on the laptop, and not from the cluster"), err))
	}
	held("a pod cannot dial the app at %s", direct)

	args := []string{"--workload", "shop/hello", "--port", "http=8080", "--proxy", proxyAddr}
	show("laptop", "meshcon-agent "+strings.Join(args, " ")+" &", "")
	d.agent = d.gateway.StartAgent(d.laptop, "shop", "hello", append(args, "--instance", "laptop")...)
	endpoint := d.WaitEndpoints("shop", "hello", 1)[0]
	d.WaitCondition("shop", "hello", v1alpha1.ConditionReady, true)
	d.kubectl("get remoteworkloads")
	d.showSlices()
	held("the slice has appeared: the gateway's port %s now leads down the tunnel", endpoint)
}

func (d *demo) callOut() {
	step("A pod calls the laptop, as it would call any Service")
	d.Eventually("kube-proxy to learn of the slice", func() error { return d.web.Accepts(d.service + ":80") })
	body, err := d.web.Get("http://" + d.service)
	show("pod", "curl http://"+d.service, body)
	d.Must(errors.Join(err, lab.Is(body, fromLaptop)))
	held("the call went pod > ClusterIP > gateway > tunnel > agent > app")
}

func (d *demo) callBack() {
	step("The laptop calls a Service by name")
	body, err := d.fromLaptop("http://catalog.shop")
	d.Must(errors.Join(err, lab.Is(body, fromCatalog)))
	held("the call went agent > tunnel > gateway > pod")
}

func (d *demo) callUnchanged() {
	step("Any program does the same, with no proxy setting")
	args := strings.Fields("--capture command -- curl -sS http://catalog.shop")
	wrapper := d.gateway.NewAgent(d.laptop, "shop", "hello", args...)
	body, status := wrapper.Run()
	show("laptop", "meshcon-agent "+strings.Join(args, " "), body+wrapper.Log())
	if _, forbidden := wrapper.Logged("--capture command cannot work here"); forbidden {
		say("This machine does not allow that, so the demo goes on with the proxy.")
		return
	}
	d.Must(errors.Join(lab.Is(status, 0), lab.Is(body, fromCatalog)))
	held("curl ran in a network namespace of its own, where the agent answers for cluster names")
}

func (d *demo) refuseCall() {
	step("It can call nothing else")
	_, err := d.fromLaptop("http://billing.shop")
	d.Must(lab.Is(err != nil && strings.Contains(err.Error(), "shop/hello may not call shop/billing"), true))
	held("the gateway refused, and said why")
}

func (d *demo) stopAgent() {
	step("Stop the agent")
	say("It withdraws first, and then serves stragglers for a few seconds.")
	show("laptop", "kill %1", "")
	d.Must(lab.Is(d.agent.Stop(), 0))
	d.Eventually("the slice to go", func() error { return lab.Is(len(d.Slices("shop", "hello")), 0) })
	d.WaitCondition("shop", "hello", v1alpha1.ConditionReady, false)
	d.kubectl("get remoteworkloads")
	d.showSlices()
	held("the slice has gone")
}

func (d *demo) showSlices() { d.kubectl("get endpointslices -l meshcon.io/workload=hello") }

func (d *demo) kubectl(args string) {
	args = "-n shop " + args
	p := d.Command("kubectl", strings.Fields(args)...)
	show("admin", "kubectl "+args, p.Output()+p.Log())
}

// fromLaptop gets a URL through the agent's proxy. Any status but 200 is an error.
func (d *demo) fromLaptop(target string) (string, error) {
	client := d.laptop.HTTPClient()
	client.Transport.(*http.Transport).Proxy = http.ProxyURL(&url.URL{Host: proxyAddr})
	body, err := lab.Get(client, target)
	show("laptop", "curl --proxy "+proxyAddr+" "+target, body)
	return body, err
}

// serve is the sample app. It lasts until the demo closes its listener.
func serve(l net.Listener, text string) {
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }))
	}()
}
