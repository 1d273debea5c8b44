package httproute

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/backend"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/quota"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
	"github.com/meshcon/meshcon/meshcon/internal/route"
)

const (
	postHead    = "POST / HTTP/1.1\r\nHost: api\r\n"
	post        = postHead + "Content-Length: 2\r\n\r\nhi"
	chunkedPost = postHead + "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"
)

func TestTheGatewaysOwnAnswersKeepAConnectionOnlyAfterAWholeBody(t *testing.T) {
	for rule, want := range map[string]string{
		`match: {prefix: /}, route: {cluster: ` + apiCluster + `}`:                                 "503",
		`match: {prefix: /other}, directResponse: {status: 200}`:                                   "404",
		`match: {prefix: /}, redirect: {pathRedirect: /there}`:                                     "301",
		`match: {prefix: /}, directResponse: {status: 418}, responseHeadersToRemove: [connection]`: "418",
	} {
		test(t, "", func(t *testing.T, r *rig) {
			r.SetRoutes("[{" + rule + "}]")
			r.deploy("http")
			c := r.connect("job")
			if c.send(post).expect(want) || c.send(chunkedPost+"0\r\n\r\n").expect(want) {
				t.Errorf("%s: a whole body ended its connection", rule)
			}
			for _, request := range []string{chunkedPost + "zz\r\n" + get, chunkedPost} {
				c := r.connect("job")
				closing := c.send(request).expect(want)
				if rest, err := io.ReadAll(c.in); !closing || len(rest) > 0 || err != nil {
					t.Errorf("%s: after %q, closing is %v, and then came %q (%v)", rule, request, closing, rest, err)
				}
			}
		})
	}
}

func TestATimeoutRunsWhileNoEndpointTakesTheBody(t *testing.T) {
	for _, action := range []string{`timeout: 1s`, `retryPolicy: {perTryTimeout: 1s}`} {
		test(t, action, func(t *testing.T, r *rig) {
			r.cfg.Dial = func(ctx context.Context, _ discovery.Key, _ route.Route) (backend.Backend, error) {
				<-ctx.Done()
				return backend.Backend{}, ctx.Err()
			}
			r.deploy("http", nil)
			longest := fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", postHead, maxKeptBody, make([]byte, maxKeptBody))
			for _, request := range []string{post, chunkedPost + "0\r\n\r\n", longest} {
				began := time.Now()
				if r.connect("job").send(request).expect("504"); time.Since(began) != time.Second {
					t.Errorf("with %s, it took %v", action, time.Since(began))
				}
			}
		})
	}
}

func TestATimeoutDoesNotAskForABodyThatIsHeldBack(t *testing.T) {
	test(t, `timeout: 1s`, func(_ *testing.T, r *rig) {
		r.deploy("http", r.app(says("hi")))
		r.connect("job").send(postHead + "Expect: 100-continue\r\nContent-Length: 2\r\n\r\n").expect("200 hi")
	})
}

func TestARequestIsMirroredThoughItsOwnDestinationFails(t *testing.T) {
	test(t, "", func(t *testing.T, r *rig) {
		r.SetRoutes(`[{match: {prefix: /}, route: {cluster: "outbound|80||other.shop.svc.cluster.local", requestMirrorPolicies: [{cluster: ` + apiCluster + `}]}}]`)
		var copies atomic.Int32
		r.deploy("http", r.app(func(_ http.ResponseWriter, req *http.Request) {
			if body, _ := io.ReadAll(req.Body); string(body) == "hi" {
				copies.Add(1)
			}
		}))
		c := r.connect("job")
		for range 20 {
			c.send(post).expect("403")
		}
		if synctest.Wait(); copies.Load() != 20 {
			t.Errorf("%d of 20 were mirrored", copies.Load())
		}
	})
}

func TestReadingAheadIsBoundedAndHoldsItsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := strings.Repeat("0123456789", maxKeptBody/5)
		source := strings.NewReader(text)
		var holder quota.Holder
		req := &http.Request{Body: io.NopCloser(source), ContentLength: -1}
		b := newBody(req, quota.New(maxKeptBlocks), holder, false, false)
		b.readAhead()
		synctest.Wait()
		if read := len(text) - source.Len(); read != maxKeptBody+chunkSize || b.blocks != maxKeptBody/blockSize {
			t.Errorf("%d bytes were read ahead, in %d blocks", read, b.blocks)
		}
		b.attach(req)
		if got, err := io.ReadAll(req.Body); string(got) != text || err != nil || b.blocks != 0 {
			t.Errorf("%d bytes passed (%v), and %d blocks are held", len(got), err, b.blocks)
		}
	})
}
