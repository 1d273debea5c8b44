package httproute

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/net/http2"

	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/discovery/fixture"
	"github.com/meshcon/meshcon/meshcon/internal/route"
	"github.com/meshcon/meshcon/pkg/apis/v1alpha1"
	"github.com/meshcon/meshcon/pkg/relay"
)

const istioRetries = `retryPolicy: {numRetries: 2, retryOn: "connect-failure,refused-stream,unavailable,cancelled"}`

// A Transport would send this GET again, since the connection had been used before.
func TestARequestThatMayHaveRunIsNotRepeatedWithoutAPolicy(t *testing.T) {
	for action, want := range map[string]string{istioRetries: "503 meshcon:", `retryPolicy: {retryOn: reset}`: "200 3"} {
		test(t, action, func(_ *testing.T, r *rig) {
			var requests atomic.Int32
			r.deploy("http", r.app(func(w http.ResponseWriter, _ *http.Request) {
				n := requests.Add(1)
				if n == 2 {
					panic(http.ErrAbortHandler)
				}
				_, _ = fmt.Fprint(w, n)
			}))
			c := r.connect("job")
			c.send(get).expect("200 1")
			c.send(get).expect(want)
		})
	}
}

func TestAStreamThatAServerTurnsAwayUnreadIsRetried(t *testing.T) {
	for _, turnAway := range []func(*http2.Framer, uint32) error{
		func(f *http2.Framer, id uint32) error { return f.WriteRSTStream(id, http2.ErrCodeRefusedStream) },
		func(f *http2.Framer, _ uint32) error { return f.WriteGoAway(0, http2.ErrCodeNo, nil) },
	} {
		test(t, istioRetries, func(t *testing.T, r *rig) {
			var streams atomic.Int32
			r.deploy("grpc", func(conn net.Conn) {
				// The pipe has no buffer, so reading must go on beside writing.
				frames, opened := http2.NewFramer(conn, conn), make(chan uint32, 10)
				defer close(opened)
				go func() {
					_ = frames.WriteSettings() // a failure shows in the count
					for id := range opened {
						_ = turnAway(frames, id)
					}
				}()
				_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
				for frame, err := frames.ReadFrame(); err == nil; frame, err = frames.ReadFrame() {
					if frame.Header().Type == http2.FrameHeaders {
						streams.Add(1)
						opened <- frame.Header().StreamID
					}
				}
			})
			r.connect("job").send(get).expect("503")
			if n := streams.Load(); n != 3 {
				t.Errorf("there were %d attempts, want 3", n)
			}
		})
	}
}

func TestEndpointsThatTakeNoConnectionFailNoRequest(t *testing.T) {
	test(t, "", func(_ *testing.T, r *rig) {
		r.deploy("http", nil, nil, nil, r.app(func(w http.ResponseWriter, req *http.Request) { _, _ = io.CopyN(w, req.Body, 2) }))
		for c := r.connect("job"); len(r.dials) < 20; time.Sleep(2 * backendIdle) {
			c.send("POST / HTTP/1.1\r\nHost: api\r\nContent-Length: 2\r\n\r\nhi").expect("200 hi")
		}
	})
}

func TestRequestsOnOneConnectionAreSpreadAndPoolsAreNotShared(t *testing.T) {
	for _, port := range []string{"http", "http2"} {
		test(t, "", func(_ *testing.T, r *rig) {
			r.deploy(port, r.app(says("hi")), r.app(says("hi")))
			for _, workload := range []string{"job", "job", "other"} {
				c := r.connect(workload)
				for range 50 {
					c.send(get).expect("200 hi")
				}
			}
			r.expectBackends("job job other other", 4)
			time.Sleep(backendIdle + sweepInterval)
			r.expectBackends("job job other other", 0)
		})
	}
}

func TestARetryBeginsWhileTheCallerIsStillSending(t *testing.T) {
	for _, port := range []string{"http", "http2"} {
		test(t, `retryPolicy: {retryOn: 5xx}`, func(_ *testing.T, r *rig) {
			var requests atomic.Int32
			r.deploy(port, r.app(func(w http.ResponseWriter, req *http.Request) {
				if requests.Add(1) == 1 {
					_, _ = io.CopyN(io.Discard, req.Body, 3)
					w.Header().Set("Connection", "close")
					w.WriteHeader(http.StatusServiceUnavailable)
					return
				}
				body, _ := io.ReadAll(req.Body)
				_, _ = fmt.Fprintf(w, "%s, %s.", body, req.Trailer.Get("Sum"))
			}))
			c := r.connect("job").send("POST / HTTP/1.1\r\nHost: api\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n3\r\none\r\n")
			time.Sleep(time.Second)
			c.send("4\r\n two\r\n0\r\nSum: 7\r\n\r\n").expect("200 one two, 7.")
		})
	}
}

