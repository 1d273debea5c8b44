image:
  # -- Where you pushed the gateway's image. None is published.
  repository: meshcon
  # -- Empty means the chart's appVersion.
  tag: ""
  # -- A `sha256:` digest, which wins over the tag.
  digest: ""
  # -- The container's imagePullPolicy.
  pullPolicy: IfNotPresent
  # -- Names of Secrets that hold registry credentials.
  pullSecrets: []

# -- Gateway replicas. An agent keeps tunnels to two of them.
replicas: 2
# -- What agents' tokens must carry. Empty makes `helm install` derive one from the cluster's UID; `helm template` cannot, and leaves the gateway's default.
audience: ""
# -- The cluster's DNS domain.
clusterDomain: cluster.local
# -- Confines the gateway, and its rights, to these namespaces. Empty means all.
watchNamespaces: []
# -- How long a stopping replica lets open connections finish. It leaves sooner if they do. Its Pod's grace period is 5 s longer; keep that under Helm's `--timeout`, 5 minutes.
drainTimeoutSeconds: 240
# -- How long a new replica is ready before a rollout stops an old one. It must cover the time that your balancer takes to register it.
minReadySeconds: 10
# -- Asks for BBR congestion control on tunnels, which keeps them fast on lossy links. Nodes without it use their default.
bbr: true
# -- Holds a connection whose tunnel is cut, so that it goes on in the agent's next one.
resume: true
# -- The groups that may read `mesh-env`, which holds no secret.
meshEnvReaders: ["system:authenticated"]

ports:
  # -- Agents' tunnels.
  tunnel: 15441
  # -- TLS passed through by server name.
  sni: 15443
  # -- Istio's HBONE.
  hbone: 15008
  # -- Tunnels inside WebSockets. Open only with `ingress.enabled`.
  websocket: 15080
  # -- DNS. Open only with `dns.zone`. Helm 3 cannot change it in an upgrade.
  dns: 15053
  # -- Probes and metrics.
  health: 15021
  # -- The first of the listeners that EndpointSlices point at.
  workloadFirst: 20000
  # -- The last of them.
  workloadLast: 29999

service:
  # -- Annotations of the Service `meshcon`, which the Ingress leads to.
  annotations: {}

balancers:
  public:
    # -- A Service for agents on the Internet. Its address becomes `MCON_ADDR` in `mesh-env`.
    enabled: true
    # -- LoadBalancer or NodePort.
    type: LoadBalancer
    # -- The port that agents dial.
    port: 15441
    # -- Its port on the nodes. 0 lets Kubernetes choose.
    nodePort: 0
    # -- `HOST` or `HOST:PORT` to publish in `mesh-env`, in place of the balancer's own address. A NodePort has no other.
    address: ""
    # -- Further ports to carry: any of sni, hbone and dns. DNS gets a second balancer with the same settings.
    extraPorts: []
    # -- CIDRs that may connect. Empty means any.
    sourceRanges: []
    # -- Local keeps agents' source addresses, which the limits on strangers go by.
    externalTrafficPolicy: Local
    # -- The Service's loadBalancerClass.
    className: ""
    # -- The Service's annotations. Unless they choose a scheme for AWS, Helm marks a new Service `internet-facing`.
    annotations: {}
  internal:
    # -- A Service for agents in your own network, with the same settings. Its address becomes `IMCON_ADDR`.
    enabled: false
    type: LoadBalancer
    port: 15441
    nodePort: 0
    address: ""
    extraPorts: []
    sourceRanges: []
    externalTrafficPolicy: Local
    className: ""
    # -- The defaults keep the balancer private on GKE, EKS and AKS.
    annotations:
      networking.gke.io/load-balancer-type: Internal
      service.beta.kubernetes.io/aws-load-balancer-internal: "true"
      service.beta.kubernetes.io/aws-load-balancer-scheme: internal
      service.beta.kubernetes.io/azure-load-balancer-internal: "true"

