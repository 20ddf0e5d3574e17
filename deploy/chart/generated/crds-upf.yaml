# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: upfdeployments.workload.nephio.org
spec:
  group: workload.nephio.org
  names:
    kind: UPFDeployment
    plural: upfdeployments
    singular: upfdeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A free5GC user plane function.
        properties:
          spec:
            description: The UPF to run.
            properties:
              capacity:
                description: The load to plan for.
                nullable: true
                properties:
                  maxDownlinkThroughput:
                    description: >-
                      Bits per second towards subscribers. Above `5G`, a UPF gets twice the CPU and
                      memory.
                    nullable: true
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                  maxNFConnections:
                    description: Stored and not used for a UPF.
                    format: int64
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxSessions:
                    description: Stored and not used for a UPF.
                    format: int64
                    nullable: true
                    type: integer
                  maxSubscribers:
                    description: Stored and not used for a UPF.
                    format: int64
                    nullable: true
                    type: integer
                  maxUplinkThroughput:
                    description: Stored and not used for a UPF.
                    nullable: true
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              configRefs:
                description: Stored and not used.
                items:
                  properties:
                    apiVersion:
                      nullable: true
                      type: string
                    fieldPath:
                      nullable: true
                      type: string
                    kind:
                      nullable: true
                      type: string
                    name:
                      nullable: true
                      type: string
                    namespace:
                      nullable: true
                      type: string
                    resourceVersion:
                      nullable: true
                      type: string
                    uid:
                      nullable: true
                      type: string
                  type: object
                nullable: true
                type: array
              interfaces:
                description: >-
                  The pod's secondary interfaces. A UPF needs `n3`, `n4` and `n6`, and may have
                  `n9`.
                items:
                  properties:
                    ipv4:
                      description: Required on every interface that a UPF uses.
                      nullable: true
                      properties:
                        address:
                          description: An address with its prefix length.
                          type: string
                        gateway:
                          description: The next hop.
                          nullable: true
                          type: string
                      required:
                      - address
                      type: object
                    ipv6:
                      description: Stored and not used for a UPF.
                      nullable: true
                      properties:
                        address:
                          description: An address with its prefix length.
                          type: string
                        gateway:
                          description: The next hop.
                          nullable: true
                          type: string
                      required:
                      - address
                      type: object
                    name:
                      description: >-
                        The name in the pod. Its NetworkAttachmentDefinition is `<resource
                        name>-<name>`.
                      maxLength: 253
                      minLength: 1
                      type: string
                    vlanID:
                      description: Stored and not used for a UPF. The attachment definition chooses the VLAN.
                      format: int64
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              networkInstances:
                description: Routing domains. A UPF serves the data networks of those that list `n6`.
                items:
                  properties:
                    bgp:
                      description: Stored and not used for a UPF.
                      nullable: true
                      properties:
                        autonomousSystem:
                          format: int64
                          type: integer
                        bgpNeighbors:
                          items:
                            properties:
                              address:
                                type: string
                              name:
                                nullable: true
                                type: string
                              peerAS:
                                format: int64
                                type: integer
                            required:
                            - address
                            - peerAS
                            type: object
                          type: array
                        routerID:
                          type: string
                      required:
                      - autonomousSystem
                      - bgpNeighbors
                      - routerID
                      type: object
                    dataNetworks:
                      description: The networks that subscribers reach through this instance.
                      items:
                        properties:
                          name:
                            description: The data network name (DNN) that subscribers ask for.
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          pool:
                            description: Where subscribers' addresses come from. A UPF needs at least one IPv4 pool.
                            items:
                              properties:
                                prefix:
                                  description: An IPv4 or IPv6 CIDR.
                                  type: string
                              required:
                              - prefix
                              type: object
                            nullable: true
                            type: array
                        type: object
                      nullable: true
                      type: array
                    interfaces:
                      description: Names from `spec.interfaces`.
                      items:
                        type: string
                      nullable: true
                      type: array
                    name:
                      description: A name for people to read.
                      maxLength: 253
                      minLength: 1
                      type: string
                    peers:
                      description: Stored and not used for a UPF.
                      items:
                        properties:
                          ipv4:
                            nullable: true
                            properties:
                              address:
                                description: An address with its prefix length.
                                type: string
                              gateway:
                                description: The next hop.
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          ipv6:
                            nullable: true
                            properties:
                              address:
                                description: An address with its prefix length.
                                type: string
                              gateway:
                                description: The next hop.
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          name:
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                      nullable: true
                      type: array
                  required:
                  - name
                  type: object
                nullable: true
                type: array
            type: object
          status:
            description: How far the operator has got.
            nullable: true
            properties:
              conditions:
                description: "For a UPF: `Reconciling`, `Stalled` and `Available`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation of this resource that the conditions describe.
                format: int32
                type: integer
            required:
            - observedGeneration
            type: object
        title: UpfDeployment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nfdeployments.workload.nephio.org
