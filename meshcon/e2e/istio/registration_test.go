package istio

import (
	"maps"
	"net"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/mesh"
)

func TestProxiesReachTheWorkloadAsIstiodTellsThem(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", httpPort)
	sidecar, ztunnel := s.Sidecar(s.shop, "web"), s.Ztunnel(s.shop, "cart")
	cluster := mesh.Cluster(s.shop, "hello", 80, "")
	server := s.vm.App("v1")
	agent := s.gateway.StartAgent(s.vm, s.shop, "hello", "--drain-timeout", "2s", "--port", "http="+server.Addr)

	told := map[string]mesh.Endpoint{"sidecar": sidecar.WaitApp(cluster, "v1")["v1"], "HBONE": ztunnel.WaitApp(s.shop, "hello", 80, "v1")["v1"]}
	for how, want := range s.ways("hello") {
		got := told[how]
		if got.Addr != want.Addr || got.ServerName != want.ServerName || got.Authority != want.Authority || !slices.Equal(got.Identities, want.Identities) {
			t.Errorf("%s was told %+v, want %+v", how, got, want)
		}
		conn := s.open(sidecar.Caller, got)
		_, err := app.Exchange(conn, 8<<20, 8<<20)
		s.Must(err)
		conn.Close()
	}
	// A headless Service has an ambient pod dial the entry's own address.
	s.Must(lab.Is(ztunnel.WaitAppAt(told["sidecar"].Addr, "v1")["v1"].Addr, told["HBONE"].Addr))
	for _, alpn := range [][]string{{"istio-http/1.1", "istio", "http/1.1"}, {"istio-h2", "istio", "h2"}} {
		e := told["sidecar"]
		e.ALPN = alpn
		s.Must(sidecar.Reaches("v1", e))
	}
	s.WaitCondition(s.shop, "hello", "Ready", true)
	s.waitReason("hello", "Mesh", "Member", mesh.ID(s.shop, "hello"))
	s.Must(lab.Is(s.gateway.MeshEnv("CAROOT_ISTIOD"), s.Roots(s.gateway.Namespace)))

	second := s.agent("hello", "v1")
	s.Eventually("the weight to count both instances", func() error {
		endpoints, err := sidecar.Endpoints(cluster)
		if err != nil {
			return err
		}
		return lab.Is(len(endpoints) == 1 && endpoints[0].Weight == 2, true)
	})
	s.Must(lab.Is(second.Stop(), 0))

	gone := func() {
		t.Helper()
		sidecar.WaitApp(cluster)
		ztunnel.WaitApp(s.shop, "hello", 80)
	}
	server.Stop()
	gone()
	server.Start()
	sidecar.WaitApp(cluster, "v1")
	ztunnel.WaitApp(s.shop, "hello", 80, "v1")
	agent.Kill()
	gone()
}

func TestTheCanarySampleSplitsBetweenPodsAndTheWorkload(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.ApplyFiles(s.shop, filepath.Join(s.Checkout, "samples", "istio-canary", "*.yaml"))

	// The lab plays the sample's Deployment.
	deployment, err := s.Client.AppsV1().Deployments(s.shop).Get(ctx, "hello-v1", metav1.GetOptions{})
	s.Must(err)
	pod := s.Member(s.shop, "hello", func(p *corev1.Pod) { p.Labels = maps.Clone(deployment.Spec.Template.Labels) }, mesh.WithSidecar)
	envoy := s.Envoy(pod.Host, s.Identity(s.shop, "hello"))
	envoy.ServeSidecar(pod.Addr(8080), s.Node().App("v1").Addr, "istio")
	envoy.Start()
	s.agent("hello-v2", "v2")

	sidecar := s.Sidecar(s.shop, "web")
	v1, v2 := mesh.Cluster(s.shop, "hello", 80, "v1"), mesh.Cluster(s.shop, "hello", 80, "v2")
	s.Eventually("a 90/10 route", func() error {
		weights, err := sidecar.Weights(s.shop, "hello", 80)
		if err != nil {
			return err
		}
		return lab.Is(maps.Equal(weights, map[string]int{v1: 90, v2: 10}), true)
	})
	sidecar.WaitApp(v1, "v1")
	sidecar.WaitApp(v2, "v2")
	both := sidecar.WaitApp(mesh.Cluster(s.shop, "hello", 80, ""), "v1", "v2")
	s.Must(lab.Is(both["v1"].Addr, pod.Addr(8080)))
	s.waitReason("hello-v2", "Accepted", "Accepted", "joins Service")
	s.WaitCondition(s.shop, "hello-v2", "Mesh", true)
}

