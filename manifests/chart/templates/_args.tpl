{{- define "meshcon.args" -}}
{{- $v := .Values -}}
- gateway
{{- with include "meshcon.audience" . }}
- {{ print "--audience=" . | quote }}
{{- end }}
- --slice-owner={{ include "meshcon.sliceOwner" . }}
- --cluster-domain={{ $v.clusterDomain }}
- --drain-timeout={{ $v.drainTimeoutSeconds }}s
- --tunnel-port={{ $v.ports.tunnel }}
- --sni-port={{ $v.ports.sni }}
- --hbone-port={{ $v.ports.hbone }}
- --health-port={{ $v.ports.health }}
- --workload-ports={{ $v.ports.workloadFirst }}-{{ $v.ports.workloadLast }}
{{- range $v.watchNamespaces }}
- --watch-namespace={{ . }}
{{- end }}
{{- if eq (toString $v.bbr) "false" }}
- --no-bbr
{{- end }}
{{- if eq (toString $v.resume) "false" }}
- --no-resume
{{- end }}
{{- if $v.ingress.enabled }}
- --websocket-port={{ $v.ports.websocket }}
{{- end }}
{{- if $v.tls.secretName }}
- --tls-cert-file=/etc/meshcon/tls/tls.crt
- --tls-key-file=/etc/meshcon/tls/tls.key
{{- end }}
{{- range $v.oidc.issuers }}
{{- if kindIs "string" . }}
- {{ print "--oidc-issuer=" . | quote }}
{{- else }}
- {{ print "--oidc-issuer=" .url | quote }}
- {{ print "--oidc-audience=" .url "=" .audience | quote }}
{{- end }}
{{- end }}
{{- if $v.istio.enabled }}
- --istiod={{ $v.istio.istiod }}
{{- with $v.istio.serverName }}
- --istiod-server-name={{ . }}
{{- end }}
{{- with $v.istio.rootsConfigMap }}
- --istio-roots-configmap={{ . }}
{{- end }}
{{- with $v.istio.xds }}
- --istiod-xds={{ . }}
{{- end }}
{{- with $v.istio.clusterID }}
- {{ print "--istio-cluster-id=" . | quote }}
{{- end }}
- --istio-namespace={{ $v.istio.namespace }}
- --trust-domain={{ $v.istio.trustDomain }}
{{- end }}
{{- range $v.cloudRun.allow }}
- {{ print "--cloud-run-allow=" . | quote }}
{{- end }}
{{- with $v.dns.zone }}
- --dns-port={{ $v.ports.dns }}
- --dns-zone={{ . }}
{{- range $v.dns.nameservers }}
- --dns-nameserver={{ . }}
{{- end }}
{{- end }}
{{- if $v.lookups.publish }}
- --publish-lookups
{{- end }}
{{- range $v.webhooks.urls }}
- {{ print "--webhook-url=" . | quote }}
{{- end }}
{{- if $v.webhooks.secretName }}
- --webhook-secret-file=/etc/meshcon/webhook/secret
{{- end }}
{{- range $v.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
