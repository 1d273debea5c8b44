apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "meshcon.qualifiedName" . }}:view
  labels:
    {{- include "meshcon.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [meshcon.io]
    resources: [remoteworkloads, remoteinstances, podservices]
    verbs: [get, list, watch]
---
# Not folded into the edit role: NetworkPolicy does not bind a RemoteWorkload.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "meshcon.qualifiedName" . }}:edit
  labels:
    {{- include "meshcon.labels" . | nindent 4 }}
rules:
  - apiGroups: [meshcon.io]
    resources: [remoteworkloads]
    verbs: [get, list, watch, create, update, patch, delete]
---
# For `meshcon invite`. A role of its own, because writing a RemoteInstance grants a credential that does not expire.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "meshcon.qualifiedName" . }}:invite
  labels:
    {{- include "meshcon.labels" . | nindent 4 }}
rules:
  - apiGroups: [meshcon.io]
    resources: [remoteworkloads]
    verbs: [get]
  - apiGroups: [meshcon.io]
    resources: [remoteinstances]
    verbs: [get, list, watch, create, update, patch, delete]
---
# For `meshcon connect` where no balancer leads to the gateway. Nobody is bound to it,
# because a port-forward reaches every port of this namespace's Pods, the admin port too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshcon-port-forward
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshcon.labels" . | nindent 4 }}
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mesh-env-reader
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "meshcon.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [mesh-env]
    verbs: [get, list, watch]
{{- with ternary .Values.meshEnvReaders (list "system:authenticated") (hasKey .Values "meshEnvReaders") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mesh-env-reader
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "meshcon.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mesh-env-reader
subjects:
  {{- range . }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
{{- end }}
