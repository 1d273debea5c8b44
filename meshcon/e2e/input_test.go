package e2e

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"k8s.io/client-go/util/cert"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

// wantFailure runs a process that must end with a status, and one message that holds advice.
func (w *world) wantFailure(p *lab.Process, status int, advice ...string) {
	w.t.Helper()
	out, got := p.Run()
	if got != status || out != "" {
		w.t.Errorf("%q: got status %d and the output %q, want status %d", p.Args, got, out, status)
	}
	message, _, _ := strings.Cut(strings.TrimSpace(p.Log()), "\nSee '")
	if status == 2 && strings.Contains(message, "\n") {
		w.t.Errorf("%q: more than one message:\n%s", p.Args, message)
	}
	w.wantText(message[strings.LastIndexByte(message, '\n')+1:], advice...)
}

// mistake is a command line, split at spaces, and what the program must say to it.
type mistake struct {
	args   string
	status int
	advice string
}

func TestTheAgentNamesAWrongFlagAndItsFix(t *testing.T) {
	w := newWorld(t)
	vm := w.Remote()
	for _, c := range []mistake{
		{"--prot http=80", 2, "unknown flag: --prot"},
		{"--gateway gw.example.com:http", 2, "--gateway"},
		{"--workload hello", 2, "NAMESPACE/NAME"},
		{"--ca-pin abc", 2, "CA_PIN"},
		{"--port 8080", 2, "such as http=8080"},
		{"--port http=80800", 2, "1 to 65535"},
		{"--forward db:5432", 2, "5432:db.shop:5432"},
		{"--forward 5432:10.96.0.5:5432", 2, "only by name"},
		{"--probe localhost:8080", 2, "--probe"},
		{"--dial-from 127.0.0.6:80", 2, "with no port"},
		{"--token-file a --token-command b", 2, "keep one"},
		{"curl", 2, "goes after --"},
		{"dial db", 2, "SERVICE.NAMESPACE:PORT"},
		{"--ca-file /no/such/file", 1, "check the path"},
		{"--ca-file " + w.File("ca.pem", "hello"), 1, "BEGIN CERTIFICATE"},
		{"--proxy " + vm.App("busy").Addr, 1, "--proxy"},
		{"-- no-such-program", 127, "PATH"},
	} {
		w.wantFailure(w.gateway.NewAgent(vm, w.shop, "hello", strings.Fields(c.args)...).Process, c.status, c.advice)
	}
}

func TestTheGatewayNamesAWrongFlagAndItsFix(t *testing.T) {
	w := emptyWorld(t)
	r := w.gateway.NewReplica()
	args, text := r.Args, w.File("text", "hello")
	r.Pod.Listen(r.Pod.Addr(7000))
	for _, c := range []mistake{
		{"--tunel-port 1", 2, "unknown flag: --tunel-port"},
		{"extra", 2, "extra"},
		{"--tunnel-port 70000", 2, "--tunnel-port"},
		{"--tunnel-port 15021", 2, "--health-port"},
		{"--tunnel-port 20001", 2, "--workload-ports"},
		{"--workload-ports 3000-2000", 2, "FIRST-LAST"},
		{"--pod-ip pod", 2, "--pod-ip"},
		{"--pod-ip 127.0.0.1", 2, "--pod-ip"},
		{"--pod-ip 10.244.9.1 --pod-ip 10.244.9.2", 2, "--pod-ip"},
		{"--pod-name Not_A_Name", 2, "--pod-name"},
		{"--watch-namespace Shop", 2, "--watch-namespace"},
		{"--drain-timeout 25", 2, "--drain-timeout"},
		{"--oidc-issuer https://a.test --oidc-audience api://app", 2, "ISSUER=AUDIENCE"},
		{"--oidc-issuer https://a.test/ --oidc-audience https://a.test=app", 2, "to the last slash"},
		{"--oidc-issuer https://a.test,https://b.test --oidc-audience https://a.test=app", 2, "of this cluster's own"},
		{"--tls-cert-file " + text, 2, "--tls-key-file"},
		{"--tls-cert-file " + text + " --tls-key-file " + text, 1, "BEGIN CERTIFICATE"},
		{"--kubeconfig /no/such/file", 1, "--kubeconfig"},
		{"--tunnel-port 7000", 1, "--tunnel-port"},
	} {
		r.Args = slices.Concat(args, strings.Fields(c.args))
		w.wantFailure(r.Process, c.status, c.advice)
	}
}

