{{/* What the gateway may do in each namespace that it serves. */}}
{{- define "meshcon.rules.watched" -}}
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch, create, patch, delete]
{{ include "meshcon.rules.podAddresses" . }}
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [meshcon.io]
  resources: [remoteworkloads]
  verbs: [get, list, watch, delete]
- apiGroups: [meshcon.io]
  resources: [remoteinstances]
  verbs: [get, list, watch, patch]
- apiGroups: [meshcon.io]
  resources: [remoteworkloads/status, remoteinstances/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- if .Values.istio.enabled }}
- apiGroups: [networking.istio.io]
  resources: [workloadentries]
  verbs: [get, list, watch, create, update, delete]
{{ include "meshcon.rules.istioPolicy" . }}
{{- end }}
{{- if .Values.lookups.publish }}
- apiGroups: [meshcon.io]
  resources: [podservices]
  verbs: [list, watch, create, patch, delete]
{{- end }}
{{- end }}

{{/* What no namespace can grant. */}}
{{- define "meshcon.rules.cluster" -}}
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- nonResourceURLs: [/openid/v1/jwks, /.well-known/openid-configuration]
  verbs: [get]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles]
  resourceNames: [{{ include "meshcon.sliceOwner" . | quote }}]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get{{ if .Values.dns.zone }}, list, watch{{ end }}]
{{- if or .Values.lookups.publish .Values.istio.enabled }}
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{/* What it may do in its own namespace. RBAC cannot limit create to a name. */}}
{{- define "meshcon.rules.own" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [secrets, configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [meshcon-ca]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [mesh-env]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [pods, services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- if .Values.istio.enabled }}
- apiGroups: [""]
  resources: [services]
  verbs: [get, create, update, delete]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [create, patch, delete]
{{ include "meshcon.rules.podAddresses" . }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ .Values.istio.rootsConfigMap | default "istio-ca-root-cert" | quote }}]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [serviceaccounts/token]
  resourceNames: [meshcon]
  verbs: [create]
{{- end }}
{{- end }}

{{/* OpenShift asks for this before it lets a slice hold a pod's address. Elsewhere it means nothing. */}}
{{- define "meshcon.rules.podAddresses" -}}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices/restricted]
  verbs: [create]
{{- end }}

{{- define "meshcon.rules.istioPolicy" -}}
- apiGroups: [security.istio.io]
  resources: [authorizationpolicies, peerauthentications]
  verbs: [list, watch]
- apiGroups: [networking.istio.io]
  resources: [destinationrules]
  verbs: [list, watch]
{{- end }}

{{/* Takes one item of istio.identities. */}}
{{- define "meshcon.rules.identities" -}}
- apiGroups: [""]
  resources: [serviceaccounts/token]
  {{- with .serviceAccounts }}
  resourceNames: {{ toJson . }}
  {{- end }}
  verbs: [create]
{{- end }}

{{/*
A role and its binding to the gateway: a Role if there is a namespace, else a ClusterRole.
Takes (dict "root" $ "name" NAME "namespace" NAMESPACE "rules" YAML).
*/}}
{{- define "meshcon.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "meshcon.grant.metadata" . }}
rules:
  {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "meshcon.grant.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: meshcon
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "meshcon.grant.metadata" -}}
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "meshcon.labels" .root | nindent 4 }}
{{- end }}