ingress:
  # -- An Ingress for agents that dial `wss://HOST/PATH`.
  enabled: false
  # -- Its host name. Required with `ingress.enabled`.
  host: ""
  # -- Its path.
  path: /
  # -- Its ingressClassName.
  className: ""
  # -- Whether it has a `tls` section. Turn that off if an annotation names the certificate, as on GKE.
  tls: true
  # -- The Secret with the certificate for that host.
  tlsSecretName: ""
  # -- Its annotations.
  annotations: {}

tls:
  # -- A `kubernetes.io/tls` Secret to serve tunnels with, in place of the gateway's own CA.
  secretName: ""

oidc:
  # -- The issuers that `oidc` principals may name. Each is a URL, or `{url, audience}` if its tokens carry an audience of their own.
  issuers: []

istio:
  # -- Turns on WorkloadEntries and mTLS, and grants the rights they need.
  enabled: false
  # -- The address of istiod's CA.
  istiod: istiod.istio-system.svc:15012
  # -- The name in that CA's certificate. Empty means `istiod.NAMESPACE.svc`.
  serverName: ""
  # -- The ConfigMap, in the gateway's namespace, with the mesh's roots. Empty means `istio-ca-root-cert`.
  rootsConfigMap: ""
  # -- The address at which istiod serves routes, if `istiod` is another CA's.
  xds: ""
  # -- istiod's name for this cluster, if it is not Kubernetes.
  clusterID: ""
  # -- Istio's root namespace.
  namespace: istio-system
  # -- The mesh's trust domain.
  trustDomain: cluster.local
  # -- Where the gateway may get ServiceAccount tokens, and so Istio identities. Each item is `{namespace, serviceAccounts}`; without `serviceAccounts`, all of that namespace.
  identities: []

cloudRun:
  # -- `NAMESPACE=HOST-PATTERN` items: the URLs that a namespace may have the gateway's token sent to.
  allow: []

dns:
  # -- The zone to serve from Pod annotations. Setting it grants the right to read Nodes.
  zone: ""
  # -- The names by which the parent zone delegates, for the zone's own NS records.
  nameservers: []
  # -- Leaves TCP out of DNS's balancer, for a cloud that refuses one with both protocols.
  udpOnly: false
  # -- Annotations of DNS's balancer, over those that it takes from the tunnel's.
  annotations: {}

lookups:
  # -- Keeps PodService objects, and grants the rights for that.
  publish: false

webhooks:
  # -- Where to post workloads' changes.
  urls: []
  # -- A Secret whose key `secret` signs them.
  secretName: ""

networkPolicy:
  # -- Admits outsiders only to the ports that a balancer or the Ingress carries.
  enabled: true
  # -- NetworkPolicy peers that may call workloads and read metrics besides pods, such as the nodes' ipBlock for host-network callers. Cilium matches no node by an ipBlock.
  extraPeers: []

serviceMonitor:
  # -- A ServiceMonitor for the Prometheus operator.
  enabled: false
  # -- Its scrape interval.
  interval: 30s
  # -- Its labels, for your Prometheus's selector.
  labels: {}

serviceAccount:
  # -- Annotations, such as GKE's `iam.gke.io/gcp-service-account`.
  annotations: {}

# -- The container's resources.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 1Gi

# -- Further labels on the pods.
podLabels: {}
# -- Further annotations on the pods.
podAnnotations: {}
# -- The pods' nodeSelector.
nodeSelector: {}
# -- The pods' tolerations.
tolerations: []
# -- The pods' affinity.
affinity: {}
# -- The pods' priorityClassName.
priorityClassName: ""
# -- Further arguments of `meshcon gateway`.
extraArgs: []
# -- Further environment variables.
extraEnv: []
# -- Further volumes.
extraVolumes: []
# -- Where to mount them.
extraVolumeMounts: []