func TestTheTimeoutRunsFromTheEndOfTheRequestToTheEndOfTheAnswer(t *testing.T) {
	test(t, `timeout: 1s`, func(t *testing.T, r *rig) {
		r.deploy("http", r.app(func(w http.ResponseWriter, req *http.Request) {
			_, _ = io.Copy(io.Discard, req.Body)
			w.Header().Set("Content-Length", "10")
			w.Write([]byte("half"))
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}))
		c := r.connect("job").send("POST / HTTP/1.0\r\nContent-Length: 2\r\n\r\na")
		time.Sleep(time.Minute)
		c.send("b")
		began := time.Now()
		if line, err := c.in.ReadString('\n'); !strings.Contains(line, "200") || time.Since(began) > time.Second/10 {
			t.Fatalf("the answer began with %q (%v) after %v", line, err, time.Since(began))
		}
		if _, err := io.ReadAll(c.in); !errors.Is(err, syscall.ECONNRESET) || time.Since(began) != time.Second {
			t.Errorf("it ended with %v after %v, want a reset after 1s", err, time.Since(began))
		}
	})
}

func TestACutAnswerResetsTheCaller(t *testing.T) {
	test(t, "", func(t *testing.T, r *rig) {
		r.deploy("http", func(conn net.Conn) {
			_, _ = http.ReadRequest(bufio.NewReader(conn))
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nhalf")
			time.Sleep(time.Second)
			relay.Reset(conn)
		})
		if text, err := io.ReadAll(r.connect("job").send("GET / HTTP/1.0\r\n\r\n")); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %q and %v, want a reset", text, err)
		}
	})
}

func TestABodyIsAskedForOnlyWhenTheBackendWantsIt(t *testing.T) {
	test(t, "", func(_ *testing.T, r *rig) {
		r.deploy("http", r.app(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/full" {
				w.WriteHeader(http.StatusRequestEntityTooLarge)
				return
			}
			_, _ = io.CopyN(w, req.Body, 2)
		}))
		const head = " HTTP/1.1\r\nHost: api\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
		r.connect("job").send("PUT /full" + head).expect("413")
		c := r.connect("job").send("PUT /" + head)
		c.expect("100")
		synctest.Wait()
		_, _ = c.Write([]byte("hi"))
		for line, _ := c.in.Peek(12); string(line) == "HTTP/1.1 100"; line, _ = c.in.Peek(12) {
			c.expect("100") // the server's own may cross the backend's
		}
		c.expect("200 hi")
	})
}

func TestCallersAreSentAwayBetweenRequests(t *testing.T) {
	for _, sendAway := range []func(*rig){(*rig).Retire, func(r *rig) { r.setRouting("job", v1alpha1.RoutingKubernetes) }} {
		test(t, "", func(t *testing.T, r *rig) {
			r.deploy("http", r.app(func(w http.ResponseWriter, req *http.Request) {
				if req.URL.Path == "/slow" {
					time.Sleep(10 * time.Second)
				}
				w.Write([]byte("hi"))
			}))
			idle, busy, slow := r.connect("job"), r.connect("job"), r.connect("job")
			slow.send("GET /slow HTTP/1.1\r\nHost: api\r\n\r\n")
			synctest.Wait()
			idle.send(get).expect("200")
			busy.send(get).expect("200")
			sendAway(r)
			time.Sleep(sweepInterval + time.Millisecond)
			if !busy.send(get).expect("200") || !slow.expect("200 hi") {
				t.Error("an answer did not ask to close its connection")
			}
			if _, err := idle.in.ReadByte(); !errors.Is(err, io.EOF) {
				t.Errorf("the idle connection ended with %v", err)
			}
			time.Sleep(2 * sweepInterval)
			synctest.Wait()
			if r.open != 0 {
				t.Errorf("%d connections to the backend are left", r.open)
			}
		})
	}
}

