package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/app"
	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
	"github.com/meshcon/meshcon/meshcon/internal/invitation"
)

// A site is one subtest's workload, whose machines all run on one remote host.
type site struct {
	*world
	name string // of the workload, and the start of its machines' names
	vm   *lab.Host
	web  *lab.Pod
}

// site runs a subtest that has a workload of its own.
func (w *world) site(title, name string, test func(*site)) {
	w.run(title, func(w *world) {
		w.Workload(w.shop, name, httpPort, lab.Enrolled)
		test(&site{world: w, name: name, vm: w.Remote(), web: w.Pod(w.shop, name+"-caller")})
	})
}

func (s *site) first() string { return s.name + "-0" }

func (s *site) invite(args ...string) string {
	s.t.Helper()
	return s.gateway.Invite(s.shop, s.name, s.first(), args...)
}

// machine prepares one whose app answers with a name.
func (s *site) machine(line, answer string, args ...string) *lab.Machine {
	s.t.Helper()
	m := s.vm.NewMachine(line, append(args, "--port", "http="+s.vm.App(answer).Addr, "--drain-timeout", "0")...)
	m.Name = "machine " + answer
	return m
}

func (s *site) addr() string { return s.ServiceAddr(s.shop, s.name, 80) }

// serving starts a machine, or starts it again, and waits until pods reach it.
func (s *site) serving(m *lab.Machine) *lab.Machine {
	s.t.Helper()
	m.Kill()
	m.Start()
	m.WaitReady()
	s.web.WaitApp(s.addr(), strings.TrimPrefix(m.Name, "machine "))
	return m
}

// fails runs a program that must give up, and say why.
func (w *world) fails(p *lab.Process, words ...string) {
	w.t.Helper()
	if out, status := p.Run(); status == 0 || out != "" {
		w.t.Errorf("%s ended with status %d, and printed %d bytes", p.Name, status, len(out))
	}
	w.wantText(p.Log(), words...)
}

func (s *site) report(command string, args ...string) string {
	s.t.Helper()
	out, _ := s.Command("meshcon", append([]string{command, "--gateway-namespace", s.gateway.Namespace}, args...)...).Run()
	return strings.Join(strings.Fields(out), " ")
}

func (s *site) waitReport(command string, words ...string) {
	s.t.Helper()
	s.Eventually("meshcon "+command, func() error { return holds(s.report(command, s.shop+"/"+s.name), words...) })
}

// machineRequests counts what the gateway has asked about one RemoteInstance, beside its status.
func (s *site) machineRequests() int {
	return len(slices.DeleteFunc(s.gateway.Requests(), func(r lab.Request) bool {
		return r.ObjectRef.Resource != "remoteinstances" || r.ObjectRef.Name != s.first() || r.ObjectRef.Subresource != ""
	}))
}

func TestMachinesEnrol(t *testing.T) {
	w := newWorld(t)
	w.gateway.StartReplica()
	w.site("one is set up once, and evicted in 2 s", "db", setUpOnce)
	w.site("of those that race for an invitation, one wins", "race", raceForAnInvitation)
	w.site("a bad invitation is told apart, and costs the API server nothing", "bad", badInvitations)
	w.site("a name passes to another machine only with --replace", "swap", replaceAMachine)
	w.site("enrolment survives kill -9", "kill", killWhileEnrolling)
	w.site("enrolment survives a full disk", "full", fullDisk)
	w.site("status and doctor show who is away, and who was cloned", "seen", machinesInStatus)
	w.site("invite says what is wrong", "wrong", badInvites)
}

