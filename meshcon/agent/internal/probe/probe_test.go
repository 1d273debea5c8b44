package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/meshcon/meshcon/meshcon/agent/internal/app"
	"github.com/meshcon/meshcon/meshcon/agent/internal/fake"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// expect probes url, which must pass if want is empty, and otherwise fail with those words.
func expect(t *testing.T, url, want string) {
	t.Helper()
	check, err := Parse(url, new(app.Dialer))
	if err == nil {
		err = check(t.Context())
	}
	if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2")) {
		t.Errorf("%s: got %v, want %q", url, err, want)
	}
}

func TestAWrongURLIsExplained(t *testing.T) {
	expect(t, "localhost:8080", "not a URL")
	expect(t, "/healthz", "not a URL")
	expect(t, "https://localhost/", "https:// cannot be probed")
	expect(t, "grpc://localhost", "no port")
	expect(t, "tcp://localhost:0", "not a port")
	expect(t, "http://u:hunter2@localhost:65536/", "not a port")
}

func TestNoneAlwaysPasses(t *testing.T) {
	expect(t, "none", "")
	expect(t, "None\r", "")
}

func TestAnAppThatStaysUnreadyIsProbedOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		probes := 0
		Watch(ctx, func(context.Context) error { probes++; return errors.New("a standby") }, func(error) {})
		if probes < 3600 || probes > 3600+quickRetries {
			t.Errorf("%d probes in an hour", probes)
		}
	})
}

func TestTCP(t *testing.T) {
	addr := fake.Serve(t, func(net.Conn) {})
	expect(t, "tcp://"+addr, "")
	expect(t, "tcp://"+strings.TrimPrefix(addr, "127.0.0.1"), "")
	expect(t, "tcp://"+fake.Closed, "refused")
}

func TestHTTP(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Location", "/500")
		w.WriteHeader(status)
	}))
	defer app.Close()
	expect(t, app.URL+"/204", "")
	expect(t, app.URL+"/302", "")
	expect(t, app.URL+"/400", "answered 400")
	expect(t, app.URL+"/503?key=hunter2", "/503 answered 503 Service Unavailable")
	expect(t, "http://u:hunter2@"+fake.Closed+"/?key=hunter2", "refused")
}

func serveGRPC(t *testing.T, server *grpc.Server) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return "grpc://" + l.Addr().String()
}

func TestGRPCAgainstTheRealServer(t *testing.T) {
	server, statuses := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(server, statuses)
	statuses.SetServingStatus("shop.Cart", healthpb.HealthCheckResponse_SERVING)
	statuses.SetServingStatus("shop.Pay", healthpb.HealthCheckResponse_NOT_SERVING)
	url := serveGRPC(t, server)
	expect(t, url, "")
	expect(t, url+"/shop.Cart", "")
	expect(t, url+"/shop.Pay", "not SERVING")
	expect(t, url+"/shop.Typo", "does not know that service")
	expect(t, serveGRPC(t, grpc.NewServer()), "has no grpc.health.v1.Health")

	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	expect(t, "grpc://"+web.Listener.Addr().String(), "gRPC health check of")
}

func TestWatchForgivesOneFailureOfAReadyApp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		script, began := "fpfpfhp", time.Now() // pass, fail or hang
		var reports []string
		Watch(ctx, func(ctx context.Context) error {
			if script == "" {
				cancel()
				return ctx.Err()
			}
			step := script[0]
			script = script[1:]
			switch step {
			case 'f':
				return errors.New("down")
			case 'h':
				<-ctx.Done()
			}
			return ctx.Err()
		}, func(err error) {
			reports = append(reports, time.Since(began).String()+" "+strconv.FormatBool(err == nil))
		})
		if want := []string{"0s false", "250ms true", "1.5s true", "4.75s false", "5s true"}; !slices.Equal(reports, want) {
			t.Errorf("got %q, want %q", reports, want)
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"http://:80/x?y", "grpc://[::1]:9/a.B", "tcp://h:0", "u:p@h", "http://[]:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if check, err := Parse(s, new(app.Dialer)); (check == nil) == (err == nil) {
			t.Errorf("want a check or an error, got %v", err)
		}
	})
}

// The protobuf library is the model: what it can read, we must judge as it does.
func FuzzGRPCReply(f *testing.F) {
	for _, seed := range []string{"", "\x08\x01", "\x08\x02", "\x08\x01\x08\x02", "\x12\x01x\x08\x01", "\x08\x81\x80\x80\x80\x10", "\x08"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		_ = judgeReply(message) // unframed, it must only not panic
		err := judgeReply(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...))
		var reply healthpb.HealthCheckResponse
		if proto.Unmarshal(message, &reply) == nil && (err == nil) != (reply.Status == healthpb.HealthCheckResponse_SERVING) {
			t.Errorf("got %v for %v", err, &reply)
		}
	})
}
