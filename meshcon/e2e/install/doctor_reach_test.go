package install

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// waitCheck waits until a check has a finding of a verdict that holds the parts, whatever comes before it.
func waitCheck(t *testing.T, l *lab.Lab, args []string, verdict, check string, parts ...string) {
	t.Helper()
	l.Eventually(fmt.Sprintf("%s in %s, with %q", verdict, check, parts), func() error {
		findings := doctor(t, l, args...)
		if slices.ContainsFunc(with(findings, verdict), func(f finding) bool { return f.Check == check && lacking(f.Detail+"\n"+f.Fix, parts...) == nil }) {
			return nil
		}
		return fmt.Errorf("got %+v", findings)
	})
}

func TestDoctorWarnsOfAnEgressRuleThatLeadsNowhere(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop, pay, bare := l.Namespace("shop"), l.Namespace("pay"), l.Namespace("bare")
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{shop, pay, bare}})
	gateway.StartReplica()
	args := []string{"--gateway-namespace", gateway.Namespace, shop + "/job"}
	expect := func(rule, verdict, detail string) {
		t.Helper()
		l.Workload(shop, "job", "egress: ["+rule+"]")
		waitCheck(t, l, args, verdict, "egress", detail)
	}
	all := func(namespace string) string { return `{namespace: ` + namespace + `, service: "*"}` }

	l.Service(shop, "db")
	expect(`{service: db}`, "warning", "Service "+shop+"/db has no ready endpoint for port 80")
	expect(all(shop), "warning", "has a ready endpoint")
	expect(all("misspelt"), "warning", "no such namespace")
	expect(`{namespace: misspelt, service: db}`, "warning", "no such namespace")
	expect(all(bare), "warning", "there is no Service in "+bare)
	l.Backend(pay, "vault")
	expect(all(pay), "warning", "no Service in "+pay+" takes calls from "+shop)

	l.Backend(pay, "api", lab.Annotation("meshcon.io/remote-callers", shop))
	expect(`{namespace: `+pay+`, service: "*", ports: [5432]}`, "warning", "has a port that the rule allows")
	l.Pod(shop, "db")
	expect(all(pay)+`, {service: db}`, "ok", "has an endpoint")
	waitCheck(t, l, append(args, developer(l, shop)...), "skipped", "egress", "you may not read Services in "+pay)

	l.Backend(shop, "near", func(s *corev1.Service) { s.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyLocal) })
	expect(`{service: near}`, "warning", "not honoured: spec.internalTrafficPolicy")
	expect(all(shop), "warning", "not honoured: spec.internalTrafficPolicy")
}

func TestDoctorWarnsOfWhatAJoinedServiceAsksInVain(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	shop := l.Namespace("shop")
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{shop}})
	gateway.StartReplica()
	l.Service(shop, "hello", lab.Annotation("meshcon.io/accept", "hello"), func(s *corev1.Service) { s.Spec.PublishNotReadyAddresses = true })
	l.Workload(shop, "hello", httpPort)
	waitCheck(t, l, []string{"--gateway-namespace", gateway.Namespace, shop + "/hello"}, "warning", "service", "not honoured: spec.publishNotReadyAddresses")
}

func TestPlainDoctorNamesWorkloadsThatAreDownElsewhere(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	// The report names only the first few, and other tests have workloads too.
	first := l.Namespace("a")
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{first}})
	gateway.StartReplica()
	l.Workload(first, "hello", httpPort)
	args := []string{"--gateway-namespace", gateway.Namespace}
	waitCheck(t, l, args, "warning", "ready", first+"/hello", "meshcon doctor -A")
	waitCheck(t, l, append(args, developer(l, first)...), "skipped", "ready", "-A")

	for _, f := range doctor(t, l, append(args, "-n", "default")...) {
		if f.Check == "ready" && f.Verdict != "ok" {
			t.Errorf("asked for one namespace, it says %+v", f)
		}
	}
}

func TestDoctorGivesTheCauseOfACrash(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{l.Namespace("shop")}})
	replica := gateway.NewReplica("--no-such-flag")
	status := replica.Start().Wait()

	// A kubelet gives the end of the log as the message.
	pods := l.Client.CoreV1().Pods(gateway.Namespace)
	pod, err := pods.Get(t.Context(), replica.Name, metav1.GetOptions{})
	l.Must(err)
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "gateway", State: corev1.ContainerState{
		Terminated: &corev1.ContainerStateTerminated{ExitCode: int32(status), Reason: "Error", Message: replica.Log()},
	}}}
	_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	l.Must(err)
	waitFinding(t, l, []string{"--gateway-namespace", gateway.Namespace}, "warning", "pods", "exit code 2", "--no-such-flag")
}

// A CRD stands in for OpenShift's API group. The access review is the real API server's.
func TestDoctorNamesTheRightThatOpenShiftAsksFor(t *testing.T) {
	l := lab.New(t)
	shop := l.Namespace("shop")
	gateway := l.Gateway(lab.GatewayOptions{Watch: []string{shop}})
	args := []string{"--gateway-namespace", gateway.Namespace}
	const crd = "securitycontextconstraints.security.openshift.io"
	l.Apply("", `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: `+crd+`},
		spec: {group: security.openshift.io, scope: Cluster, names: {plural: securitycontextconstraints, kind: SecurityContextConstraints},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	defer run(l, "kubectl", "delete", "crd", crd)
	waitCheck(t, l, args, "ok", "rights")

	roles := l.Client.RbacV1().Roles(shop)
	role, err := roles.Get(t.Context(), "meshcon:"+gateway.Namespace, metav1.GetOptions{})
	l.Must(err)
	role.Rules = slices.DeleteFunc(role.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "endpointslices/restricted") })
	_, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	l.Must(err)
	waitCheck(t, l, args, "failed", "rights", "create endpointslices/restricted in "+shop)
}
