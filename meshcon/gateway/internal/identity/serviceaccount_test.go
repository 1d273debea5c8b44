package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	jose "github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/meshcon/meshcon/meshcon/internal/refusal"
)

const subject = "system:serviceaccount:shop:hello"

// An apiServer stands in for the two endpoints that the verifier uses, to give
// the answers that a real one gives only in rare states.
type apiServer struct {
	key      *ecdsa.PrivateKey
	hideKeys bool
	readOnly bool
	stall    chan struct{} // if not nil, reviews wait until it is closed
	code     atomic.Int32  // of a review
	failure  atomic.Pointer[string]
	requests atomic.Int32
}

func newKey() *ecdsa.PrivateKey {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	return key
}

func (a *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.requests.Add(1)
	w.Header().Set("Content-Type", "application/json")
	switch {
	case r.URL.Path == keysPath && a.hideKeys:
		w.WriteHeader(http.StatusForbidden)
	case r.URL.Path == keysPath:
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: a.key.Public(), KeyID: "k1"}}})
	case a.code.Load() != 0:
		w.WriteHeader(int(a.code.Load()))
	default:
		if a.stall != nil {
			<-a.stall
		}
		status := authenticationv1.TokenReviewStatus{Authenticated: true, User: authenticationv1.UserInfo{Username: subject}, Audiences: []string{"meshcon"}}
		if failure := a.failure.Load(); failure != nil {
			status = authenticationv1.TokenReviewStatus{Error: *failure}
		}
		_ = json.NewEncoder(w).Encode(authenticationv1.TokenReview{Status: status})
	}
}

func (a *apiServer) verifier(t testing.TB) *ServiceAccounts {
	a.key = newKey()
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	s := NewServiceAccounts(kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL, QPS: -1}), nil, "meshcon",
		func() bool { return !a.readOnly }, slog.New(slog.DiscardHandler))
	s.Prepare(t.Context())
	return s
}

func sign(key *ecdsa.PrivateKey, keyID string) string {
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: jose.JSONWebKey{Key: key, KeyID: keyID}}, nil)
	token, _ := jwt.Signed(signer).Claims(jwt.Claims{
		Subject: subject, Audience: jwt.Audience{"meshcon"}, Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour)),
	}).Serialize()
	return token
}

func verify(t *testing.T, s *ServiceAccounts, token string) Identity {
	t.Helper()
	id, refused := s.Verify(t.Context(), token)
	if refused != nil {
		t.Fatal(refused)
	}
	return id
}