func TestServicesReachThePortsThatTheyMean(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", `ports: [{name: http, port: 80}, {name: admin, port: 9000}]`, `labels: {app: hello}`)
	s.agent("hello", "web", "--port", "admin="+s.vm.App("admin").Addr)
	sidecar, ztunnel := s.Sidecar(s.shop, "web"), s.Ztunnel(s.shop, "cart")
	service := func(name string, port corev1.ServicePort) {
		s.Service(s.shop, name, func(svc *corev1.Service) {
			svc.Spec.Selector, svc.Spec.Ports = map[string]string{"app": "hello"}, []corev1.ServicePort{port}
		})
	}
	cases := map[string]struct {
		port corev1.ServicePort
		app  string
	}{
		"by-name":       {corev1.ServicePort{Name: "http", Port: 81, TargetPort: intstr.FromInt32(8080)}, "web"},
		"by-number":     {corev1.ServicePort{Name: "web", Port: 80, TargetPort: intstr.FromInt32(8080)}, "web"},
		"by-target":     {corev1.ServicePort{Name: "ops", Port: 82, TargetPort: intstr.FromInt32(9000)}, "admin"},
		"named-target":  {corev1.ServicePort{Name: "tcp", Port: 9000, TargetPort: intstr.FromString("console")}, "admin"},
		"with-no-name":  {corev1.ServicePort{Port: 80, TargetPort: intstr.FromInt32(8080)}, "web"},
		"other-no-name": {corev1.ServicePort{Port: 9000, TargetPort: intstr.FromInt32(9090)}, "admin"},
	}
	for name, c := range cases {
		service(name, c.port)
	}
	for name, c := range cases {
		told := sidecar.WaitApp(mesh.Cluster(s.shop, name, int(c.port.Port), ""), c.app)
		ztunnel.WaitAppAt(told[c.app].Addr, c.app)
		ztunnel.WaitApp(s.shop, name, int(c.port.Port), c.app)
	}
	s.WaitCondition(s.shop, "hello", "Mesh", true)

	service("stray", corev1.ServicePort{Name: "metrics", Port: 7000})
	s.waitReason("hello", "Mesh", "PortMismatch", s.shop+"/stray", "7000")
}

func TestTheEntryAndItsServiceHealAndAreSwept(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", httpPort)
	agent := s.agent("hello", "v1")
	sidecar, cluster := s.Sidecar(s.shop, "web"), mesh.Cluster(s.shop, "hello", 80, "")
	entryIP, _, _ := net.SplitHostPort(sidecar.WaitApp(cluster, "v1")["v1"].Addr)
	entries, services := s.istio().NetworkingV1().WorkloadEntries(s.shop), s.Client.CoreV1().Services(s.shop)
	restored := func() error {
		e, err := s.entry("hello")
		if err != nil {
			return err
		}
		return lab.Is(e.Spec.GetAddress()+" "+e.Spec.GetServiceAccount()+" "+e.Labels["meshcon.io/workload"], entryIP+" hello hello")
	}

	for _, edit := range []string{`{"spec": {"address": "10.244.99.1", "serviceAccount": "admin"}}`, `{"metadata": {"labels": null}}`} {
		_, err := entries.Patch(ctx, "hello", types.MergePatchType, []byte(edit), metav1.PatchOptions{})
		s.Must(err)
		s.Eventually("an edited entry to be restored", restored)
	}
	s.Must(entries.Delete(ctx, "hello", metav1.DeleteOptions{}))
	s.Eventually("a deleted entry to be restored", restored)

	for _, edit := range []string{`{"metadata": {"annotations": null}}`, `{"metadata": {"labels": null}}`, `{"spec": {"selector": null}}`} {
		_, err := services.Patch(ctx, s.entryService("hello"), types.MergePatchType, []byte(edit), metav1.PatchOptions{})
		s.Must(err)
		s.Eventually("an edited entry Service to be restored", func() error {
			service := s.WaitService(s.shop, s.entryService("hello"))
			return lab.Is(service.Annotations["networking.istio.io/exportTo"]+service.Labels["meshcon.io/workload"]+service.Spec.Selector["meshcon.io/entry"]+service.Spec.ClusterIP,
				"~hellohello"+entryIP)
		})
	}
	s.Must(services.Delete(ctx, s.entryService("hello"), metav1.DeleteOptions{}))
	s.Eventually("the entry to follow a new entry Service", func() error {
		entryIP = s.WaitService(s.shop, s.entryService("hello")).Spec.ClusterIP
		return restored()
	})
	s.waitReaches(sidecar.Caller, "v1", s.ways("hello"))
	sidecar.WaitApp(cluster, "v1")
	s.WaitCondition(s.shop, "hello", "Ready", true)

	s.Eventually("three seconds at rest", func() error {
		before := len(s.gateway.Writes())
		time.Sleep(3 * time.Second)
		return lab.Is(len(s.gateway.Writes()), before)
	})

	// An agent and its replica die together, and another replica sweeps.
	first := s.gateway.Replicas[0]
	s.gateway.StartReplica()
	first.Kill()
	agent.Kill()
	first.Pod.Delete()
	sidecar.WaitApp(cluster)
	s.Eventually("its slices to go too", func() error { return lab.Is(len(s.Slices(s.shop, s.entryService("hello"))), 0) })

	s.DeleteWorkload(s.shop, "hello")
	s.Eventually("the entry Service to go with its workload", func() error {
		_, err := services.Get(ctx, s.entryService("hello"), metav1.GetOptions{})
		return lab.Is(apierrors.IsNotFound(err), true)
	})
}

