package httproute

import (
	"cmp"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc/codes"

	"github.com/meshcon/meshcon/meshcon/gateway/internal/httproute/xds"
	"github.com/meshcon/meshcon/meshcon/internal/discovery"
)

// metrics are Istio's standard ones for requests, as a caller's sidecar reports them.
type metrics struct {
	requests   *prometheus.CounterVec
	durations  *prometheus.HistogramVec
	unmirrored prometheus.Counter
}

// labelNames are in the order of [labels.values].
var labelNames = []string{
	"reporter", "connection_security_policy", "request_protocol", "response_code", "grpc_response_status", "response_flags",
	"destination_service", "destination_service_name", "destination_service_namespace",
	"source_principal", "source_workload", "source_workload_namespace", "source_cluster",
	"source_canonical_service", "source_canonical_revision", "source_app", "source_version",
	"destination_principal", "destination_workload", "destination_workload_namespace", "destination_cluster",
	"destination_canonical_service", "destination_canonical_revision", "destination_app", "destination_version",
}

func newMetrics(registry prometheus.Registerer) *metrics {
	register := promauto.With(registry)
	return &metrics{
		requests: register.NewCounterVec(prometheus.CounterOpts{Name: "istio_requests_total", Help: "Requests that were routed as Istio says."}, labelNames),
		durations: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: "istio_request_duration_milliseconds", Help: "Time from the head of such a request to the end of its answer.",
			Buckets: []float64{0.5, 1, 5, 10, 25, 50, 100, 250, 500, 1e3, 2500, 5e3, 1e4, 3e4, 6e4, 3e5, 6e5, 18e5, 36e5}, // Envoy's
		}, labelNames),
		unmirrored: register.NewCounter(prometheus.CounterOpts{
			Name: "meshcon_gateway_mirror_failures_total", Help: "Copies of requests that a route's mirror did not get, or did not answer.",
		}),
	}
}

// A party is one end of a request.
type party struct {
	xds.Workload
	principal string
}

// labels come from the cluster's objects and from closed sets. No caller or backend can choose a text.
type labels struct {
	source, destination party
	host                string
	service             discovery.Key
	grpc                bool
	status              int
	grpcStatus          codes.Code
	flags               string
}

func (l labels) values() []string {
	const unknown = "unknown"
	protocol, grpcStatus := "http", ""
	if l.grpc {
		protocol, grpcStatus = "grpc", strconv.Itoa(int(l.grpcStatus))
	}
	// Only the reporter at the destination says whether there was mTLS.
	values := []string{
		"source", unknown, protocol, strconv.Itoa(l.status), grpcStatus, cmp.Or(l.flags, "-"),
		cmp.Or(l.host, unknown), cmp.Or(l.service.Name, unknown), cmp.Or(l.service.Namespace, unknown),
	}
	for _, p := range []party{l.source, l.destination} {
		for _, value := range []string{p.principal, p.Name, p.Namespace, p.Cluster, p.Service, cmp.Or(p.Revision, "latest"), p.Service, p.Revision} {
			values = append(values, cmp.Or(value, unknown))
		}
	}
	return values
}

// sourceOf names a workload by Istio's rules for a Pod with its labels.
func (p *Proxy) sourceOf(w *discovery.Workload) party {
	l := w.Spec.Labels
	return party{
		Workload: xds.Workload{
			Name: w.Name, Namespace: w.Namespace, Cluster: p.cfg.ClusterID,
			Service:  cmp.Or(l["service.istio.io/canonical-name"], l["app.kubernetes.io/name"], l["app"], w.Name),
			Revision: cmp.Or(l["service.istio.io/canonical-revision"], l["app.kubernetes.io/version"], l["version"]),
		},
		principal: p.cfg.Mesh.Mesh().Identity(w.Namespace, w.Spec.ServiceAccountName).String(),
	}
}

func (x *exchange) record(began time.Time) {
	l := labels{host: x.conn.dialled.Host, service: x.conn.destination.Service.Key, grpc: x.grpc, status: x.status}
	if t := x.trip.target; t != nil && t.route.Service != nil {
		l.host, l.service = x.trip.cluster.Host, t.route.Service.Key
	}
	if m := x.trip.member; m != nil {
		l.destination = party{m.owner, x.trip.peer}
	}
	if x.grpc {
		l.grpcStatus = codes.Unknown
		if code, err := strconv.ParseUint(x.grpcStatus, 10, 8); err == nil && codes.Code(code) <= codes.Unauthenticated {
			l.grpcStatus = codes.Code(code)
		}
	}
	for i, flag := range x.flags {
		if i > 0 {
			l.flags += ","
		}
		l.flags += string(flag)
	}
	x.series.observe(l, time.Since(began))
}

// series are one workload's.
type series struct {
	*metrics

	mu       sync.Mutex
	source   party
	byLabels map[labels]*oneSeries // nil once closed
}

type oneSeries struct {
	count    prometheus.Counter
	duration prometheus.Observer
	used     time.Time
}

func (m *metrics) newSeries(source party) *series {
	return &series{metrics: m, source: source, byLabels: map[labels]*oneSeries{}}
}

func (s *series) setSource(source party) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.source = source
}

func (s *series) observe(l labels, took time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byLabels == nil {
		return
	}
	l.source = s.source
	if l.destination.principal == "" {
		l.source.principal = "" // none was shown
	}
	one := s.byLabels[l]
	if one == nil && len(s.byLabels) >= maxSeries {
		// Totals and error rates stay right, at the cost of the details.
		l = labels{source: s.source, status: l.status / 100 * 100}
		one = s.byLabels[l]
	}
	if one == nil {
		one = &oneSeries{count: s.requests.WithLabelValues(l.values()...), duration: s.durations.WithLabelValues(l.values()...)}
		s.byLabels[l] = one
	}
	one.used = time.Now()
	one.count.Inc()
	one.duration.Observe(float64(took) / float64(time.Millisecond))
}

func (s *series) endIdle(limit time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(limit)
}

func (s *series) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(0)
	s.byLabels = nil
}

func (s *series) drop(idle time.Duration) {
	for l, one := range s.byLabels {
		if time.Since(one.used) >= idle {
			s.requests.DeleteLabelValues(l.values()...)
			s.durations.DeleteLabelValues(l.values()...)
			delete(s.byLabels, l)
		}
	}
}
