# Generated from the chart by `go generate ./manifests`. DO NOT EDIT.
apiVersion: v1
kind: Namespace
metadata:
  name: meshcon-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Egress stays open: the gateway dials whichever endpoints RemoteWorkloads may call.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: meshcon
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 15441
    # Every port, since some network plugins cannot match the range of workload ports.
    - from:
        - namespaceSelector: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: meshcon
      app.kubernetes.io/component: gateway
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshcon:meshcon-system
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - nonResourceURLs: [/openid/v1/jwks, /.well-known/openid-configuration]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: ["meshcon:meshcon-system:slice-owner"]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices/restricted]
    verbs: [create]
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
---
# This grants nothing. It owns the gateway's EndpointSlices, so that they go when it is uninstalled.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshcon:meshcon-system:slice-owner
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshcon:meshcon-system:view
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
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
  name: meshcon:meshcon-system:edit
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
rules:
  - apiGroups: [meshcon.io]
    resources: [remoteworkloads]
    verbs: [get, list, watch, create, update, patch, delete]
---
# For `meshcon invite`. A role of its own, because writing a RemoteInstance grants a credential that does not expire.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: meshcon:meshcon-system:invite
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
rules:
  - apiGroups: [meshcon.io]
    resources: [remoteworkloads]
    verbs: [get]
  - apiGroups: [meshcon.io]
    resources: [remoteinstances]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: meshcon:meshcon-system
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: meshcon:meshcon-system
subjects:
  - kind: ServiceAccount
    name: meshcon
    namespace: "meshcon-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
rules:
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
---
# For `meshcon connect` where no balancer leads to the gateway. Nobody is bound to it,
# because a port-forward reaches every port of this namespace's Pods, the admin port too.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: meshcon-port-forward
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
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
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [mesh-env]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: meshcon
subjects:
  - kind: ServiceAccount
    name: meshcon
    namespace: "meshcon-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mesh-env-reader
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: mesh-env-reader
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
---
apiVersion: v1
kind: Service
metadata:
  name: meshcon-public
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
    meshcon.io/balancer: public
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
  ports:
    - {name: tunnel, port: 15441, targetPort: tunnel}
---
apiVersion: v1
kind: Service
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
spec:
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
  ports:
    - {name: tunnel, port: 15441, targetPort: tunnel}
    - {name: sni, port: 15443, targetPort: sni}
    - {name: hbone, port: 15008, targetPort: hbone}
    - {name: health, port: 15021, targetPort: health, appProtocol: http}
    - {name: dns, port: 53, targetPort: dns, protocol: UDP}
    - {name: dns-tcp, port: 53, targetPort: dns-tcp}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: meshcon
  namespace: "meshcon-system"
  labels:
    app.kubernetes.io/name: meshcon
    app.kubernetes.io/component: gateway
    app.kubernetes.io/instance: "meshcon"
spec:
  replicas: 2
  # Agents need somewhere to move before a replica goes.
  minReadySeconds: 10
  progressDeadlineSeconds: 610
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: meshcon
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: meshcon
        app.kubernetes.io/component: gateway
        app.kubernetes.io/instance: "meshcon"
        # The gateway speaks Istio's protocols itself, so it stays out of the mesh.
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
    spec:
      serviceAccountName: meshcon
      # The kubelet's MESHCON_*_PORT variables would be read as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 245
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: meshcon
              app.kubernetes.io/component: gateway
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: meshcon
              app.kubernetes.io/component: gateway
      containers:
        - name: gateway
          image: "meshcon:dev"
          imagePullPolicy: IfNotPresent
          args:
            - gateway
            - --slice-owner=meshcon:meshcon-system:slice-owner
            - --cluster-domain=cluster.local
            - --drain-timeout=240s
            - --tunnel-port=15441
            - --sni-port=15443
            - --hbone-port=15008
            - --health-port=15021
            - --workload-ports=20000-29999
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIPs}}
          ports:
            - {name: tunnel, containerPort: 15441}
            - {name: sni, containerPort: 15443}
            - {name: hbone, containerPort: 15008}
            - {name: health, containerPort: 15021}
            - {name: dns, containerPort: 15053, protocol: UDP}
            - {name: dns-tcp, containerPort: 15053}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
