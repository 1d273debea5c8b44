package agentcmd

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// onPlatform returns the options for a command line, where only the given variables of a platform are set.
func onPlatform(t *testing.T, env, args string) *options {
	for _, pair := range os.Environ() {
		name, _, _ := strings.Cut(pair, "=")
		for _, prefix := range []string{"K_", "CLOUD_RUN_", "WORKLOAD_", "PORT"} {
			if strings.HasPrefix(name, prefix) {
				t.Setenv(name, "")
				os.Unsetenv(name)
			}
		}
	}
	for pair := range strings.FieldsSeq(env) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
	o, flags := &options{serving: true}, pflag.NewFlagSet("", pflag.ContinueOnError)
	o.addConnectionFlags(flags)
	o.addServingFlags(flags)
	o.addIngressFlags(flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	o.applyPlatform()
	return o
}

func TestAPlatformsVariablesFillInWhatFlagsLeave(t *testing.T) {
	const service = "K_SERVICE=hello K_REVISION=hello-1 PORT=8080 WORKLOAD_NAMESPACE=shop PORT_http=81 PORT_RANGE=1-9"
	for _, c := range []struct{ env, args, want string }{
		{"PORT=80 PORT_http=81", "--health-addr 1", `"" "" "" [] "" "1" false`},
		{"PORT=80", "--allow-caller a@b", `"" "" "" [] ":15009" "" false`},
		{"WORKLOAD_NAMESPACE=shop WORKLOAD_NAME=vm PORT_ssh=22", "", `"shop/vm" "" "" ["ssh=22"] "" "" false`},
		{service, "--health-addr 1", `"shop/hello" "hello-1" "google" ["http=81"] "" ":1" true`},
		{service, "--allow-caller a@b", `"shop/hello" "hello-1" "google" ["http=81"] ":8080" "" true`},
		{service, "--workload a/b --instance i --token-file f --port x=1 --serve-addr 2 --health-addr [::1]:3", `"a/b" "i" "" ["x=1"] ":2" "[::1]:3" true`},
		{"CLOUD_RUN_JOB=j CLOUD_RUN_EXECUTION=j-x CLOUD_RUN_TASK_INDEX=2 WORKLOAD_NAMESPACE=shop", "", `"shop/j" "j-x-2" "google" [] "" "" true`},
		{"CLOUD_RUN_WORKER_POOL=p", "", `"" "p" "google" [] "" "" true`},
	} {
		o := onPlatform(t, c.env, c.args)
		if got := fmt.Sprintf("%q %q %q %q %q %q %v", o.Workload, o.Instance, o.tokenPlatform, o.ports, o.Ingress.Addr, o.HealthAddr, o.Sidecar); got != c.want {
			t.Errorf("%s %s:\n got %s\nwant %s", c.env, c.args, got, c.want)
		}
	}
}

func TestPlatformMistakesNameTheFix(t *testing.T) {
	for args, want := range map[string]string{
		"--serve-addr 15009":                               "needs --allow-caller",
		"--allow-caller *":                                 "not an email address",
		"--allow-caller serviceAccount:a@b":                "not an email address",
		"--allow-caller a@b --google-issuer http://a.test": "https://",
		"--allow-caller a@b --forward 1:db:1":              "--gateway is required",
		"--allow-caller a@b --serve-url a.run.app":         "write https://HOST",
		"--token-source aws":                               "google or github",
		"--token-source github --token-file f":             "keep one",
	} {
		cfg, err := onPlatform(t, "", args).config()
		if err == nil {
			err = cfg.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestTheSamplesGiveTheAgentValidFlags(t *testing.T) {
	for _, sample := range []string{"sidecar/service.yaml", "sidecar/service-tunnel.yaml", "job/job.yaml"} {
		text, err := os.ReadFile("../../../samples/cloud-run-" + sample)
		if err != nil {
			t.Fatal(err)
		}
		args := regexp.MustCompile(`--[a-z-]+=\S+`).FindAllString(string(text), -1)
		cfg, err := onPlatform(t, "K_SERVICE=sample PORT=15009", "--gateway gateway.test:15441 "+strings.Join(args, " ")).config()
		if err == nil {
			err = cfg.Validate()
		}
		if err != nil {
			t.Errorf("%s: %v", sample, err)
		}
	}
}
