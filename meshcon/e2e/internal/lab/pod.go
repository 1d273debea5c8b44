package lab

import (
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// A Pod is a Pod object, whose status the lab writes in place of a kubelet, and a Host at its addresses.
type Pod struct {
	*Host
	Namespace, Name string
}

// Pod makes a ready Pod with the label app=NAME. Edits may change the object first.
func (l *Lab) Pod(namespace, name string, edits ...func(*corev1.Pod)) *Pod {
	l.t.Helper()
	return l.PodHost().Pod(namespace, name, edits...)
}

// Pod makes a ready Pod at this host's addresses, which an earlier Pod may have had.
func (h *Host) Pod(namespace, name string, edits ...func(*corev1.Pod)) *Pod {
	l := h.lab
	l.t.Helper()
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: NodeName, Containers: []corev1.Container{{Name: "app", Image: "none"}}},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			PodIPs:     []corev1.PodIP{{IP: h.IP.String()}, {IP: h.IP6.String()}},
		},
	}
	for _, edit := range edits {
		edit(object)
	}
	if len(object.Status.PodIPs) > 0 {
		object.Status.PodIP = object.Status.PodIPs[0].IP
	}
	pods := l.Client.CoreV1().Pods(namespace)
	made, err := pods.Create(ctx, object, metav1.CreateOptions{})
	l.Must(err)
	object.Status.QOSClass = made.Status.QOSClass
	made.Status, made.ResourceVersion = object.Status, ""
	_, err = pods.UpdateStatus(ctx, made, metav1.UpdateOptions{})
	l.Must(err)
	return &Pod{Host: h, Namespace: namespace, Name: name}
}

// Label is an edit for [Lab.Pod].
func Label(key, value string) func(*corev1.Pod) {
	return func(p *corev1.Pod) { p.Labels[key] = value }
}

// SetReady writes the Pod's Ready condition.
func (p *Pod) SetReady(ready bool) {
	p.lab.t.Helper()
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	patch := fmt.Sprintf(`{"status": {"conditions": [{"type": "Ready", "status": %q}]}}`, status)
	_, err := p.lab.Client.CoreV1().Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	p.lab.Must(err)
}

// Terminate marks the Pod as terminating. It stays so until Delete.
func (p *Pod) Terminate() {
	p.lab.t.Helper()
	p.lab.Must(p.lab.Client.CoreV1().Pods(p.Namespace).Delete(ctx, p.Name, *metav1.NewDeleteOptions(3600)))
}

// Delete removes the Pod object at once. Whatever listens on its addresses goes on.
func (p *Pod) Delete() {
	p.lab.t.Helper()
	p.lab.Must(p.lab.Client.CoreV1().Pods(p.Namespace).Delete(ctx, p.Name, *metav1.NewDeleteOptions(0)))
}

// Service makes a Service whose port 80, named http, leads to PodPort of the Pods labelled app=NAME.
// Edits may change the object first.
func (l *Lab) Service(namespace, name string, edits ...func(*corev1.Service)) *corev1.Service {
	l.t.Helper()
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": name},
			Ports:    []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(PodPort)}},
		},
	}
	for _, edit := range edits {
		edit(service)
	}
	service, err := l.Client.CoreV1().Services(namespace).Create(ctx, service, metav1.CreateOptions{})
	l.Must(err)
	return service
}

// Annotation is an edit for [Lab.Service].
func Annotation(key, value string) func(*corev1.Service) {
	return func(s *corev1.Service) { s.Annotations[key] = value }
}

// UDPPort is an edit for [Lab.Service]. It adds a port that leads to PodPort.
func UDPPort(name string, port int32) func(*corev1.Service) {
	return func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: name, Port: port, Protocol: corev1.ProtocolUDP, TargetPort: intstr.FromInt32(PodPort)})
	}
}

// Backend makes a Service, and one Pod behind it that runs the app, all of one name.
func (l *Lab) Backend(namespace, name string, edits ...func(*corev1.Service)) *Pod {
	l.t.Helper()
	pod := l.Pod(namespace, name)
	pod.App(name)
	l.Service(namespace, name, edits...)
	return pod
}

// WaitService waits for a Service to exist, and returns it.
func (l *Lab) WaitService(namespace, name string) (service *corev1.Service) {
	l.t.Helper()
	l.Eventually("Service "+namespace+"/"+name, func() (err error) {
		service, err = l.Client.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
		return err
	})
	return service
}

// ServiceAddr waits for a Service to exist, and returns its first ClusterIP with a port.
func (l *Lab) ServiceAddr(namespace, name string, port int) string {
	l.t.Helper()
	return net.JoinHostPort(l.WaitService(namespace, name).Spec.ClusterIP, strconv.Itoa(port))
}

// Slices returns the EndpointSlices that gateways have written for a Service.
func (l *Lab) Slices(namespace, service string) []discoveryv1.EndpointSlice {
	l.t.Helper()
	list, err := l.Client.DiscoveryV1().EndpointSlices(namespace).List(ctx, metav1.ListOptions{
		LabelSelector: discoveryv1.LabelManagedBy + "=meshcon.io," + discoveryv1.LabelServiceName + "=" + service,
	})
	l.Must(err)
	return list.Items
}

// Endpoints returns IP:PORT for each port of each ready endpoint in Slices of one address family.
func (l *Lab) Endpoints(namespace, service string, family discoveryv1.AddressType) (addrs []string) {
	l.t.Helper()
	for _, slice := range l.Slices(namespace, service) {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; slice.AddressType != family || ready != nil && !*ready {
				continue
			}
			for _, port := range slice.Ports {
				addrs = append(addrs, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*port.Port))))
			}
		}
	}
	return addrs
}

// WaitEndpoints waits until a Service has n IPv4 Endpoints, and returns them.
func (l *Lab) WaitEndpoints(namespace, service string, n int) (addrs []string) {
	l.t.Helper()
	l.Eventually("the ready endpoints of "+namespace+"/"+service, func() error {
		addrs = l.Endpoints(namespace, service, discoveryv1.AddressTypeIPv4)
		return Is(len(addrs), n)
	})
	return addrs
}
