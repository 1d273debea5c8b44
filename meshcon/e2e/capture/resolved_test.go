package capture

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

const busConfig = `<busconfig><type>system</type><listen>unix:path=/run/dbus/system_bus_socket</listen><auth>EXTERNAL</auth>
<policy context="default"><allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`

// startResolved makes the machine look names up as Ubuntu and Fedora do: through the real systemd-resolved,
// by its stub address or, for the C library, by its socket.
func (m *machine) startResolved() *lab.Process {
	w := m.w
	w.t.Helper()
	program, err := exec.LookPath("systemd-resolved")
	w.Must(err)
	program, err = filepath.EvalSymlinks(program)
	w.Must(err)
	unpacked, _, _ := strings.Cut(strings.Replace(program, "/usr/lib/", "/lib/", 1), "/lib/systemd/")
	libraries, err := filepath.Glob(unpacked + "/usr/lib/*-linux-gnu")
	w.Must(err)
	m.write("/etc/ld.so.conf", libraries[0]+"\n"+libraries[0]+"/systemd\ninclude /etc/ld.so.conf.d/*.conf\n")
	m.asRoot("/sbin/ldconfig", "-X", "-i")

	// The sandbox has only one user ID.
	users, err := os.ReadFile("/etc/passwd")
	w.Must(err)
	m.write("/etc/passwd", "root:x:0:0::/:\nsystemd-resolve:x:0:0::/:\n"+string(users))
	m.write("/etc/machine-id", "0123456789abcdef0123456789abcdef\n")
	m.write("/etc/systemd/resolved.conf", "[Resolve]\nDNS="+m.router.String()+"\nDomains=example.com\nFallbackDNS=\nLLMNR=no\nMulticastDNS=no\n")
	m.write("/run/systemd/made", "") // resolved makes only its own folder in there
	m.write("/run/dbus/config", busConfig)
	bus := m.Command("dbus-daemon", "--config-file=/run/dbus/config", "--print-address")
	bus.Privileged = true
	bus.Start().WaitLog("unix:path=")

	m.write("/etc/resolv.conf", "nameserver 127.0.0.53\n")
	resolved := m.Command(program)
	resolved.Privileged, resolved.Env = true, []string{"SYSTEMD_LOG_TARGET=console", "LD_LIBRARY_PATH=" + libraries[0] + "/systemd"}
	resolved.Start()
	w.waitOutput(m.plain("dig", "+short", "+time=1", "+tries=1", outsideName), m.router.String())
	m.asRoot("ln", "-sf", "/run/systemd/resolve/stub-resolv.conf", "/etc/resolv.conf")
	m.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files resolve\n")
	w.wantOutput(m.plain("curl", "-sS", m.web), "outside") // so the C library does use the socket
	m.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files resolve [!UNAVAIL=return] dns\n")
	return resolved
}
