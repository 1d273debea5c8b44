---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: remoteinstances.meshcon.io
spec:
  group: meshcon.io
  names:
    categories:
    - meshcon
    kind: RemoteInstance
    listKind: RemoteInstanceList
    plural: remoteinstances
    shortNames:
    - ri
    singular: remoteinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.workload
      name: Workload
      type: string
    - jsonPath: .spec.key.enrolled
      name: Enrolled
      type: date
    - jsonPath: .status.lastSeen
      name: Last seen
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RemoteInstance is one machine that may connect as a workload, with a key of its own.
          `meshcon invite` makes it, and deleting it evicts the machine. Writing one grants a credential.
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
            description: Spec is the machine's workload and its credential.
            properties:
              invitation:
                description: Invitation lets one machine set the key, while there
                  is none.
                properties:
                  expires:
                    description: Expires is when it can no longer be used.
                    format: date-time
                    type: string
                  secretHash:
                    description: SecretHash is the SHA-256 hash of its one-time secret,
                      in hex.
                    pattern: ^[0-9a-f]{64}$
                    type: string
                required:
                - expires
                - secretHash
                type: object
              key:
                description: Key is written by the gateway when the machine enrols.
                  It is in the spec, so that a backup keeps it.
                properties:
                  ed25519:
                    description: Ed25519 is the key's 32 bytes, in base64.
                    pattern: ^[A-Za-z0-9+/]{43}=$
                    type: string
                  enrolled:
                    description: Enrolled is when the machine used its invitation.
                    format: date-time
                    type: string
                required:
                - ed25519
                - enrolled
                type: object
              workload:
                description: |-
                  Workload is the RemoteWorkload, in the same namespace, that the machine connects as.
                  That must have the principal `{enrolled: true}`.
                maxLength: 63
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
            required:
            - workload
            type: object
          status:
            description: Status is what the gateway has seen of it.
            properties:
              lastSeen:
                description: |-
                  LastSeen is when the machine last had a tunnel. It moves when a tunnel opens or
                  closes, at most once a minute, and every hour while one is open.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'metadata.name may become a Service''s name: use up to 63 lower-case
            letters, digits and hyphens, a letter first'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