func setUpOnce(s *site) {
	s.gateway.Publish(s.replica)
	line := s.Command("meshcon", "invite", s.shop+"/db", "--instance", "db-0", "--gateway-namespace", s.gateway.Namespace).Output()
	s.Must(lab.Is(strings.Count(line, "\n"), 1))
	m := s.serving(s.machine(line, "v1", "--instance", "db-1", "--log-level", "debug"))
	s.Eventually("the verified name beside the agent's own", func() error {
		for _, g := range s.GetWorkload(s.shop, "db").Status.Gateways {
			for _, in := range g.Instances {
				return lab.Is(in.Machine+" "+in.Name, "db-0 db-1")
			}
		}
		return errors.New("status lists no instance")
	})

	in, err := invitation.Parse([]byte(line))
	s.Must(err)
	visible := m.Log() + s.replica.Log() + s.kubectl(s.shop, "get", "remoteinstances,remoteworkloads,events", "-o", "yaml")
	s.Must(filepath.WalkDir(m.StateDir, func(path string, entry fs.DirEntry, err error) error {
		s.Must(err)
		info, err := entry.Info()
		s.Must(err)
		text, _ := os.ReadFile(path) // the folder itself has none
		visible += string(text)
		return lab.Is(info.Mode().Perm()&0o077, 0)
	}))
	for _, secret := range []string{strings.TrimSpace(line), base64.RawStdEncoding.EncodeToString(in.Secret), fmt.Sprintf("%x", in.Secret)} {
		if strings.Contains(visible, secret) {
			s.t.Error("the secret is in a log, an object or the state folder")
		}
	}

	// It returns with the used invitation, with that file gone, and with no such flag.
	requests := s.machineRequests()
	s.serving(m)
	s.Must(os.Remove(m.JoinFile))
	s.serving(m)
	if line, found := m.Logged("join-file"); found {
		s.t.Error("it complains of the invitation that was deleted:", line)
	}
	m.Args = slices.Delete(m.Args, 2, 4)
	s.serving(m)
	s.Must(lab.Is(s.machineRequests(), requests))

	open := s.web.Connect(s.addr())
	_, err = app.Exchange(open, 10, 10)
	s.Must(err)
	s.DeleteMachine(s.shop, "db-0")
	s.Must(open.SetDeadline(time.Now().Add(2 * time.Second)))
	if _, err := io.ReadAll(open); !errors.Is(err, syscall.ECONNRESET) {
		s.t.Errorf("an evicted machine's connection: got %v, want a reset within 2 s", err)
	}
	m.WaitLog("not enrolled as "+s.shop+"/db-0", "meshcon invite")
	s.WaitEndpoints(s.shop, "db", 0)

	m.Args = append(m.Args, "--join-file", s.File("next", s.invite()))
	s.serving(m)
}

func raceForAnInvitation(s *site) {
	line := s.invite()
	var racers []*lab.Machine
	for i := range 4 {
		racers = append(racers, s.machine(line, fmt.Sprint("racer-", i), "--gateway", s.gateway.Replicas[i%2].Addr()))
	}
	for _, m := range racers {
		m.Start()
	}
	var winners []*lab.Machine
	s.Eventually("all but one to give up", func() error {
		winners = slices.DeleteFunc(slices.Clone(racers), func(m *lab.Machine) bool { return !m.Running() })
		return lab.Is(len(winners), 1)
	})
	s.web.WaitApp(s.addr(), strings.TrimPrefix(winners[0].Name, "machine "))
	for _, m := range racers {
		if m != winners[0] {
			s.wantText(m.Log(), "already used")
			s.Must(lab.Is(m.Wait(), 1))
		}
	}
}

func badInvitations(s *site) {
	brief := s.gateway.Invite(s.shop, s.name, "bad-brief", "--valid", "1ms")
	superseded, line := s.invite(), s.invite()
	guess, err := invitation.Parse([]byte(line))
	s.Must(err)
	guess.Secret[0]++
	middle := len(line) / 2
	for text, words := range map[string]string{
		superseded:    "does not know this invitation",
		guess.Line():  "does not know this invitation",
		line[:middle]: "cut short",
		line[:middle] + line[middle+1:middle+2] + "-" + line[middle+2:]: "mistyped",
		"": "it is empty",
	} {
		s.fails(s.vm.NewMachine(text).Process, "--join-file", words)
	}
	s.fails(s.vm.NewMachine(brief).Process, "expired at", "--instance bad-brief")
	s.fails(s.vm.Command("meshcon-agent", "--state-dir", s.TempDir(), "--join-file", line), "save it in a file")
	s.fails(s.vm.Command("meshcon-agent", "--state-dir", s.TempDir(), line), "save it in a file")
	s.fails(s.vm.Command("meshcon-agent", "--state-dir", s.TempDir()), "holds no enrolled machine")
	s.fails(s.vm.Command("meshcon-agent", "--join-file", s.File("invitation", line)), "needs --state-dir")
	s.fails(s.vm.NewMachine(line, "--workload", s.shop+"/other").Process, "leave out --workload")
	s.Must(lab.Is(s.machineRequests(), 0))

	// A workload that admits no machine leaves the invitation unused.
	s.Workload(s.shop, s.name, httpPort)
	s.WaitCondition(s.shop, s.name, "Accepted", true)
	m := s.machine("\ufeff\""+line[:middle]+"\r\n  "+strings.TrimSpace(line[middle:])+"\"\r\n", "v1")
	m.Start().WaitLog("add {enrolled: true}")
	s.Must(lab.Is(s.GetMachine(s.shop, s.first()).Spec.Key, nil))
	s.Workload(s.shop, s.name, httpPort, lab.Enrolled)
	s.web.WaitApp(s.addr(), "v1")

	s.Workload(s.shop, s.name, httpPort)
	s.Within(2*time.Second, "the principal's removal to take effect", func() error { return lab.Is(m.Ready() != nil, true) })
}