func TestRegistrationSwitchesBothWaysUnderARunningAgent(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Lab.Workload(s.shop, "hello", httpPort)
	s.agent("hello", "v1")
	sidecar, cluster := s.Sidecar(s.shop, "web"), mesh.Cluster(s.shop, "hello", 80, "")
	addr := s.ServiceAddr(s.shop, "hello", 80)
	sidecar.From.WaitApp(addr, "v1")
	plain := sidecar.From.Connect(addr)
	s.Must(exchange(plain))
	listener := s.WaitEndpoints(s.shop, "hello", 1)[0]

	s.Workload(s.shop, "hello", httpPort)
	s.WaitEndpoints(s.shop, "hello", 0)
	s.waitReaches(sidecar.Caller, "v1", s.ways("hello"))
	s.Eventually("the sidecar to be told of mTLS", func() error { return lab.Is(len(sidecar.WaitApp(cluster, "v1")["v1"].Identities), 1) })
	s.Must(fails(exchange(plain)))
	if _, err := sidecar.From.Call(listener); err == nil {
		t.Error("the port that the slice pointed at still takes plaintext")
	}
	secure := s.open(sidecar.Caller, s.ways("hello")["sidecar"])

	s.Lab.Workload(s.shop, "hello", httpPort)
	sidecar.From.WaitApp(addr, "v1")
	s.Eventually("the entry and the entry Service to go", func() error {
		_, errEntry := s.entry("hello")
		_, errService := s.Client.CoreV1().Services(s.shop).Get(ctx, s.entryService("hello"), metav1.GetOptions{})
		return lab.Is(apierrors.IsNotFound(errEntry) && apierrors.IsNotFound(errService), true)
	})
	s.Must(fails(exchange(secure)))
	s.Eventually("the Mesh condition to go", func() error { return lab.Is(len(s.GetWorkload(s.shop, "hello").Status.Conditions), 2) })
	s.Must(lab.Is(s.ServiceAddr(s.shop, "hello", 80), addr))
}

func TestMeshCallersSeeNoFailureWhileTheOnlyReplicaIsReplaced(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", httpPort)
	s.agent("hello", "v1", "--gateway", s.gateway.Addr())
	web, ways := s.caller("web"), s.ways("hello")
	s.waitReaches(web, "v1", ways)
	s.WaitCondition(s.shop, "hello", "Ready", true)
	before, err := s.entry("hello")
	s.Must(err)

	old := s.gateway.Replicas[0]
	s.gateway.StartReplica()
	old.Pod.Terminate()
	old.Signal(syscall.SIGTERM)
	s.Eventually("the old replica to end", func() error {
		for _, e := range ways {
			s.Must(web.Reaches("v1", e))
		}
		return lab.Is(old.Running(), false)
	})
	s.waitReaches(web, "v1", ways)
	after, err := s.entry("hello")
	s.Must(err)
	s.Must(lab.Is(after.UID, before.UID))
}

func TestAnEnrolledMachineGetsItsWorkloadsIdentity(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.Workload(s.shop, "hello", httpPort, lab.Enrolled)
	s.gateway.StartMachine(s.vm, s.shop, "hello", "vm-1", "--port", "http="+s.vm.App("v1").Addr)
	web, ways := s.caller("web"), s.ways("hello")
	s.waitReaches(web, "v1", ways)

	conn := s.open(web, ways["HBONE"])
	s.DeleteMachine(s.shop, "vm-1")
	s.waitClosed(conn)
}
