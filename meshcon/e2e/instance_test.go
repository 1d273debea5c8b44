package e2e

import (
	"fmt"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

func TestEachMachineHasAServiceOfItsOwn(t *testing.T) {
	w := newWorld(t)
	other := w.gateway.StartReplica()
	spec := func(lines ...string) {
		w.Workload(w.shop, "db", append(lines, httpPort, "principals: [{enrolled: true}, {serviceAccount: db}]")...)
	}
	spec("instanceServices: true")
	start := func(name string, args ...string) *lab.Machine {
		vm := w.Remote()
		m := vm.NewMachine(w.gateway.Invite(w.shop, "db", name, "--gateway", w.replica.Addr()), append(args, "--port", "http="+vm.App(name).Addr)...)
		m.Start()
		return m
	}
	web := w.Pod(w.shop, "web")
	only := func(from *lab.Host, addr, app string) {
		t.Helper()
		from.WaitApp(addr, app)
		for range 8 {
			got, err := from.Call(addr)
			w.Must(err)
			w.Must(lab.Is(got, app))
		}
	}
	serviceGoes := func(name string) {
		t.Helper()
		w.Eventually("Service "+name+" to go", func() error {
			_, err := w.Client.CoreV1().Services(w.shop).Get(t.Context(), name, metav1.GetOptions{})
			return lab.Is(apierrors.IsNotFound(err), true)
		})
	}

	// The probe decides about the shared Service alone. Only the key selects a machine's.
	start("db-0")
	start("db-1", "--probe", "exec:false", "--instance", "db-0")
	w.Eventually("doctor to see a standby as no fault", func() error {
		out, _ := w.Command("meshcon", "doctor", "--gateway-namespace", w.gateway.Namespace, w.shop+"/db").Run()
		return holds(out, "db-1 is reached only by its own name")
	})
	pretender := w.Remote()
	w.gateway.StartAgent(pretender, w.shop, "db", "--instance", "db-1", "--probe", "exec:false", "--port", "http="+pretender.App("pretender").Addr).WaitLog("connected")
	for service, app := range map[string]string{"db": "db-0", "db-0": "db-0", "db-1": "db-1"} {
		only(web.Host, w.ServiceAddr(w.shop, service, 80), app)
	}
	w.wantText(w.Command("meshcon", "lookup", "-n", w.shop, "--gateway-namespace", w.gateway.Namespace, "db-1").Output(), "RemoteInstance", "a machine of")

	// A workload calls it through a replica that has no tunnel to it, with the consent that its workload gives.
	w.Workload(w.pay, "job", fmt.Sprintf("egress: [{namespace: %s, service: db-1}]", w.shop))
	ci, forward := w.Remote(), w.Loopback()
	job := w.gateway.StartAgent(ci, w.pay, "job", "--gateway", other.Addr(), "--forward", forward+":db-1."+w.shop+":80").WaitReady()
	if _, err := ci.Call(forward); err == nil {
		t.Error("a machine's Service takes another namespace's workload without consent")
	}
	job.WaitLog("remote-callers")
	w.kubectl(w.shop, "annotate", "remoteworkload", "db", v1alpha1.AnnotationRemoteCallers+"="+w.pay)
	only(ci, forward, "db-1")

	spec("instanceServices: true", "allowFrom: ["+w.pay+"]")
	w.Eventually("allowFrom to hold for the machine's Service", func() error {
		_, err := web.Call(w.ServiceAddr(w.shop, "db-1", 80))
		return lab.Is(err != nil, true)
	})
	w.replica.WaitLog(w.shop+"/db does not take calls from namespace", `"workload":"`+w.shop+`/db"`)
	spec("instanceServices: true")

	// An existing Service is left alone, even one that would accept it, and status says so.
	w.Backend(w.shop, "db-2", lab.Annotation(v1alpha1.AnnotationAccept, "db, db-2, db-2.instance"))
	start("db-2").WaitLog("connected")
	w.Eventually("status to name the conflict", func() error {
		return holds(w.WaitCondition(w.shop, "db", v1alpha1.ConditionAccepted, true).Message, "RemoteInstance "+w.shop+"/db-2 gets no Service")
	})
	only(web.Host, w.ServiceAddr(w.shop, "db-2", 80), "db-2")
	w.Must(lab.Is(len(w.Slices(w.shop, "db-2")), 0))

	// So it does when a machine's slice is refused.
	w.Apply(w.shop, `{apiVersion: v1, kind: ResourceQuota, metadata: {name: slices}, spec: {hard: {count/endpointslices.discovery.k8s.io: "0"}}}`)
	w.kubectl(w.shop, "patch", "resourcequota", "slices", "--subresource", "status", "--type", "merge", "--patch",
		`{"status": {"hard": {"count/endpointslices.discovery.k8s.io": "0"}, "used": {"count/endpointslices.discovery.k8s.io": "0"}}}`)
	start("db-3")
	w.Eventually("status to name the quota", func() error {
		return holds(w.WaitCondition(w.shop, "db", v1alpha1.ConditionReady, true).Message, "for Service db-3", "quota")
	})

	w.DeleteMachine(w.shop, "db-1")
	serviceGoes("db-1")
	spec()
	serviceGoes("db-0")
	w.Eventually("status to forget the conflict", func() error {
		return lab.Is(strings.Contains(w.WaitCondition(w.shop, "db", v1alpha1.ConditionAccepted, true).Message, "db-2"), false)
	})
	w.WaitEndpoints(w.shop, "db-0", 0)
}
