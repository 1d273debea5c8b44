# Prometheus alert rules: name this file in rule_files, or see docs/operations.md for the operator.
groups:
  - name: meshcon-gateway
    rules:
      - alert: MeshconGatewayDown
        expr: absent(meshcon_gateway_mirror_synced == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway replica is serving.
          description: Remote workloads can neither call nor be called. Run `meshcon doctor`.
      - alert: MeshconNoLeader
        expr: sum by (namespace) (meshcon_gateway_leader) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No gateway replica leads.
          description: Traffic flows, but new workloads get no Service and dead replicas keep their endpoints.
      - alert: MeshconAPIUnreachable
        expr: meshcon_gateway_api_reachable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the API server."
          description: It routes by what it last saw, and publishes no change.
      - alert: MeshconRegistrationSlow
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(meshcon_gateway_registration_delay_seconds_bucket[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} takes {{ $value | humanizeDuration }} to publish an endpoint."
          description: Look at the API server's latency, and for errors in the replica's log.
      - alert: MeshconQueueStuck
        expr: min_over_time(meshcon_gateway_queue_depth[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue {{ $labels.queue }} of {{ $labels.instance }} does not empty."
          description: Look for errors in the replica's log.
      - alert: MeshconConnectionsFailing
        expr: |
          sum(rate(meshcon_gateway_connection_failures_total{reason=~"no_endpoint|dial_failed|limit"}[5m]))
            > 0.05 * (sum(rate(meshcon_gateway_connections_total[5m])) or vector(0))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over one connection in twenty reaches no backend.
          description: The access log names the target and the cause of each.
      - alert: MeshconTunnelsRefused
        expr: sum by (reason) (rate(meshcon_gateway_tunnel_refusals_total{reason=~"not_principal|not_enrolled|token_expired|unverifiable|limit"}[5m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "An agent keeps being refused as {{ $labels.reason }}."
          description: The status page lists recent refusals.
      - alert: MeshconWorkloadPortsLow
        expr: meshcon_gateway_workload_ports_free < 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} workload ports left."
          description: Widen the chart's ports.workloadFirst and ports.workloadLast.
      - alert: MeshconCAEnding
        expr: min(meshcon_gateway_certificate_expiry_timestamp_seconds{certificate="ca"}) - time() < 90 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The gateway's CA ends in {{ $value | humanizeDuration }}."
          description: Agents must be given the next one before then. See docs/guarantees.md.
      - alert: MeshconCertificateEnding
        expr: meshcon_gateway_certificate_expiry_timestamp_seconds{certificate="serving"} - time() < 3 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends in {{ $value | humanizeDuration }}."
          description: Renew the Secret named in the chart's tls.secretName.
  - name: meshcon-agent
    rules:
      - alert: MeshconAgentDisconnected
        expr: meshcon_agent_tunnels == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.instance }} has no tunnel."
          description: Its log says why.
      - alert: MeshconAppNotReady
        expr: meshcon_agent_ready == 0 and meshcon_agent_tunnels > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The app behind the agent at {{ $labels.instance }} fails its probe."
          description: Run `meshcon doctor` on its workload.
      - alert: MeshconCredentialEnding
        # The time alone would fire for ever on a short token that is renewed.
        expr: (meshcon_agent_credential_expiry_timestamp_seconds - time()) and meshcon_agent_credential_ending == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The token of the agent at {{ $labels.instance }} ends in {{ $value | humanizeDuration }}, and nothing has renewed it."
          description: Replace the token, or enrol the machine with `meshcon invite`.
