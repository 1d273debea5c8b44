package reverse

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"time"
)

// dial returns an HTTP/1.1 connection to a proxy, behind which app speaks h2c.
func dial(t *testing.T, app http.HandlerFunc) (net.Conn, func() string) {
	back := httptest.NewUnstartedServer(app)
	back.Config.Protocols = new(http.Protocols)
	back.Config.Protocols.SetUnencryptedHTTP2(true)
	back.Start()
	t.Cleanup(back.Close)
	front := httptest.NewServer(&Proxy{
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL.Scheme, pr.Out.URL.Host = "http", back.Listener.Addr().String()
		},
		Transport: &http.Transport{Protocols: back.Config.Protocols},
	})
	t.Cleanup(front.Close)
	conn, err := net.Dial("tcp", front.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	conn.SetDeadline(time.Now().Add(30 * time.Second))
	answers := bufio.NewReader(conn)
	return conn, func() string {
		resp, err := http.ReadResponse(answers, nil)
		if err != nil {
			return err.Error()
		}
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		return string(body)
	}
}

func TestTheRestOfAnAnsweredUploadIsNoRequest(t *testing.T) {
	conn, answer := dial(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL.Path) })
	const rest = "GET /body HTTP/1.1\r\nHost: a\r\n\r\n"
	fmt.Fprintf(conn, "POST /first HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\nx", len(rest)+1)
	if got := answer(); got != "/first" {
		t.Fatalf("with the upload open, got %q", got)
	}
	fmt.Fprint(conn, rest+"\r\n0\r\n\r\nGET /second HTTP/1.1\r\nHost: a\r\n\r\n")
	if got := answer(); got != "/second" && !strings.Contains(got, "EOF") && !strings.Contains(got, "reset") {
		t.Errorf("then got %q", got)
	}
}

func TestARequestsTrailersPass(t *testing.T) {
	conn, answer := dial(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s", body, r.Trailer.Get("Sum"))
	})
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n2\r\nhi\r\n0\r\nSum: 7\r\n\r\n")
	if got := answer(); got != "hi 7" {
		t.Errorf("got %q", got)
	}
}

func TestThePathIsNotEncodedAfresh(t *testing.T) {
	conn, answer := dial(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RequestURI) })
	for _, target := range []string{"/%2F/a|b?c|d", "//a/%2f", "/a?"} {
		fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: a\r\n\r\n", target)
		if got := answer(); got != target {
			t.Errorf("%s arrived as %s", target, got)
		}
	}
}
