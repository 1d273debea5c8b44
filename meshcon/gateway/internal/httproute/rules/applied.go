package rules

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// applied lists the fields of each message that the gateway acts on, or that change nothing for a request, as a name
// or a tracing setting. Any other field that istiod sets is reported, so one that Istio adds later cannot pass unseen.
// A message that is not listed counts as one value.
var applied = map[protoreflect.FullName]string{
	// Virtual hosts and routes are checked one by one, to name the object behind each.
	"envoy.config.route.v3.RouteConfiguration": "name -virtual_hosts",
	"envoy.config.route.v3.VirtualHost":        "name domains -routes include_request_attempt_count typed_per_filter_config",
	"envoy.config.route.v3.Route": "name metadata decorator stat_prefix -match route redirect direct_response typed_per_filter_config " +
		"request_headers_to_add request_headers_to_remove response_headers_to_add response_headers_to_remove",

	"envoy.config.route.v3.RouteMatch":            "prefix path path_separated_prefix safe_regex case_sensitive headers query_parameters",
	"envoy.config.route.v3.HeaderMatcher":         "name present_match string_match invert_match treat_missing_header_as_empty",
	"envoy.config.route.v3.QueryParameterMatcher": "name present_match string_match",
	"envoy.type.matcher.v3.StringMatcher":         "exact prefix safe_regex",
	"envoy.type.matcher.v3.RegexMatcher":          "regex",

	// istiod repeats the timeout in max_stream_duration or max_grpc_timeout.
	"envoy.config.route.v3.RouteAction": "cluster weighted_clusters cluster_not_found_response_code timeout max_stream_duration max_grpc_timeout " +
		"prefix_rewrite regex_rewrite host_rewrite_literal append_x_forwarded_host retry_policy request_mirror_policies",
	"envoy.config.route.v3.RouteAction.MaxStreamDuration": "max_stream_duration",
	"envoy.config.route.v3.WeightedCluster":               "clusters",
	"envoy.config.route.v3.WeightedCluster.ClusterWeight": "name weight host_rewrite_literal " +
		"request_headers_to_add request_headers_to_remove response_headers_to_add response_headers_to_remove",
	"envoy.config.route.v3.RetryPolicy": "retry_on num_retries per_try_timeout retriable_status_codes retry_back_off " +
		"retry_host_predicate host_selection_retry_max_attempts",
	"envoy.config.route.v3.RetryPolicy.RetryBackOff":        "base_interval",
	"envoy.config.route.v3.RouteAction.RequestMirrorPolicy": "cluster runtime_fraction trace_sampled disable_shadow_host_suffix_append",
	"envoy.config.route.v3.RedirectAction":                  "scheme_redirect host_redirect port_redirect path_redirect prefix_rewrite response_code",
	"envoy.config.route.v3.DirectResponseAction":            "status body",
	"envoy.config.core.v3.DataSource":                       "inline_string inline_bytes",
	"envoy.config.core.v3.HeaderValueOption":                "header append_action",
	"envoy.config.core.v3.HeaderValue":                      "key value",

	"envoy.extensions.filters.http.fault.v3.HTTPFault":    "delay abort",
	"envoy.extensions.filters.http.fault.v3.FaultAbort":   "http_status grpc_status percentage",
	"envoy.extensions.filters.common.fault.v3.FaultDelay": "fixed_delay percentage",

	// The last four come from a DestinationRule's trafficPolicy, which is reported in that object's own words.
	"envoy.config.cluster.v3.Cluster":                "name alt_stat_name type eds_cluster_config transport_socket lb_policy ring_hash_lb_config circuit_breakers",
	"envoy.config.endpoint.v3.ClusterLoadAssignment": "cluster_name endpoints",
	"envoy.config.endpoint.v3.LocalityLbEndpoints":   "locality lb_endpoints load_balancing_weight",
	"envoy.config.endpoint.v3.LbEndpoint":            "endpoint health_status metadata load_balancing_weight",
	"envoy.config.endpoint.v3.Endpoint":              "address additional_addresses",

	// The gateway chooses mTLS as Istio does by itself, and balances by least requests.
	"istio.networking.v1alpha3.TrafficPolicy":                   "tls load_balancer port_level_settings",
	"istio.networking.v1alpha3.TrafficPolicy.PortTrafficPolicy": "tls load_balancer port",
	"istio.networking.v1alpha3.LoadBalancerSettings":            "simple=LEAST_REQUEST",
	"istio.networking.v1alpha3.ClientTLSSettings":               "mode=ISTIO_MUTUAL",
}

// Unapplied returns the paths of the fields that are set in a message, and that the gateway does not apply.
func Unapplied(m proto.Message) []string {
	var paths []string
	walk(m.ProtoReflect(), "", func(path string) { paths = appendNew(paths, path) })
	slices.Sort(paths)
	return paths
}

// walk reads the lists in [applied]. There, -NAME is a field that is not looked into, and NAME=VALUE one that is applied only with that value.
func walk(m protoreflect.Message, path string, report func(path string)) {
	list, listed := applied[m.Descriptor().FullName()]
	if !listed {
		return
	}
	if len(m.GetUnknown()) > 0 {
		report(path + "(a field that is newer than the gateway)")
	}
	known := strings.Fields(list)
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		name := string(field.Name())
		switch {
		case slices.Contains(known, "-"+name), slices.Contains(known, name+"="+enumName(field, value)):
		case !slices.Contains(known, name):
			report(path + field.JSONName())
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				walk(value.List().Get(i).Message(), path+field.JSONName()+".", report)
			}
		default:
			walk(value.Message(), path+field.JSONName()+".", report)
		}
		return true
	})
}

func enumName(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	if field.Enum() != nil && !field.IsList() {
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return string(known.Name())
		}
	}
	return ""
}

// check notes the fields of a message that are not applied, and reports whether there are none.
func (c *compiler) check(m proto.Message) bool {
	paths := Unapplied(m)
	for _, path := range paths {
		c.skip("%s", path)
	}
	return len(paths) == 0
}