spec:
  group: workload.nephio.org
  names:
    kind: NFDeployment
    plural: nfdeployments
    singular: nfdeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Reconciling")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A network function, run by the operator that its provider names.
        properties:
          spec:
            description: The network function to run.
            properties:
              capacity:
                description: The load to plan for.
                nullable: true
                properties:
                  maxDownlinkThroughput:
                    description: >-
                      Bits per second towards subscribers. Above `5G`, a UPF gets twice the CPU and
                      memory.
                    nullable: true
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                  maxNFConnections:
                    description: Stored and not used for a UPF.
                    format: int64
                    maximum: 65535.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  maxSessions:
                    description: Stored and not used for a UPF.
                    format: int64
                    nullable: true
                    type: integer
                  maxSubscribers:
                    description: Stored and not used for a UPF.
                    format: int64
                    nullable: true
                    type: integer
                  maxUplinkThroughput:
                    description: Stored and not used for a UPF.
                    nullable: true
                    pattern: ^[+-]?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$
                    x-kubernetes-int-or-string: true
                type: object
              interfaces:
                description: >-
                  The pod's secondary interfaces. A UPF needs `n3`, `n4` and `n6`, and may have
                  `n9`.
                items:
                  properties:
                    ipv4:
                      description: Required on every interface that a UPF uses.
                      nullable: true
                      properties:
                        address:
                          description: An address with its prefix length.
                          type: string
                        gateway:
                          description: The next hop.
                          nullable: true
                          type: string
                      required:
                      - address
                      type: object
                    ipv6:
                      description: Stored and not used for a UPF.
                      nullable: true
                      properties:
                        address:
                          description: An address with its prefix length.
                          type: string
                        gateway:
                          description: The next hop.
                          nullable: true
                          type: string
                      required:
                      - address
                      type: object
                    name:
                      description: >-
                        The name in the pod. Its NetworkAttachmentDefinition is `<resource
                        name>-<name>`.
                      maxLength: 253
                      minLength: 1
                      type: string
                    vlanID:
                      description: Stored and not used for a UPF. The attachment definition chooses the VLAN.
                      format: int64
                      maximum: 65535.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              networkInstances:
                description: Routing domains. A UPF serves the data networks of those that list `n6`.
                items:
                  properties:
                    bgp:
                      description: Stored and not used for a UPF.
                      nullable: true
                      properties:
                        autonomousSystem:
                          format: int64
                          type: integer
                        bgpNeighbors:
                          items:
                            properties:
                              address:
                                type: string
                              name:
                                nullable: true
                                type: string
                              peerAS:
                                format: int64
                                type: integer
                            required:
                            - address
                            - peerAS
                            type: object
                          type: array
                        routerID:
                          type: string
                      required:
                      - autonomousSystem
                      - bgpNeighbors
                      - routerID
                      type: object
                    dataNetworks:
                      description: The networks that subscribers reach through this instance.
                      items:
                        properties:
                          name:
                            description: The data network name (DNN) that subscribers ask for.
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                          pool:
                            description: Where subscribers' addresses come from. A UPF needs at least one IPv4 pool.
                            items:
                              properties:
                                prefix:
                                  description: An IPv4 or IPv6 CIDR.
                                  type: string
                              required:
                              - prefix
                              type: object
                            nullable: true
                            type: array
                        type: object
                      nullable: true
                      type: array
                    interfaces:
                      description: Names from `spec.interfaces`.
                      items:
                        type: string
                      nullable: true
                      type: array
                    name:
                      description: A name for people to read.
                      maxLength: 253
                      minLength: 1
                      type: string
                    peers:
                      description: Stored and not used for a UPF.
                      items:
                        properties:
                          ipv4:
                            nullable: true
                            properties:
                              address:
                                description: An address with its prefix length.
                                type: string
                              gateway:
                                description: The next hop.
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          ipv6:
                            nullable: true
                            properties:
                              address:
                                description: An address with its prefix length.
                                type: string
                              gateway:
                                description: The next hop.
                                nullable: true
                                type: string
                            required:
                            - address
                            type: object
                          name:
                            maxLength: 253
                            minLength: 1
                            nullable: true
                            type: string
                        type: object
                      nullable: true
                      type: array
                  required:
                  - name
                  type: object
                nullable: true
                type: array
              parametersRefs:
                description: Stored and not used for a UPF.
                items:
                  properties:
                    apiVersion:
                      nullable: true
                      type: string
                    kind:
                      nullable: true
                      type: string
                    name:
                      nullable: true
                      type: string
                  type: object
                nullable: true
                type: array
              provider:
                description: "`upf.free5gc.io` asks for a free5GC UPF. Any other value is for another operator."
                nullable: true
                type: string
            type: object
          status:
            description: How far the operator has got.
            nullable: true
            properties:
              conditions:
                description: "For a UPF: `Reconciling`, `Stalled` and `Available`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                description: The generation of this resource that the conditions describe.
                format: int32
                type: integer
            required:
            - observedGeneration
            type: object
        title: NfDeployment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