func replaceAMachine(s *site) {
	first := s.invite()
	old := s.serving(s.machine(first, "old"))
	oldKey := s.GetMachine(s.shop, s.first()).Spec.Key.Ed25519
	s.fails(s.gateway.InviteCommand(s.shop, s.name, s.first()), "already enrolled", "--replace")
	s.Must(old.Ready())

	second := s.invite("--replace")
	s.Within(2*time.Second, "the old machine to be evicted", func() error { return lab.Is(old.Ready() != nil, true) })
	successor := s.serving(s.machine(second, "new"))
	s.Must(lab.Is(old.Ready() != nil, true))

	// The first one takes the name back, with a new key. A stale invitation then does it no harm.
	s.Rewrite(old.JoinFile, s.invite("--replace"))
	s.serving(old)
	successor.WaitLog("not enrolled")
	s.Must(lab.Is(s.GetMachine(s.shop, s.first()).Spec.Key.Ed25519 != oldKey, true))
	s.Rewrite(old.JoinFile, first)
	s.serving(old).WaitLog("--join-file was not used", "does not know this invitation")

	file := filepath.Join(old.StateDir, "machine.json")
	whole, err := os.ReadFile(file)
	s.Must(err)
	old.Kill()
	s.Rewrite(file, string(whole[:len(whole)/2]))
	s.Rewrite(old.JoinFile, s.invite("--replace"))
	s.fails(old.Process, file+" is damaged")
}

// Each run lives a little longer than the last, from before the key is made until after it is confirmed.
func killWhileEnrolling(s *site) {
	m := s.machine(s.invite(), "v1")
	for life := time.Millisecond; ; life += 1 + life/8 {
		m.Start()
		time.Sleep(life)
		if !m.Running() || life > 5*time.Second {
			s.t.Fatalf("it has not enrolled in a run of %v", life)
		}
		m.Kill()
		if _, err := os.Stat(filepath.Join(m.StateDir, "machine.json")); err == nil {
			break
		}
	}
	s.serving(m)
}