func TestASlowMirrorHoldsUpNoRequestAndIsBounded(t *testing.T) {
	test(t, `requestMirrorPolicies: [{cluster: `+apiCluster+`}]`, func(t *testing.T, r *rig) {
		var copies atomic.Int32
		r.deploy("http", r.app(func(_ http.ResponseWriter, req *http.Request) {
			if n, _ := io.Copy(io.Discard, req.Body); req.Host == "api-shadow" && n == maxKeptBody {
				copies.Add(1)
				<-req.Context().Done()
			}
		}))
		c, began := r.connect("job"), time.Now()
		request := fmt.Sprintf("POST / HTTP/1.1\r\nHost: api\r\nContent-Length: %d\r\n\r\n%s", maxKeptBody, make([]byte, maxKeptBody))
		for range 60 {
			c.send(request).expect("200")
		}
		synctest.Wait()
		held := copies.Load()
		if time.Since(began) > 0 || held < 40 || int(held)*maxKeptBody > maxMirroredBlocks*blockSize*4/5 {
			t.Errorf("after %v the mirror holds %d copies", time.Since(began), held)
		}
		time.Sleep(mirrorTimeout + time.Second)
		c.send(request).expect("200")
		synctest.Wait()
		if failures := testutil.ToFloat64(r.metrics.unmirrored); copies.Load() != held+1 || failures != 60 {
			t.Errorf("after the timeout there have been %d copies, and %v failures", copies.Load(), failures)
		}
	})
}

func TestSeriesAreBoundedAndEnd(t *testing.T) {
	test(t, "", func(t *testing.T, r *rig) {
		r.deploy("http", r.app(func(w http.ResponseWriter, req *http.Request) {
			status, _ := strconv.Atoi(req.URL.Path[1:])
			w.WriteHeader(status)
		}))
		c := r.connect("job")
		for status := 400; status < 1000; status++ {
			c.send(fmt.Sprintf("GET /%d HTTP/1.1\r\nHost: api\r\n\r\n", status)).expect(strconv.Itoa(status))
		}
		synctest.Wait()
		if n := testutil.CollectAndCount(r.metrics.requests); n != maxSeries+4 {
			t.Errorf("there are %d series, want %d and one for each further class of status", n, maxSeries)
		}
		time.Sleep(seriesIdle + problemsInterval)
		if n := testutil.CollectAndCount(r.metrics.requests) + testutil.CollectAndCount(r.metrics.durations); n != 0 {
			t.Errorf("%d series are left", n)
		}
	})
}

func TestOnlyCallsToAnHTTPPortOfAServiceWithNoWaypointAreTaken(t *testing.T) {
	type call = route.Destination
	for name, c := range map[string]struct {
		edit func(*discovery.Workload, *call)
		want bool
	}{
		"http":            {func(*discovery.Workload, *call) {}, true},
		"h2c":             {func(_ *discovery.Workload, d *call) { d.Port.Name, d.Port.AppProtocol = "web", "kubernetes.io/h2c" }, true},
		"default routing": {func(w *discovery.Workload, _ *call) { w.Spec.Routing = "" }, false},
		"no protocol":     {func(_ *discovery.Workload, d *call) { d.Port.Name = "web" }, false},
		"https":           {func(_ *discovery.Workload, d *call) { d.Port.Name = "https" }, false},
		"UDP":             {func(_ *discovery.Workload, d *call) { d.Port = fixture.UDPPort("http", 80) }, false},
		"one pod":         {func(_ *discovery.Workload, d *call) { d.Host = "api-0" }, false},
		"a waypoint":      {func(_ *discovery.Workload, d *call) { d.Service.Waypoint.Use.Name = "way" }, false},
		"a missing one":   {func(_ *discovery.Workload, d *call) { d.Service.Waypoint.Use.Name = "lost" }, false},
	} {
		test(t, "", func(t *testing.T, r *rig) {
			r.cfg.Mirror.SetService(fixture.Key("shop/way"), fixture.Service("shop/way"))
			w, d := *r.cfg.Mirror.Workload(fixture.Key("shop/job")), call{Service: fixture.Service("shop/api"), Port: fixture.TCPPort("http", 80)}
			d.Service.ClusterIPs = fixture.Addrs("10.96.0.9")
			if c.edit(&w, &d); r.Takes(&w, d) != c.want {
				t.Errorf("%s: want %v", name, c.want)
			}
		})
	}
}
