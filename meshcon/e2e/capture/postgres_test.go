package capture

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

const postgresSample = "samples/postgres-vms"

// A database is one VM of the sample.
type database struct {
	*machine
	name, data string
	agent      *lab.Machine
	server     *lab.Process
}

// fromSample returns the commands under a heading of the sample's README, for this world's namespace.
func (w *world) fromSample(heading string) string {
	w.t.Helper()
	commands := w.CodeBlocks(postgresSample+"/README.md", heading)[0]
	return strings.NewReplacer(".shop", "."+w.shop, "/usr/local/bin", filepath.Join(w.Checkout, postgresSample), "\\\n", "").Replace(commands)
}

func (w *world) sampleFile(name string) string {
	w.t.Helper()
	text, err := os.ReadFile(filepath.Join(w.Checkout, postgresSample, name))
	w.Must(err)
	return string(text)
}

func (w *world) enrolDatabase(name string) *database {
	w.t.Helper()
	d := &database{machine: w.newMachine(), name: name, data: filepath.Join(w.TempDir(), "data")}
	_, flags, _ := strings.Cut(w.fromSample("On each VM"), "--join-file invitation")
	d.agent = d.NewMachine(w.gateway.Invite(w.shop, "db", name), strings.Fields(flags)...)
	d.agent.Privileged = true
	d.agent.Start().WaitLog("connected")
	return d
}

func (d *database) follow(heading string) {
	d.w.t.Helper()
	p := d.Command("sh", "-ec", d.w.fromSample(heading))
	p.Env = []string{"PGDATA=" + d.data, "APP_PASSWORD=for-pods", "REPLICATOR_PASSWORD=for-standbys"}
	p.Output()
}

func (d *database) start() {
	d.w.t.Helper()
	d.server = d.Command("postgres", "-D", d.data, "-k", "", "-c", "cluster_name="+d.name, "-c", "dynamic_shared_memory_type=mmap", "-c", "fsync=off")
	d.server.Start().WaitLog("ready to accept")
}

// stored returns a digest of the agent's state folder.
func (d *database) stored() string {
	digest := sha256.New()
	_ = filepath.WalkDir(d.agent.StateDir, func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(path) // a folder, or a file that is being replaced
		_, err := digest.Write(content)
		return err
	})
	return fmt.Sprintf("%x", digest.Sum(nil))
}

// psql runs a query from the cluster, by a Service's ClusterIP.
func (w *world) psql(service, user, query string) *lab.Process {
	w.t.Helper()
	p := w.Command("psql", "-h", w.WaitService(w.shop, service).Spec.ClusterIP, "-U", user, "-d", "postgres", "--no-password", "-qAtc", query)
	p.Env = []string{"PGCONNECT_TIMEOUT=2"}
	if user == "app" {
		p.Env = append(p.Env, "PGPASSWORD=for-pods")
	}
	return p
}

func TestPostgreSQLOnTwoEnrolledMachines(t *testing.T) {
	w := newWorld(t)
	api := w.Relay(lab.APIServer)
	w.replica.Stop()
	w.replica.UseAPI(api.Addr)
	w.replica.Start()
	w.replica.WaitReady()
	w.Apply(w.shop, strings.Replace(w.sampleFile("workload.yaml"), "namespace: shop", "namespace: "+w.shop, 1))
	const whoAnswers = "show cluster_name"

	primary, standby := w.enrolDatabase("db-0"), w.enrolDatabase("db-1")
	primary.Command("initdb", "--no-sync", "--username=postgres", "--no-locale", primary.data).Output()
	primary.start()
	w.Eventually("a pod to be refused as the superuser", func() error {
		p := w.psql("db", "postgres", "select 1")
		if _, status := p.Run(); status == 0 {
			t.Fatal("stock loopback trust has admitted a pod as the superuser")
		}
		_, refused := p.Logged(`no pg_hba.conf entry for host "127.0.0.6"`)
		return lab.Is(refused, true)
	})
	primary.Command("sh", "-c", `cat "$0" >>"$1"`, filepath.Join(w.Checkout, postgresSample, "pg_hba.conf"), filepath.Join(primary.data, "pg_hba.conf")).Output()
	primary.follow("On db-0")
	w.waitOutput(w.psql("db-0", "app", whoAnswers), "db-0")

	standby.follow("On db-1")
	standby.start()
	standby.server.WaitLog("started streaming WAL from primary")
	w.psql("db", "app", "create table orders as select 42 as id").Output()
	w.waitOutput(w.psql("db-1", "app", "select id, pg_is_in_recovery() from orders"), "42|t")
	for range 6 {
		w.wantOutput(w.psql("db", "app", whoAnswers), "db-0")
	}

	primary.server.Signal(syscall.SIGINT)
	primary.server.Wait()
	standby.follow("To fail over")
	took := w.Within(5*time.Second, "db to follow the promotion", func() error {
		out, _ := w.psql("db", "app", "insert into orders values (43) returning current_setting('cluster_name')").Run()
		return lab.Is(out, "db-1\n")
	})
	t.Logf("db followed the promotion in %v", took)

	// From here the machine has only its state folder.
	w.Must(os.Remove(standby.agent.JoinFile))
	standby.agent.Args = append([]string{"--state-dir", standby.agent.StateDir}, standby.agent.Args[4:]...)
	restart := func() {
		t.Helper()
		standby.agent.Kill()
		standby.agent.Start()
		standby.agent.WaitReady()
		w.waitOutput(w.psql("db", "app", whoAnswers), "db-1")
		w.waitOutput(w.psql("db-1", "app", whoAnswers), "db-1")
	}
	restart()
	api.Stop()
	restart()
	api.Start()
	before := standby.stored()
	w.replaceCA()
	w.Eventually("the machine to store the new CA", func() error { return lab.Is(standby.stored() != before, true) })
	restart()

	open := w.Node().Connect(w.ServiceAddr(w.shop, "db-1", 5432))
	_, err := open.Write([]byte("\x00\x00\x00\x08\x04\xd2\x16\x2f")) // asks whether the server has TLS
	w.Must(err)
	_, err = io.ReadFull(open, make([]byte, 1))
	w.Must(err)
	w.DeleteMachine(w.shop, "db-1")
	evicted := time.Now()
	if _, err := open.Read(make([]byte, 1)); err == nil || time.Since(evicted) > 2*time.Second {
		t.Errorf("%v after the eviction, an open connection got %v", time.Since(evicted), err)
	}
	t.Logf("the eviction cut a connection in %v", time.Since(evicted))
	w.wantFailure(w.psql("db", "app", whoAnswers))
}

// replaceCA gives the gateway a new CA in one step, and leaves no trace of the old.
func (w *world) replaceCA() {
	w.t.Helper()
	dir := w.TempDir()
	openssl := w.Command("openssl", strings.Fields("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj /CN=next -keyout tls.key -out tls.crt")...)
	openssl.Dir = dir
	openssl.Output()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "meshcon-ca"}, Type: corev1.SecretTypeTLS, Data: map[string][]byte{}}
	for _, name := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		w.Must(err)
		secret.Data[name] = content
	}
	_, err := w.Client.CoreV1().Secrets(w.gateway.Namespace).Update(w.t.Context(), secret, metav1.UpdateOptions{})
	w.Must(err)
}