func TestOneTokenOnManyTunnelsIsReviewedOnce(t *testing.T) {
	var api apiServer
	s := api.verifier(t)
	id := verify(t, s, sign(api.key, "k1"))
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			if err := id.Review(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	if wg.Wait(); api.requests.Load() != 2 {
		t.Errorf("%d requests, want one for the keys and one review", api.requests.Load())
	}
}

func TestReviewsDoNotPileUpAtASlowAPIServer(t *testing.T) {
	api := apiServer{stall: make(chan struct{})}
	s := api.verifier(t)
	var wg sync.WaitGroup
	for range 4 * maxInFlight {
		id := verify(t, s, sign(api.key, "k1")) // each signature differs
		wg.Go(func() {
			if err := id.Review(t.Context()); !errors.Is(err, ErrUnreachable) {
				t.Errorf("got %v, want the API server to count as out of reach", err)
			}
		})
	}
	wg.Wait()
	if reviews := api.requests.Load() - 1; reviews > maxInFlight {
		t.Errorf("%d reviews were sent, want at most %d", reviews, maxInFlight)
	}
	close(api.stall)
	if err := verify(t, s, sign(api.key, "k1")).Review(t.Context()); err != nil {
		t.Errorf("once the API server answers: %v", err)
	}
}

func TestAReviewThatWaitedForASlotStillHasItsWholeTime(t *testing.T) {
	api := apiServer{stall: make(chan struct{})}
	s := api.verifier(t)
	id := verify(t, s, sign(api.key, "k1"))
	for range maxInFlight {
		s.reviews.inFlight <- struct{}{}
	}
	time.AfterFunc(maxSlotWait*3/4, func() { <-s.reviews.inFlight })
	time.AfterFunc(reviewTimeout+maxSlotWait/8, func() { close(api.stall) })
	if err := id.Review(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestATokenForgedUnderAKnownKeyCostsNoRequest(t *testing.T) {
	var api apiServer
	s := api.verifier(t)
	if id, refused := s.Verify(t.Context(), sign(newKey(), "k1")); id != nil || refused == nil {
		t.Errorf("it proved %v", id)
	}
	if api.requests.Load() != 1 {
		t.Errorf("%d requests, want only the first for the keys", api.requests.Load())
	}
}

func TestAReviewTellsAnOutageFromARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		code                 int32
		failure              string
		unreachable, refused bool
	}{
		"the server fails":          {code: http.StatusInternalServerError, unreachable: true},
		"its storage fails":         {failure: "etcdserver: request timed out", unreachable: true},
		"the account is deleted":    {failure: `serviceaccounts "etcdserver" not found`, refused: true},
		"the gateway lacks a right": {code: http.StatusForbidden},
	} {
		t.Run(name, func(t *testing.T) {
			var api apiServer
			s := api.verifier(t)
			api.code.Store(c.code)
			api.failure.Store(&c.failure)
			err := verify(t, s, sign(api.key, "k1")).Review(t.Context())
			if err == nil || errors.Is(err, ErrUnreachable) != c.unreachable || (refusal.As(err) != nil) != c.refused {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAnAPIServerThatCanIssueNoTokenIsOutOfReachForAnExpiredOne(t *testing.T) {
	api := apiServer{readOnly: true}
	s := api.verifier(t)
	id := verify(t, s, sign(api.key, "k1")).(*serviceAccount)
	if err := id.Review(t.Context()); err != nil {
		t.Errorf("while it is current: %v", err)
	}
	id.expires = time.Time{}
	if err := id.Review(t.Context()); !errors.Is(err, ErrUnreachable) {
		t.Errorf("once it has expired: %v", err)
	}
}

func TestAnOutageDoesNotUndoARefusal(t *testing.T) {
	var api apiServer
	s := api.verifier(t)
	api.failure.Store(new("token has been invalidated"))
	id := verify(t, s, sign(api.key, "k1")).(*serviceAccount)
	_ = id.Review(t.Context())
	api.code.Store(http.StatusServiceUnavailable)
	id.expires = time.Time{} // so that no answer is reused
	if err := id.Review(t.Context()); refusal.As(err) == nil || api.requests.Load() != 3 {
		t.Errorf("got %v after %d requests, want the refusal after 3", err, api.requests.Load())
	}
}

func TestWithoutTheKeysOnlyAReviewAdmitsAndTheirRateIsBounded(t *testing.T) {
	api := apiServer{hideKeys: true}
	s := api.verifier(t)
	verify(t, s, sign(api.key, "k1"))

	api.code.Store(http.StatusServiceUnavailable)
	began := time.Now()
	for range 20 * blindReviewRate {
		if id, _ := s.Verify(t.Context(), sign(api.key, "k1")); id != nil {
			t.Fatal("a token that nobody checked proved an identity")
		}
	}
	if most := blindReviewRate * (6 + time.Since(began).Seconds()); float64(api.requests.Load()) > most {
		t.Errorf("%d requests, want at most %.0f", api.requests.Load(), most)
	}
}

func FuzzVerify(f *testing.F) {
	var api apiServer
	verifiers := Verifiers{Cluster: api.verifier(f)}
	api.failure.Store(new("invalid bearer token"))
	f.Add(sign(newKey(), "k1"))
	f.Add("eyJhbGciOiJub25lIn0.eyJzdWIiOiJzeXN0ZW06c2VydmljZWFjY291bnQ6YTpiIn0.")
	f.Add("..")
	f.Fuzz(func(t *testing.T, token string) {
		id, refused := verifiers.Verify(t.Context(), token)
		if id != nil || refused == nil {
			t.Fatalf("proved %v without the cluster's key", id)
		}
		if len(token) > 100 && strings.Contains(refused.Message, token) {
			t.Error("the refusal quotes the token")
		}
	})
}
