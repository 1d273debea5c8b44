package httproute

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// misbehave fails in the way that the request's number and its attempt decide, or else answers with the checksum of the body and the trailer.
func misbehave(w http.ResponseWriter, req *http.Request) {
	number, _ := strconv.Atoi(req.URL.Path[1:])
	attempt, _ := strconv.Atoi(req.Header.Get("X-Envoy-Attempt-Count"))
	random := rand.New(rand.NewPCG(uint64(number), uint64(attempt)))
	if fault := random.IntN(8); fault < 4 && attempt < 3 {
		_, _ = io.CopyN(io.Discard, req.Body, random.Int64N(100_000))
		switch fault {
		case 0:
			panic(http.ErrAbortHandler)
		case 1:
			w.WriteHeader(http.StatusEarlyHints)
			panic(http.ErrAbortHandler)
		case 2:
			_, _ = io.Copy(io.Discard, req.Body)
			<-req.Context().Done()
		}
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	body, _ := io.ReadAll(req.Body) // a cut one has another checksum
	_, _ = fmt.Fprintf(w, "%x %s", sha256.Sum256(body), req.Trailer.Get("Number"))
}

func TestRetriesUnderRandomFaultsKeepEveryBodyWholeAndLeakNothing(t *testing.T) {
	const action = `retryPolicy: {retryOn: 5xx, numRetries: 8, perTryTimeout: 1s}, requestMirrorPolicies: [{cluster: ` + apiCluster + `}]`
	for _, port := range []string{"http", "http2"} {
		test(t, action, func(t *testing.T, r *rig) {
			r.deploy(port, r.app(misbehave), r.app(misbehave), nil)
			var next atomic.Uint64
			var callers sync.WaitGroup
			for range 8 {
				transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return r.connect("job").Conn, nil }}
				callers.Go(func() {
					defer transport.CloseIdleConnections()
					for number := next.Add(1); number <= 200; number = next.Add(1) {
						if err := upload(t.Context(), transport, number); err != nil {
							t.Errorf("request %d to %s: %v", number, port, err)
						}
					}
				})
			}
			callers.Wait()
			time.Sleep(mirrorTimeout + backendIdle + 2*sweepInterval)
			synctest.Wait()
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.open != 0 {
				t.Errorf("%d connections to %s are left", r.open, port)
			}
		})
	}
}

func upload(ctx context.Context, via http.RoundTripper, number uint64) error {
	body := make([]byte, number*number*5)
	_, _ = rand.NewChaCha8([32]byte{byte(number)}).Read(body) // it cannot fail
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprint("http://api/", number), bytes.NewReader(body))
	if err != nil {
		return err
	}
	if number%2 == 0 {
		req.ContentLength, req.Trailer = -1, http.Header{"Number": {fmt.Sprint(number)}}
	}
	resp, err := via.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	if want := fmt.Sprintf("%x %s", sha256.Sum256(body), req.Trailer.Get("Number")); err == nil && string(got) != want {
		err = fmt.Errorf("got %d %s, want %s", resp.StatusCode, got, want)
	}
	return err
}
