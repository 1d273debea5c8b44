# For `promtool test rules`: a sound gateway raises no alert, and a sick one raises each.
rule_files: [../../../../samples/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: meshcon_gateway_mirror_synced, values: 1x60}
      - {series: 'meshcon_gateway_leader{instance="a"}', values: 1x60}
      - {series: 'meshcon_gateway_leader{instance="b"}', values: 0x60}
      - {series: meshcon_gateway_api_reachable, values: 1x60}
      - {series: 'meshcon_gateway_registration_delay_seconds_bucket{le="0.08"}', values: 0+1x60}
      - {series: 'meshcon_gateway_registration_delay_seconds_bucket{le="+Inf"}', values: 0+1x60}
      - {series: meshcon_gateway_queue_depth, values: 0x55 9x4}
      - {series: meshcon_gateway_connections_total, values: 0+100x60}
      - {series: 'meshcon_gateway_connection_failures_total{reason="dial_failed"}', values: 0+1x60}
      - {series: 'meshcon_gateway_connection_failures_total{reason="forbidden"}', values: 0+50x60}
      - {series: 'meshcon_gateway_tunnel_refusals_total{reason="bad_token"}', values: 0+50x60}
      - {series: meshcon_gateway_workload_ports_free, values: 9000x60}
      - {series: 'meshcon_gateway_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 300000000x60}
      - {series: 'meshcon_gateway_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 1000000x60}
      - {series: meshcon_agent_tunnels, values: 2x60}
      - {series: meshcon_agent_ready, values: 1x60}
      - {series: 'meshcon_agent_credential_expiry_timestamp_seconds{instance="renewed"}', values: 300+60x60}
      - {series: 'meshcon_agent_credential_expiry_timestamp_seconds{instance="enrolled"}', values: 0x60}
      - {series: 'meshcon_agent_credential_ending{instance="renewed"}', values: 0x60}
      - {series: 'meshcon_agent_credential_ending{instance="enrolled"}', values: 0x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 59m, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: meshcon_gateway_mirror_synced, values: 0x60}
      - {series: meshcon_gateway_leader, values: 0x60}
      - {series: meshcon_gateway_api_reachable, values: 0x60}
      - {series: 'meshcon_gateway_registration_delay_seconds_bucket{le="10.24"}', values: 0x60}
      - {series: 'meshcon_gateway_registration_delay_seconds_bucket{le="+Inf"}', values: 0+1x60}
      - {series: meshcon_gateway_queue_depth, values: 9x60}
      - {series: 'meshcon_gateway_connection_failures_total{reason="no_endpoint"}', values: 0+1x60}
      - {series: 'meshcon_gateway_tunnel_refusals_total{reason="token_expired"}', values: 0+1x60}
      - {series: meshcon_gateway_workload_ports_free, values: 3x60}
      - {series: 'meshcon_gateway_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 1000000x60}
      - {series: 'meshcon_gateway_certificate_expiry_timestamp_seconds{certificate="serving"}', values: 100000x60}
      - {series: 'meshcon_agent_tunnels{instance="a"}', values: 0x60}
      - {series: 'meshcon_agent_tunnels{instance="b"}', values: 2x60}
      - {series: 'meshcon_agent_ready{instance="a"}', values: 0x60}
      - {series: 'meshcon_agent_ready{instance="b"}', values: 0x60}
      - {series: 'meshcon_agent_credential_expiry_timestamp_seconds{instance="b"}', values: 10000x60}
      - {series: 'meshcon_agent_credential_ending{instance="b"}', values: 1x60}
    promql_expr_test:
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 59m, exp_samples: [{labels: "{}", value: 13}]}
