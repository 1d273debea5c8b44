package lab

import (
	"path/filepath"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
)

// Enrolled is the line of a workload's spec that admits machines.
const Enrolled = "principals: [{enrolled: true}]"

var remoteInstances = schema.GroupVersionResource{Group: "meshcon.io", Version: "v1alpha1", Resource: "remoteinstances"}

// A Machine is an agent that has a state folder in place of a token.
type Machine struct {
	*Agent
	StateDir string
	JoinFile string // Rewrite it to give the agent another invitation, or remove it to leave it only its state
}

// InviteCommand prepares `meshcon invite`. Unless args have --gateway, the invitation has the address of each replica so far.
func (g *Gateway) InviteCommand(namespace, workload, name string, args ...string) *Process {
	g.lab.t.Helper()
	own := []string{"invite", namespace + "/" + workload, "--instance", name, "--gateway-namespace", g.Namespace}
	if !hasFlag(args, "--gateway") {
		for _, r := range g.Replicas {
			own = append(own, "--gateway", r.Addr())
		}
	}
	p := g.lab.Command("meshcon", slices.Concat(own, args)...)
	p.Name = "invite of " + name
	return p
}

// Invite returns an invitation for a workload whose spec has [Enrolled].
func (g *Gateway) Invite(namespace, workload, name string, args ...string) string {
	g.lab.t.Helper()
	return g.InviteCommand(namespace, workload, name, args...).Output()
}

// StartMachine invites a machine and starts its agent on host, with args. It does not wait for that to connect.
func (g *Gateway) StartMachine(host *Host, namespace, workload, name string, args ...string) *Machine {
	g.lab.t.Helper()
	m := host.NewMachine(g.Invite(namespace, workload, name), args...)
	m.Name = "machine " + namespace + "/" + name
	m.Start()
	return m
}

// NewMachine prepares an agent that has only an invitation, and the name of a state folder that is not there yet.
func (h *Host) NewMachine(invitation string, args ...string) *Machine {
	l := h.lab
	l.t.Helper()
	m := &Machine{StateDir: filepath.Join(l.TempDir(), "state"), JoinFile: l.File("invitation", invitation)}
	own := []string{"--state-dir", m.StateDir, "--join-file", m.JoinFile}
	m.Agent = &Agent{Process: h.Command("meshcon-agent", slices.Concat(own, args)...), HealthAddr: l.Loopback()}
	m.Name, m.Env = "machine", []string{"KUBECONFIG=", "MESHCON_HEALTH_ADDR=" + m.HealthAddr}
	return m
}

// GetMachine reads a RemoteInstance.
func (l *Lab) GetMachine(namespace, name string) *v1alpha1.RemoteInstance {
	l.t.Helper()
	object, err := l.Dynamic.Resource(remoteInstances).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
	l.Must(err)
	var machine v1alpha1.RemoteInstance
	l.convert(object, &machine)
	return &machine
}

// DeleteMachine deletes a RemoteInstance.
func (l *Lab) DeleteMachine(namespace, name string) {
	l.t.Helper()
	l.Must(l.Dynamic.Resource(remoteInstances).Namespace(namespace).Delete(ctx, name, metav1.DeleteOptions{}))
}
