---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: remoteworkloads.meshcon.io
spec:
  group: meshcon.io
  names:
    categories:
    - meshcon
    kind: RemoteWorkload
    listKind: RemoteWorkloadList
    plural: remoteworkloads
    shortNames:
    - rw
    singular: remoteworkload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.readyInstances
      name: Instances
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.registration
      name: Registration
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RemoteWorkload makes a workload outside the cluster a member of it: who may
          connect as the workload, which ports it serves, and what it may call.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default:
              registration: EndpointSlice
            description: Spec is what the workload is and may do.
            properties:
              allowFrom:
                description: |-
                  AllowFrom lists the namespaces whose pods and remote workloads may call it,
                  judged by source address. Left out, or with "*", any caller may; empty, none may.
                items:
                  pattern: ^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              cloudRun:
                description: CloudRun makes the gateway reach it by URL, so that it
                  can scale to zero.
                properties:
                  protocol:
                    default: HTTP
                    description: Protocol is HTTP to proxy each request, with no agent,
                      or Tunnel to send each TCP connection to an agent.
                    enum:
                    - HTTP
                    - Tunnel
                    type: string
                  url:
                    description: URL is the service's address. The gateway's --cloud-run-allow
                      must permit it for this namespace.
                    maxLength: 300
                    pattern: ^https://[A-Za-z0-9]([-.A-Za-z0-9]*[A-Za-z0-9])?(:[0-9]{1,5})?/?$
                    type: string
                required:
                - url
                type: object
              egress:
                description: Egress lists what it may call. With none, it may call
                  nothing.
                items:
                  description: EgressRule lets a workload call a Service.
                  properties:
                    namespace:
                      description: |-
                        Namespace defaults to the workload's. A Service in another one must also
                        consent, with the annotation meshcon.io/remote-callers.
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                      type: string
                    ports:
                      description: Ports are the Service's port numbers, for both
                        TCP and UDP. With none, any of its ports.
                      items:
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: atomic
                    service:
                      description: Service is a Service's name, or "*" for every one
                        in the namespace.
                      pattern: ^(\*|[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)$
                      type: string
                  required:
                  - service
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              instanceServices:
                description: |-
                  InstanceServices gives each of its RemoteInstances a Service of that name, which
                  leads to that machine alone, whatever its probe says.
                type: boolean
              labels:
                additionalProperties:
                  type: string
                description: Labels go on its WorkloadEntry, for Services, subsets
                  and policies to select. A route's sourceLabels match them too.
                maxProperties: 64
                type: object
              ports:
                description: Ports are the ports that it serves. With none, it only
                  calls out and has no Service.
                items:
                  description: Port is a port that a workload serves.
                  properties:
                    appProtocol:
                      description: AppProtocol is copied to the Service port.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                      type: string
                    name:
                      description: Name is what the agent's --port flag refers to.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    port:
                      description: Port is the number on the Service. The app may
                        listen on any other.
                      format: int32
                      maximum: 65535
                      minimum: 1
                      type: integer
                    protocol:
                      description: Protocol is TCP if left out. A number may stand
                        once for each protocol.
                      enum:
                      - TCP
                      - UDP
                      type: string
                  required:
                  - name
                  - port
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: 'two ports have the same number and protocol: give each
                    its own number'
                  rule: self.all(a, self.exists_one(b, b.port == a.port && (has(a.protocol)
                    && a.protocol == 'UDP') == (has(b.protocol) && b.protocol == 'UDP')))
              principals:
                description: Principals may connect as this workload. With none, nobody
                  may.
                items:
                  description: Principal is one identity that may connect as a workload.
                  properties:
                    enrolled:
                      description: Enrolled admits the machines of this workload's
                        RemoteInstances, which `meshcon invite` makes.
                      type: boolean
                    google:
                      description: Google is the email address of a Google service
                        account.
                      maxLength: 254
                      pattern: ^[^@\s]+@[^@\s]+$
                      type: string
                    oidc:
                      description: OIDC matches the ID tokens of another issuer.
                      properties:
                        claims:
                          additionalProperties:
                            type: string
                          description: Claims must all be in the token, with exactly
                            these values.
                          maxProperties: 32
                          type: object
                        issuer:
                          description: Issuer must be one that the gateway lists in
                            --oidc-issuer.
                          maxLength: 2048
                          pattern: ^https://\S+$
                          type: string
                      required:
                      - issuer
                      type: object
                      x-kubernetes-validations:
                      - message: 'an oidc principal with no claim would admit everyone
                          that the issuer knows: add one to claims'
                        rule: has(self.claims) && size(self.claims) > 0
                    serviceAccount:
                      description: ServiceAccount is the name of a ServiceAccount
                        in the workload's namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: 'set exactly one of serviceAccount, google, oidc and
                      enrolled: true in each principal'
                    rule: '[has(self.serviceAccount), has(self.google), has(self.oidc),
                      has(self.enrolled) && self.enrolled].exists_one(set, set)'
                maxItems: 64
                type: array
                x-kubernetes-list-type: atomic
              registration:
                default: EndpointSlice
                description: |-
                  Registration is how callers find it. EndpointSlice serves any caller, in
                  plaintext inside the cluster. WorkloadEntry serves Istio callers, with mTLS.
                enum:
                - EndpointSlice
                - WorkloadEntry
                type: string
              routing:
                description: |-
                  Routing is what chooses the backend of its own calls. Kubernetes, the default, gives each connection to an endpoint
                  of the Service. Istio routes each request to an HTTP port by the mesh's VirtualServices and HTTPRoutes.
                enum:
                - Kubernetes
                - Istio
                type: string
              serviceAccountName:
                description: ServiceAccountName is its Istio identity, needed for
                  WorkloadEntry, for routing Istio and for calling mTLS backends.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              serviceName:
                description: |-
                  ServiceName is the Service that it backs, by default the object's name.
                  meshcon creates it, or joins an existing one that has the annotation meshcon.io/accept.
                pattern: ^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$
                type: string
            type: object
            x-kubernetes-validations:
            - message: 'cloudRun.protocol HTTP cannot carry Istio mTLS: use protocol
                Tunnel, or registration EndpointSlice'
              rule: '!has(self.cloudRun) || self.cloudRun.protocol != ''HTTP'' ||
                self.registration != ''WorkloadEntry'''
            - message: 'cloudRun with registration EndpointSlice would open a private
                service to every pod: write out allowFrom'
              rule: '!has(self.cloudRun) || self.registration != ''EndpointSlice''
                || has(self.allowFrom)'
            - message: 'cloudRun needs a port to be called on: add one to ports'
              rule: '!has(self.cloudRun) || (has(self.ports) && size(self.ports) >
                0)'
            - message: 'registration WorkloadEntry needs an Istio identity: set serviceAccountName'
              rule: self.registration != 'WorkloadEntry' || has(self.serviceAccountName)
            - message: 'Istio''s mTLS and policies do not cover UDP: use registration
                EndpointSlice, or give the UDP ports a RemoteWorkload of their own'
              rule: self.registration != 'WorkloadEntry' || !has(self.ports) || !self.ports.exists(p,
                has(p.protocol) && p.protocol == 'UDP')
            - message: 'cloudRun cannot carry UDP: remove the UDP ports'
              rule: '!has(self.cloudRun) || !has(self.ports) || !self.ports.exists(p,
                has(p.protocol) && p.protocol == ''UDP'')'
            - message: 'routing Istio needs an Istio identity: set serviceAccountName'
              rule: '!has(self.routing) || self.routing != ''Istio'' || has(self.serviceAccountName)'
          status:
            description: Status is what the gateway has seen of it.
            properties:
              conditions:
                description: Conditions are Accepted, Ready and, with Istio, Mesh.
                  When one is false, its message says what to do.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              gateways:
                description: Gateways has an entry for each replica that knows something
                  of the workload.
                items:
                  description: GatewayStatus is what only one replica knows of a workload.
                  properties:
                    cloudRun:
                      description: |-
                        CloudRun is how this replica's last call to spec.cloudRun.url went. Nothing
                        polls the service, so it is absent until the first call.
                      properties:
                        class:
                          description: |-
                            Class is the kind of outcome: OK, NoToken, Unreachable, Unauthenticated,
                            Forbidden, NotFound, Overloaded or Failed.
                          type: string
                        message:
                          description: Message gives the likely cause and the fix,
                            unless the class is OK.
                          type: string
                        time:
                          description: Time is when calls began to end this way.
                          format: date-time
                          type: string
                      required:
                      - class
                      - time
                      type: object
                    instances:
                      description: Instances lists up to 100 of the connected agents.
                      items:
                        description: Instance is one agent process.
                        properties:
                          id:
                            description: ID is random, and new at each start of the
                              agent.
                            type: string
                          machine:
                            description: Machine is the RemoteInstance whose key the
                              agent has proved that it holds.
                            type: string
                          name:
                            description: Name is the label that the agent gave itself.
                            type: string
                          ports:
                            description: Ports are the declared ports that it serves.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                          ready:
                            description: Ready is whether it gets new connections.
                            type: boolean
                          reason:
                            description: Reason says why it is not ready.
                            type: string
                          tokenEnding:
                            description: TokenEnding is true while that time is near,
                              and nothing has renewed the token.
                            type: boolean
                          tokenExpires:
                            description: |-
                              TokenExpires is when its token ends. For one that is renewed often, it may
                              be that of an earlier token. An enrolled machine has none.
                            format: date-time
                            type: string
                        required:
                        - id
                        - ready
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    lastRefusal:
                      description: LastRefusal is the last time in the past hour that
                        a verified identity was turned away.
                      properties:
                        identity:
                          description: Identity is who the token proved the agent
                            to be.
                          type: string
                        message:
                          description: Message gives the cause and the fix.
                          type: string
                        reason:
                          description: Reason is the kind of refusal, as in the gateway's
                            metrics.
                          type: string
                        time:
                          description: Time is when it happened; a repeat moves it
                            at most once a minute.
                          format: date-time
                          type: string
                      required:
                      - message
                      - reason
                      - time
                      type: object
                    left:
                      description: Left is true while this replica's last agents stop
                        cleanly, and for 10 s after that.
                      type: boolean
                    name:
                      description: Name is the replica's Pod name.
                      type: string
                    problem:
                      description: Problem says why this replica cannot publish the
                        workload.
                      type: string
                    readyInstances:
                      description: ReadyInstances counts the ready agents on this
                        replica, listed or not.
                      format: int32
                      type: integer
                    routing:
                      description: Routing is what this replica cannot do of Istio's
                        routes, for the Services that the workload has lately called.
                      properties:
                        message:
                          description: Message names each difference.
                          type: string
                        reason:
                          description: 'Reason is that of the gravest difference:
                            NoRoutes, RouteRefused or RouteNotApplied.'
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              joinedService:
                description: |-
                  JoinedService names someone else's Service that it has joined. meshcon
                  never creates a Service of that name for it, even while there is none.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation that the conditions
                  describe.
                format: int64
                type: integer
              readyInstances:
                description: ReadyInstances counts distinct ready agents, however
                  many tunnels each holds.
                format: int32
                type: integer
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name becomes a label value: keep it to 63 characters'
          rule: size(self.metadata.name) <= 63
        - message: 'metadata.name is not a valid Service name (a letter first, and
            no dots): rename it, or set spec.serviceName'
          rule: '!has(self.spec.ports) || size(self.spec.ports) == 0 || has(self.spec.serviceName)
            || self.metadata.name.matches(''^[a-z]([-a-z0-9]*[a-z0-9])?$'')'
    served: true
    storage: true
    subresources:
      status: {}
