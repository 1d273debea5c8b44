package child

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestProxyVariablesAreReplacedInBothCases(t *testing.T) {
	got := ProxyEnv([]string{
		"HOME=/home/me", "https_proxy=http://corp:3128", "All_Proxy=x", "GCE_METADATA_HOST=metadata.invalid:80",
		"no_proxy=.corp.invalid, localhost,*,.svc,.cluster.local,db.shop.svc.corp,",
	}, "[::]:1080")
	exempt := strings.Join(neverProxied, ",") + ",metadata.invalid,.corp.invalid"
	want := []string{
		"HOME=/home/me", "GCE_METADATA_HOST=metadata.invalid:80",
		"HTTP_PROXY=http://127.0.0.1:1080", "http_proxy=http://127.0.0.1:1080",
		"HTTPS_PROXY=http://127.0.0.1:1080", "https_proxy=http://127.0.0.1:1080",
		"ALL_PROXY=http://127.0.0.1:1080", "all_proxy=http://127.0.0.1:1080",
		"NO_PROXY=" + exempt, "no_proxy=" + exempt,
		"NODE_USE_ENV_PROXY=1",
		"JAVA_TOOL_OPTIONS=-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=1080 -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=1080" +
			" -Dhttp.nonProxyHosts=localhost|127.*|127.0.0.1|[::1]|169.254.169.254|metadata|metadata.google.internal|metadata.invalid|*.metadata.invalid|*.corp.invalid",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheUsersOwnSettingsForJavaAndNodeAreKept(t *testing.T) {
	const own = `-Xmx1g -Dname="a  b" -Dhttp.nonProxyHosts='*.corp.invalid|*.svc'`
	env := ProxyEnv([]string{"JAVA_TOOL_OPTIONS=" + own, "NODE_USE_ENV_PROXY=0", "NO_PROXY=10.0.0.0/8,a b"}, "127.0.0.1:1")
	added, kept := strings.CutPrefix(env[len(env)-1], "JAVA_TOOL_OPTIONS="+own+" ")
	if !kept || !slices.Contains(env, "NODE_USE_ENV_PROXY=0") || !strings.Contains(added, "|*.corp.invalid|") ||
		strings.Contains(added, "svc") || strings.Contains(added, "/8") || len(strings.Fields(added)) != 5 {
		t.Errorf("got %q", env)
	}
}

func FuzzASecondWrapperReplacesTheFirst(f *testing.F) {
	f.Add("", "")
	f.Add("-Xmx1g -Dhttp.proxyHost=corp -Dhttp.nonProxyHosts=a|*.b ", "c.invalid,.d,::2,"+strings.Repeat("e", 600))
	f.Fuzz(func(t *testing.T, options, noProxy string) {
		env := []string{"JAVA_TOOL_OPTIONS=" + options, "NO_PROXY=" + noProxy}
		once, twice := ProxyEnv(env, "[::1]:2"), ProxyEnv(ProxyEnv(env, "127.0.0.1:1"), "[::1]:2")
		if diff := cmp.Diff(once, twice); diff != "" {
			t.Error(diff)
		}
		if java := once[len(once)-1]; len(java) > len(options)+700 {
			t.Errorf("the options grew to %d bytes", len(java))
		}
	})
}

func FuzzNoProxy(f *testing.F) {
	f.Add("a.invalid, *.SVC ,*,,10.0.0.0/8,.local")
	f.Fuzz(func(t *testing.T, list string) {
		exempt := addExemptions(slices.Clone(neverProxied), list)
		for _, entry := range exempt {
			if slices.Contains([]string{"", "*", ".svc", "cluster.local", ".local"}, strings.ToLower(entry)) || strings.Contains(entry, ",") {
				t.Errorf("%q exempts %q", list, entry)
			}
		}
		if again := addExemptions(slices.Clone(exempt), strings.Join(exempt, ",")); !slices.Equal(again, exempt) {
			t.Errorf("a second wrapper turns %q into %q", exempt, again)
		}
	})
}

func TestSignalsArePassedOnAndTheStatusIsReturned(t *testing.T) {
	// The command signals its parent, which is this test.
	const await = "; for i in $(seq 600); do sleep 0.05; done"
	for _, c := range []struct {
		script     string
		status     int
		terminated bool
	}{
		{"exit $WANT", 3, false},
		{"kill -KILL $$", 137, false},
		{"trap 'exit 10' USR1; kill -USR1 $PPID" + await, 10, false},
		{"trap 'exit 14' ALRM; kill -ALRM $PPID" + await, 14, false},
		{"trap 'exit 28' WINCH; kill -WINCH $PPID" + await, 28, false},
		{"trap 'exit 15' TERM; kill -TERM $PPID" + await, 15, true},
	} {
		terminated := false
		status, err := Run([]string{"sh", "-c", c.script}, append(os.Environ(), "WANT=3"), Hooks{Terminating: func() { terminated = true }})
		if status != c.status || terminated != c.terminated || err != nil {
			t.Errorf("%s: status %d, terminated %v, %v", c.script, status, terminated, err)
		}
	}
}
