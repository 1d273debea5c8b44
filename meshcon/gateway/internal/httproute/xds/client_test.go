package xds

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/rules"
	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds/xdstest"
)

var (
	api    = rules.Cluster{Host: "api", Port: 80}
	v1, v2 = rules.Cluster{Host: "api", Port: 80, Subset: "v1"}, rules.Cluster{Host: "api", Port: 80, Subset: "v2"}
)

func routeTo(c rules.Cluster) string {
	return `[{match: {prefix: /}, route: {cluster: "` + c.Name() + `"}}]`
}

func test(t *testing.T, body func(*testing.T, *xdstest.Istiod, *Client)) {
	synctest.Test(t, func(t *testing.T) {
		istiod := xdstest.New(t, routeTo(v1))
		c := New(istiod, Node{}, func() {})
		go c.Run(t.Context())
		body(t, istiod, c)
	})
}

func expectRoute(t *testing.T, c *Client, dialled, want rules.Cluster) {
	t.Helper()
	synctest.Wait()
	table, err := c.Routes(t.Context(), dialled)
	if err != nil {
		t.Fatal(err)
	}
	if endpoints, err := c.Endpoints(t.Context(), want); table.Clusters[want] == "" || err != nil || endpoints.Missing {
		t.Fatalf("the routes lead to %v, and %s has %v (%v)", table.Clusters, want, endpoints, err)
	}
}

func expectStreams(t *testing.T, istiod *xdstest.Istiod, want int) {
	t.Helper()
	synctest.Wait()
	if got := istiod.Followed(); len(got) != want {
		t.Fatalf("the streams follow %v, want %d of them", got, want)
	}
}

func idleFor(c *Client, d time.Duration) {
	time.Sleep(d)
	c.EndIdle()
}

func TestAStreamLastsFromTheFirstUseUntilAllIsIdle(t *testing.T) {
	test(t, func(t *testing.T, istiod *xdstest.Istiod, c *Client) {
		for range 2 {
			expectStreams(t, istiod, 0)
			expectRoute(t, c, api, v1)
			idleFor(c, idleLimit-time.Second)
			expectStreams(t, istiod, 1)
			idleFor(c, 2*time.Second)
		}
		expectStreams(t, istiod, 0)
	})
}

func TestTheLeastRecentlyUsedSubscriptionMakesRoom(t *testing.T) {
	test(t, func(t *testing.T, istiod *xdstest.Istiod, c *Client) {
		other := func(i int) rules.Cluster { return rules.Cluster{Host: fmt.Sprint("other", i), Port: 80} }
		for i := range MaxSubscriptions {
			c.Follow(api)
			c.Follow(other(i))
			if i == 0 {
				time.Sleep(time.Second)
			}
		}
		synctest.Wait()
		if names := istiod.Followed()[0]; len(names) != MaxSubscriptions || slices.Contains(names, other(0).Name()) || !slices.Contains(names, api.Name()) {
			t.Fatalf("istiod is asked for %v", names)
		}
		expectRoute(t, c, other(0), v1)
	})
}

func TestRoutesOutlastIstiodHoweverLongTheyAreIdle(t *testing.T) {
	test(t, func(t *testing.T, istiod *xdstest.Istiod, c *Client) {
		expectRoute(t, c, api, v1)
		istiod.SetAway(true)
		idleFor(c, 2*idleLimit)
		istiod.SetRoutes(routeTo(v2))
		expectRoute(t, c, api, v1)

		began := time.Now()
		if _, err := c.Routes(t.Context(), rules.Cluster{Host: "new", Port: 80}); err == nil || !strings.Contains(err.Error(), "it is away") || time.Since(began) > 0 {
			t.Fatalf("a new Service got %v after %v", err, time.Since(began))
		}
		istiod.SetAway(false)
		time.Sleep(maxRetryDelay)
		expectRoute(t, c, api, v2)
		if err := c.Failure(); err != nil {
			t.Fatal(err)
		}
	})
}

// A request may have been matched before the change, and be delayed or retried after it.
func TestAClusterThatNoRouteLeadsToAnyMoreIsStillServed(t *testing.T) {
	test(t, func(t *testing.T, istiod *xdstest.Istiod, c *Client) {
		expectRoute(t, c, api, v1)
		istiod.SetRoutes(routeTo(v2))
		expectRoute(t, c, api, v2)
		if c.Known(v1) == nil {
			t.Fatal("it was dropped at once")
		}
		if idleFor(c, 2*clusterGrace); c.Known(v1) != nil || c.Known(v2) == nil {
			t.Fatal("the wrong clusters were dropped")
		}
		if _, err := c.Endpoints(t.Context(), v1); err != nil {
			t.Fatal(err)
		}
	})
}

func TestOnlyAnAnswerOfItsOwnTypeClearsAnUnreadableOne(t *testing.T) {
	test(t, func(t *testing.T, istiod *xdstest.Istiod, c *Client) {
		istiod.Garble(clusterType)
		c.Follow(api)
		synctest.Wait()
		istiod.SetRoutes(routeTo(v1))
		synctest.Wait()
		if err := c.Failure(); err == nil || !strings.Contains(err.Error(), "cannot be read") {
			t.Fatalf("after good endpoints and routes, the failure is %v", err)
		}
		istiod.Garble("")
		istiod.SetRoutes(routeTo(v2))
		expectRoute(t, c, api, v2)
		if err := c.Failure(); err != nil {
			t.Fatal(err)
		}
	})
}

func TestStreamsThatKeepBreakingBackOffAndAreReported(t *testing.T) {
	test(t, func(t *testing.T, istiod *xdstest.Istiod, c *Client) {
		c.Follow(api)
		var streams int
		for range 600 {
			time.Sleep(minRetryDelay)
			synctest.Wait()
			if err := c.Failure(); (err != nil) != (streams > 1) {
				t.Fatalf("after %d broken streams, the failure is %v", streams, err)
			}
			streams += len(istiod.Followed())
			istiod.SetAway(false) // which ends them
		}
		if streams < 10 || streams > 31 {
			t.Errorf("there were %d streams in a minute", streams)
		}
		expectRoute(t, c, rules.Cluster{Host: "new", Port: 80}, v1)
		time.Sleep(maxRetryDelay + steadyAfter)
		if err := c.Failure(); err != nil {
			t.Fatalf("a stream has lasted, and the failure is %v", err)
		}
	})
}