func TestAnAgentThatCannotConnectSaysWhatToCheck(t *testing.T) {
	w := newWorld(t)
	w.Workload(w.shop, "hello", httpPort)
	stranger, _, err := cert.GenerateSelfSignedCertKey("meshcon-gateway", nil, nil)
	w.Must(err)
	vm := w.Remote()
	for args, advice := range map[string]string{
		"--ca-file " + w.File("ca.pem", string(stranger)):    "CAROOT_MESHCON",
		"--ca-pin sha256:" + strings.Repeat("0", 64):         "CA_PIN",
		"--server-name gw.example.com":                       "set --server-name",
		"--gateway " + w.replica.Pod.Addr(1):                 "check that the gateway runs",
		"--gateway " + w.replica.Pod.Addr(lab.HealthPort):    "tunnel port",
		"--token-file /no/such/file":                         "check the path",
		"--token-file " + w.File("token", string(stranger)):  "swapped",
		"--token-file " + w.File("token", "\r\n"):            "empty",
		"--token-command false":                              "--token-command",
		"--port web=" + vm.App("v1").Addr:                    "declares http",
		"--port http=" + w.Loopback() + " --instance no-app": "connection refused",
	} {
		agent := w.gateway.StartAgent(vm, w.shop, "hello", strings.Fields(args)...)
		agent.WaitLog(advice)
		agent.Kill()
	}
}

func asUTF16(text string) string {
	data, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+text)))
	return string(data)
}

func withCRLF(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func TestTokenAndPEMFilesWorkAsPeopleSaveThem(t *testing.T) {
	w := emptyWorld(t)
	chain, key, err := cert.GenerateSelfSignedCertKey("gw.example.com", nil, nil)
	w.Must(err)
	w.gateway.StartReplica(
		"--tls-cert-file", w.File("tls.crt", "\ufeffBag Attributes\r\n"+withCRLF(string(chain))),
		"--tls-key-file", w.File("tls.key", asUTF16(withCRLF(string(key)))))
	w.Workload(w.shop, "job", "principals: [{serviceAccount: default}]")

	token, ca := w.Token(w.shop, "default", lab.Audience), string(chain)
	for name, files := range map[string]struct{ token, ca string }{
		"a shell":    {token + "\n", strings.TrimSpace(ca)},
		"Notepad":    {"\ufeff" + token + "\r\n", "\ufeff" + withCRLF(ca)},
		"PowerShell": {asUTF16(token + "\r\n"), asUTF16(withCRLF(ca))},
		"a header":   {"Bearer " + token, "subject=CN = gateway\n" + ca + "\nSent from my phone"},
		"quotes":     {`  "` + token + "\"\n\n", ca},
	} {
		w.run(name, func(w *world) {
			w.Command("meshcon-agent", "--gateway", w.gateway.Replicas[0].Addr(), "--server-name", "gw.example.com", "--workload", w.shop+"/job",
				"--token-file", w.File("token", files.token), "--ca-file", w.File("ca.pem", files.ca), "--", "true").Output()
		})
	}
	for advice, ca := range map[string]string{
		"no indentation": "  CAROOT_MESHCON: |\n    " + strings.ReplaceAll(ca, "\n", "\n    "),
		"base64 -d":      base64.StdEncoding.EncodeToString(chain),
	} {
		agent := w.Command("meshcon-agent", "--gateway", w.gateway.Replicas[0].Addr(), "--workload", w.shop+"/job",
			"--token-file", w.File("token", token), "--ca-file", w.File("ca.pem", ca), "--", "true")
		agent.Start()
		agent.WaitLog("ca.pem", advice)
		agent.Kill()
	}
}

func TestTheWrongProtocolOnAPortHarmsNeitherProgram(t *testing.T) {
	w := newWorld(t)
	w.Backend(w.shop, "db")
	w.Workload(w.shop, "job", anyService)
	vm := w.caller(w.shop, "job")
	conn := vm.open("db:80")
	for _, p := range []path{
		{w.Node(), w.replica.Addr()}, {w.Node(), w.replica.Pod.Addr(lab.HealthPort)}, {vm.Host, vm.proxy}, {vm.Host, vm.agent.HealthAddr},
	} {
		for _, text := range []string{
			"", "GET / HTTP/1.0\r\n\r\n", "SSH-2.0-OpenSSH\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
			"\x16\x03\x01\x02\x00\x01", "\x05\x01\x00\x05\x01\x00\x03\xff", strings.Repeat("\xff\x00", 50_000),
		} {
			stray := p.Connect(p.addr)
			fmt.Fprint(stray, text)
			_ = stray.CloseWrite() // it may have been reset already
			if _, err := io.Copy(io.Discard, stray); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("%s never closed a connection that sent %.20q", p.addr, text)
			}
		}
	}
	w.wantAlive(conn)
	vm.waitCall("db:80", "db")
}