func fullDisk(s *site) {
	m := s.machine(s.invite(), "v1")
	disk := filepath.Dir(m.StateDir)
	administer := func(program string, args ...string) {
		p := s.Command(program, args...) // in the lab's own mount namespace
		p.Privileged = true
		p.Output()
	}
	administer("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk)
	defer administer("umount", "--lazy", disk)
	filler := filepath.Join(disk, "filler")
	fill := func() {
		s.Must(lab.Is(errors.Is(os.WriteFile(filler, make([]byte, 1<<20), 0o600), syscall.ENOSPC), true))
	}

	fill()
	s.fails(m.Process, "no space left", "the invitation is still unused")
	s.Must(lab.Is(s.GetMachine(s.shop, s.first()).Spec.Key, nil))
	s.Must(os.Remove(filler))
	s.serving(m)
	fill()
	s.serving(m)
}

func machinesInStatus(s *site) {
	s.waitReport("doctor", "no machine has been invited")
	m := s.machine(s.invite(), "v1")
	row := "seen-0 " + s.shop + "/seen "
	s.waitReport("status", row+"Invited 0 never")
	s.serving(m)
	s.waitReport("status", row+"Online 1 now")
	s.waitReport("doctor", "ok machines 1 machine enrolled")

	clone := s.machine("", "clone")
	s.Command("cp", "-a", m.StateDir, clone.StateDir).Output()
	s.serving(clone)
	s.waitReport("status", row+"Duplicated 2 now")
	s.waitReport("doctor", "warn machines 2 agents share the key of machine seen-0", "0 failed")
	s.wantText(s.report("doctor", "-n", s.shop), "2 agents share the key of machine seen-0")
	s.web.WaitApp(s.addr(), "v1", "clone")

	clone.Stop()
	m.Stop()
	s.waitReport("status", row+"Offline 0", "s ago")
	s.wantText(s.report("status", "-n", s.shop), row+"Offline")
	s.wantText(s.report("status", "-n", s.shop, "-o", "json"), `"name": "seen-0", "state": "Offline"`, `"lastSeen": "`)
	s.waitReport("doctor", "machine seen-0 is offline, and was last seen", "--state-dir")
	s.Must(lab.Is(s.GetMachine(s.shop, s.first()).Status.LastSeen != nil, true))
}

// Helm does not upgrade CRDs, and some upgrade only the image. This test changes the cluster's CRDs, so it runs alone.
func TestAGatewayThatCannotReadRemoteInstancesServesAllElse(t *testing.T) {
	lab.Alone(t)
	w := install(t)
	applyCRD := func() { w.ApplyFiles("", w.Checkout+"/manifests/crds/*_remoteinstances.yaml") }
	w.kubectl("default", "delete", "crd/remoteinstances.meshcon.io")
	defer applyCRD()
	roles := w.Client.RbacV1().Roles(w.shop)
	role, err := roles.Get(t.Context(), "meshcon:"+w.gateway.Namespace, metav1.GetOptions{})
	w.Must(err)
	rules := role.Rules
	role.Rules = slices.DeleteFunc(slices.Clone(rules), func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "remoteinstances") })
	role, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
	w.Must(err)

	w.replica = w.gateway.StartReplica()
	w.replica.WaitLog("no CRD for RemoteInstances", "manifests/crds")
	w.replica.WaitLog("may not watch RemoteInstances", "chart")
	w.Workload(w.shop, "hello", httpPort)
	w.instance("hello", "v1")
	w.Pod(w.shop, "web").WaitApp(w.ServiceAddr(w.shop, "hello", 80), "v1")

	w.site("and enrols machines once that is mended", "db", func(s *site) {
		s.waitReport("doctor", "warn crd the cluster does not serve RemoteInstances", "warn rights", "may not patch remoteinstances")
		s.fails(s.gateway.InviteCommand(s.shop, s.name, s.first()), "manifests/crds")
		applyCRD()
		m := s.machine(s.invite(), "v1")
		m.Start().WaitLog("will keep trying", "may not watch RemoteInstances")
		role.Rules = rules
		_, err = roles.Update(t.Context(), role, metav1.UpdateOptions{})
		s.Must(err)
		s.web.WaitApp(s.addr(), "v1")
	})
}

func badInvites(s *site) {
	invite := func(workload, name string, args ...string) *lab.Process {
		return s.gateway.InviteCommand(s.shop, workload, name, args...)
	}
	s.Workload(s.shop, "tokens")
	s.fails(invite("tokens", "a"), "add {enrolled: true}")
	s.fails(invite("absent", "a"), "there is no RemoteWorkload")
	s.fails(invite(s.name, "DB.0"), "--instance", "lower-case")
	s.fails(invite(s.name, "a", "--valid", "0s"), "--valid")
	s.fails(invite(s.name, "a", "--gateway", "https://gateway.test"), "--gateway", "wss://")
	s.fails(invite(s.name, "a", "--gateway-namespace", s.pay), "no gateway has run")
	s.Workload(s.shop, "other", lab.Enrolled)
	s.invite()
	s.fails(invite("other", s.first()), "belongs to the workload "+s.name)

	// Neither Kubernetes' edit role nor ours may grant a credential.
	user, role := s.Developer(s.shop, s.gateway.Namespace), "meshcon:"+s.gateway.Namespace+":invite"
	s.fails(invite(s.name, "wrong-1", "--kubeconfig", user.Kubeconfig), "forbidden", role)
	user.Bind(s.shop, "ClusterRole", role)
	s.Eventually("the role to allow it", func() error {
		_, status := invite(s.name, "wrong-1", "--kubeconfig", user.Kubeconfig).Run()
		return lab.Is(status, 0)
	})
}
