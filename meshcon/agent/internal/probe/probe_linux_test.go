package probe

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
)

func TestALocalAppIsDialledOnceAndItsEndIsSeenAtOnce(t *testing.T) {
	for _, bind := range []struct{ network, addr string }{{"tcp", "127.0.0.1:0"}, {"tcp", "[::1]:0"}, {"tcp4", ":0"}, {"tcp6", ":0"}, {"tcp", ":0"}} {
		l, err := net.Listen(bind.network, bind.addr)
		if err != nil {
			t.Fatal(err)
		}
		_, number, _ := net.SplitHostPort(l.Addr().String())
		port := NewPort(new(app.Dialer), "localhost:"+number)
		connect, probes := port.connect, 0
		port.connect = func(ctx context.Context, network, addr string) (net.Conn, error) {
			probes++
			return connect(ctx, network, addr)
		}
		for range 5 {
			if err := port.Check(t.Context()); err != nil || probes != 1 {
				t.Errorf("%v: %v after %d connections", bind, err, probes)
			}
		}
		port.open.first = time.Now().Add(-time.Hour) // long enough for the longest quiet
		l.Close()
		if port.Check(t.Context()) == nil {
			t.Errorf("%v: a closed port passed", bind)
		}
	}
}

func TestACommand(t *testing.T) {
	expect(t, "exec:true", "")
	expect(t, " EXEC: test a:b = a:b\r\n", "")
	expect(t, "exec: ", "there is no command")
	expect(t, "exec:PASSWORD=hunter2 false", "failed (exit status 1)")
	expect(t, "exec:echo a; echo standby >&2; exit 3", "failed (exit status 3): a standby")
	expect(t, "exec:no-such-program", "not found")
	expect(t, "exec:head -c 50000000 /dev/zero", "")
}

func TestACommandIsBoundedAndLeavesNothingRunning(t *testing.T) {
	for script, want := range map[string]string{"yes": "did not finish in 2s: y y y", "wait": "did not finish", "exit 1": "exit status 1"} {
		file := filepath.Join(t.TempDir(), "pid")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		err := commandCheck("sleep 60 >/dev/null 2>&1 & echo $! >" + file + "; " + script)(ctx)
		cancel()
		if err == nil || !strings.Contains(err.Error(), want) || len(err.Error()) > 500 {
			t.Errorf("%s: got %v", script, err)
		}
		pid, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		fake.Eventually(t, "the end of what the command started", func() bool {
			line, _ := os.ReadFile("/proc/" + strings.TrimSpace(string(pid)) + "/cmdline") // a zombie's is empty
			return len(line) == 0
		})
	}
}
