package faults

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/meshcon/meshcon/meshcon/e2e/internal/lab"
)

func TestNginxLogsTheCallerFromThePROXYHeader(t *testing.T) {
	const sniPort = 15443
	w := newWorld(t, 2)
	w.Apply(w.shop, `{apiVersion: meshcon.io/v1alpha1, kind: RemoteWorkload, metadata: {name: hello, annotations: {meshcon.io/expose: "true"}},
		spec: {principals: [{serviceAccount: hello}], ports: [{name: https, port: 443}]}}`)
	vm, addr, dir := w.Remote(), w.Loopback(), w.TempDir()
	cert := w.newCA().issue("hello", time.Hour)
	nginx := vm.Command("nginx", "-e", "stderr", "-p", dir, "-c", w.File("nginx.conf", fmt.Sprintf(`
		daemon off; pid %[1]s/pid; error_log stderr;
		events {}
		http {
			log_format caller '$uri $proxy_protocol_addr $remote_addr';
			access_log %[1]s/access.log caller;
			client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
			server { listen %[2]s ssl proxy_protocol; ssl_certificate %[3]s; ssl_certificate_key %[4]s; return 204; }
		}`, dir, addr, w.File("tls.crt", cert.certPEM), w.File("tls.key", cert.keyPEM)))).Start()

	// Only the first replica has a tunnel, so the other must forward.
	near, far := w.replicas[0], w.replicas[1]
	w.gateway.StartAgent(vm, w.shop, "hello", "--gateway", near.Addr(), "--port", "https="+addr, "--proxy-protocol", "https", "--dial-from", "127.0.0.6")
	w.caller("job")
	laptop, forward := w.Remote(), w.Loopback()
	w.gateway.StartAgent(laptop, w.shop, "job", "--gateway", far.Addr(), "--forward", forward+":hello:443")

	for _, c := range []struct {
		path     string
		from     *lab.Host
		to, want string
	}{
		{"/service", w.web.Host, w.ServiceAddr(w.shop, "hello", 443), w.web.IP.String()},
		{"/shared", w.web.Host, near.Pod.Addr(sniPort), w.web.IP.String()},
		{"/forwarded", w.web.Host, far.Pod.Addr(sniPort), w.web.IP.String()},
		{"/workload", laptop, forward, "0.0.0.0"},
	} {
		w.Eventually("a call of "+c.path, func() error {
			conn, err := c.from.Dial(c.to)
			if err != nil {
				return err
			}
			return getOverTLS(conn, "hello."+w.shop, c.path)
		})
		w.Eventually("nginx to log the caller of "+c.path, func() error {
			log, err := os.ReadFile(dir + "/access.log")
			if !strings.Contains(string(log), c.path+" "+c.want+" 127.0.0.6\n") {
				return fmt.Errorf("want %s in %q (%w)", c.want, log, err)
			}
			return nil
		})
	}
	w.Must(lab.Is(nginx.Log(), "")) // the probe broke no rule of the protocol
}

func getOverTLS(conn net.Conn, name, path string) error {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	client := tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}) //nolint:gosec // the name only picks the Service
	if _, err := fmt.Fprintf(client, "GET %s HTTP/1.0\r\n\r\n", path); err != nil {
		return err
	}
	_, err := io.ReadFull(client, make([]byte, len("HTTP/1.1 204")))
	return err
}
