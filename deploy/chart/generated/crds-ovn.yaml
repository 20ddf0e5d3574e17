# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: networks.k8s.plugin.opnfv.org
spec:
  group: k8s.plugin.opnfv.org
  names:
    kind: Network
    plural: networks
    singular: network
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipv4Subnets[0].subnet
      name: Subnet
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An OVN logical switch for pods, routed to every other Network.
        properties:
          spec:
            description: A logical switch for pods, routed to every other Network.
            properties:
              cniType:
                description: Must be `ovn4nfv`.
                type: string
              dns:
                description: Stored and not used.
                nullable: true
                properties:
                  domain:
                    nullable: true
                    type: string
                  nameservers:
                    items:
                      type: string
                    nullable: true
                    type: array
                  options:
                    items:
                      type: string
                    nullable: true
                    type: array
                  search:
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
              ipv4Subnets:
                description: The first element addresses the network. Any others are stored and not used.
                items:
                  properties:
                    excludeIps:
                      description: >-
                        Addresses and `first..last` ranges that are never handed out, separated by
                        spaces.
                      nullable: true
                      type: string
                    gateway:
                      description: >-
                        The gateway, with or without a prefix length. Defaults to the subnet's first
                        host address.
                      nullable: true
                      type: string
                    name:
                      description: A label for people to read.
                      type: string
                    subnet:
                      description: The subnet in CIDR notation.
                      type: string
                  required:
                  - name
                  - subnet
                  type: object
                type: array
              ipv6Subnets:
                description: Stored and not used.
                items:
                  properties:
                    excludeIps:
                      description: >-
                        Addresses and `first..last` ranges that are never handed out, separated by
                        spaces.
                      nullable: true
                      type: string
                    gateway:
                      description: >-
                        The gateway, with or without a prefix length. Defaults to the subnet's first
                        host address.
                      nullable: true
                      type: string
                    name:
                      description: A label for people to read.
                      type: string
                    subnet:
                      description: The subnet in CIDR notation.
                      type: string
                  required:
                  - name
                  - subnet
                  type: object
                nullable: true
                type: array
              routes:
                description: Stored and not used.
                items:
                  properties:
                    dst:
                      description: The destination in CIDR notation.
                      type: string
                    gw:
                      description: The next hop.
                      nullable: true
                      type: string
                  required:
                  - dst
                  type: object
                nullable: true
                type: array
            required:
            - cniType
            - ipv4Subnets
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: The `Ready` condition says what stands in the way.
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
              node:
                description: The node that joins a ProviderNetwork whose node selector is `any`.
                nullable: true
                type: string
              state:
                description: "`Created`, `CreateInternalError` or `DeleteInternalError`."
                type: string
            required:
            - state
            type: object
        required:
        - spec
        title: Network
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providernetworks.k8s.plugin.opnfv.org
spec:
  group: k8s.plugin.opnfv.org
  names:
    kind: ProviderNetwork
    plural: providernetworks
    singular: providernetwork
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipv4Subnets[0].subnet
      name: Subnet
      type: string
    - jsonPath: .spec.providerNetType
      name: Type
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An OVN logical switch for pods, bridged to a physical network.
        properties:
          spec:
            description: A logical switch for pods, bridged to a physical network.
            properties:
              cniType:
                description: Must be `ovn4nfv`.
                type: string
              direct:
                description: The node side of a `DIRECT` network.
                nullable: true
                properties:
                  directNodeSelector:
                    description: "Which nodes join: `all`, `any` or `specific`."
                    nullable: true
                    type: string
                  nodeLabelList:
                    description: The labels of the nodes that `specific` means.
                    items:
                      type: string
                    nullable: true
                    type: array
                  providerInterfaceName:
                    description: The node's physical interface.
                    nullable: true
                    type: string
                type: object
              dns:
                description: Stored and not used.
                nullable: true
                properties:
                  domain:
                    nullable: true
                    type: string
                  nameservers:
                    items:
                      type: string
                    nullable: true
                    type: array
                  options:
                    items:
                      type: string
                    nullable: true
                    type: array
                  search:
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
              ipv4Subnets:
                description: The first element addresses the network. Any others are stored and not used.
                items:
                  properties:
                    excludeIps:
                      description: >-
                        Addresses and `first..last` ranges that are never handed out, separated by
                        spaces.
                      nullable: true
                      type: string
                    gateway:
                      description: >-
                        The gateway, with or without a prefix length. Defaults to the subnet's first
                        host address.
                      nullable: true
                      type: string
                    name:
                      description: A label for people to read.
                      type: string
                    subnet:
                      description: The subnet in CIDR notation.
                      type: string
                  required:
                  - name
                  - subnet
                  type: object
                type: array
              ipv6Subnets:
                description: Stored and not used.
                items:
                  properties:
                    excludeIps:
                      description: >-
                        Addresses and `first..last` ranges that are never handed out, separated by
                        spaces.
                      nullable: true
                      type: string
                    gateway:
                      description: >-
                        The gateway, with or without a prefix length. Defaults to the subnet's first
                        host address.
                      nullable: true
                      type: string
                    name:
                      description: A label for people to read.
                      type: string
                    subnet:
                      description: The subnet in CIDR notation.
                      type: string
                  required:
                  - name
                  - subnet
                  type: object
                nullable: true
                type: array
              providerNetType:
                description: How nodes reach the physical network.
                enum:
                - VLAN
                - DIRECT
                type: string
              routes:
                description: Stored and not used.
                items:
                  properties:
                    dst:
                      description: The destination in CIDR notation.
                      type: string
                    gw:
                      description: The next hop.
                      nullable: true
                      type: string
                  required:
                  - dst
                  type: object
                nullable: true
                type: array
              vlan:
                description: The node side of a `VLAN` network.
                nullable: true
                properties:
                  logicalInterfaceName:
                    description: >-
                      The VLAN interface on top of it. Defaults to the network's name, a dot and the
                      tag.
                    nullable: true
                    type: string
                  nodeLabelList:
                    description: The labels of the nodes that `specific` means.
                    items:
                      type: string
                    nullable: true
                    type: array
                  providerInterfaceName:
                    description: The node's physical interface.
                    nullable: true
                    type: string
                  vlanId:
                    description: The VLAN tag, as a string.
                    nullable: true
                    type: string
                  vlanNodeSelector:
                    description: "Which nodes join: `all`, `any` or `specific`."
                    nullable: true
                    type: string
                type: object
            required:
            - cniType
            - ipv4Subnets
            - providerNetType
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: The `Ready` condition says what stands in the way.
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
              node:
                description: The node that joins a ProviderNetwork whose node selector is `any`.
                nullable: true
                type: string
              state:
                description: "`Created`, `CreateInternalError` or `DeleteInternalError`."
                type: string
            required:
            - state
            type: object
        required:
        - spec
        title: ProviderNetwork
        type: object
    served: true
    storage: true
    subresources:
      status: {}
