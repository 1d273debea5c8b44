package h2

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/internal/mtls"
	"github.com/meshcon/meshcon/meshcon/internal/mtls/mtlstest"
	"github.com/meshcon/meshcon/meshcon/internal/tunnel"
	"github.com/meshcon/meshcon/pkg/hbone"
)

var hello, web = mtlstest.ID("hello"), mtlstest.ID("web")

// slow is a connection whose writes take a while to arrive.
type slow struct{ net.Conn }

func (s slow) Write(p []byte) (int, error) {
	time.Sleep(50 * time.Millisecond)
	return s.Conn.Write(p)
}

// serve returns a client of an HBONE server that accepts every stream, and what tells when that has returned.
func serve(t *testing.T, callerLife time.Duration, retire <-chan struct{}) (client *hbone.Conn, done <-chan struct{}) {
	t.Helper()
	ca := mtlstest.NewCA(t)
	near, far := net.Pipe()
	own, ended := ca.Credential(hello, time.Hour), make(chan struct{})
	go func() {
		defer close(ended)
		accepted, err := mtls.Accept(t.Context(), far, own, ca.Trust)
		if err != nil || !accepted.HBONE || accepted.Caller != web {
			t.Errorf("accepted %+v, %v", accepted, err)
			return
		}
		HBONEServer{Retire: retire, Handler: func(s tunnel.Stream) {
			if s.Accept(nil) == nil {
				_, _ = s.Read(make([]byte, 1)) // until the caller closes
			}
			s.Close()
		}}.Serve(t.Context(), accepted)
	}()
	secure, err := mtls.Connect(t.Context(), slow{near}, ca.Credential(web, callerLife), ca.Trust, mtls.Peer{Identity: hello, Protocols: []string{mtls.ALPNHBONE}})
	if err != nil {
		t.Fatal(err)
	}
	client = hbone.Client(secure, hbone.Config{})
	t.Cleanup(func() { client.Close() })
	return client, ended
}

func open(t *testing.T, client *hbone.Conn) *hbone.Stream {
	t.Helper()
	s, err := client.Open(hbone.Request{Authority: "10.0.0.1:80"})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAStreamThatCrossesTheGoAwayIsServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retire := make(chan struct{})
		client, done := serve(t, time.Hour, retire)
		time.Sleep(time.Second)
		s := open(t, client)
		close(retire)
		if err := s.Await(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		if _, err := client.Open(hbone.Request{Authority: "10.0.0.1:80"}); !errors.Is(err, hbone.ErrGoingAway) || s.Context().Err() != nil {
			t.Errorf("a new stream got %v, and the open one %v", err, s.Context().Err())
		}
		s.Close()
		<-done
	})
}

func TestAPooledConnectionEndsWhenIdleOrWithItsCallersCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, done := serve(t, time.Hour, nil)
		if <-done; time.Since(began).Truncate(5*time.Second) != 30*time.Second {
			t.Errorf("an idle connection lasted %v", time.Since(began))
		}

		began = time.Now()
		client, done := serve(t, 20*time.Second, nil)
		s := open(t, client)
		if <-client.Retiring(); time.Since(began).Round(10*time.Second) != 20*time.Second {
			t.Errorf("a busy connection was retired after %v", time.Since(began))
		}
		s.Close()
		<-done
	})
}

func TestBusyCallersAreAskedForNewConnectionsAtDifferentTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ages := map[time.Duration]bool{}
		for range 10 {
			client, done := serve(t, time.Hour, nil)
			began, s := time.Now(), open(t, client)
			<-client.Retiring()
			age := time.Since(began).Round(time.Second)
			ages[age] = true
			time.Sleep(time.Minute)
			if age < 30*time.Second || age > 45*time.Second || s.Context().Err() != nil {
				t.Errorf("a connection was retired after %v, and its open stream has %v", age, s.Context().Err())
			}
			s.Close()
			<-done
		}
		if len(ages) == 1 {
			t.Errorf("all were retired after %v", ages)
		}
	})
}
