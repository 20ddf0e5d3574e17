# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ingressnodefirewalls.ingressnodefirewall.openshift.io
spec:
  group: ingressnodefirewall.openshift.io
  names:
    kind: IngressNodeFirewall
    listKind: IngressNodeFirewallList
    plural: ingressnodefirewalls
    singular: ingressnodefirewall
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary
      name: Status
      type: string
    - jsonPath: .status.syncStatus
      name: Sync
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Rules for the packets that arrive at some interfaces of some nodes.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where the policy applies, and its rules.
            properties:
              allowReplies:
                description: |-
                  Lets the replies to what a node sends or forwards out of the interface, and their ICMP errors, pass this
                  policy's Deny rules.
                type: boolean
              ingress:
                description: >-
                  Rules by source address. Only the longest CIDR that holds a packet's source is
                  consulted.
                items:
                  description: Some sources and the rules for their packets.
                  properties:
                    rules:
                      description: >-
                        Tried by ascending order; the first match decides. A packet that matches none
                        passes.
                      items:
                        description: What to do with one kind of packet.
                        properties:
                          action:
                            description: Allow passes the packet and Deny drops it silently. When absent, Allow.
                            enum:
                            - Allow
                            - Deny
                            type: string
                          order:
                            description: The rule's place among all rules for the same CIDR, lowest first.
                            format: int32
                            minimum: 1.0
                            type: integer
                          protocolConfig:
                            description: The packets to match. When absent, the rule matches every protocol.
                            properties:
                              icmp:
                                description: Set when the protocol is ICMP.
                                properties:
                                  icmpCode:
                                    description: The message code. When absent it is 0, not "any".
                                    maximum: 255.0
                                    minimum: 0.0
                                    type: integer
                                  icmpType:
                                    description: The message type. When absent it is 0, not "any".
                                    maximum: 255.0
                                    minimum: 0.0
                                    type: integer
                                type: object
                              icmpv6:
                                description: Set when the protocol is ICMPv6.
                                properties:
                                  icmpCode:
                                    description: The message code. When absent it is 0, not "any".
                                    maximum: 255.0
                                    minimum: 0.0
                                    type: integer
                                  icmpType:
                                    description: The message type. When absent it is 0, not "any".
                                    maximum: 255.0
                                    minimum: 0.0
                                    type: integer
                                type: object
                              protocol:
                                description: The protocol to match. The empty string matches every protocol.
                                enum:
                                - ICMP
                                - ICMPv6
                                - TCP
                                - UDP
                                - SCTP
                                - ""
                                type: string
                              sctp:
                                description: Set when the protocol is SCTP.
                                properties:
                                  ports:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: "One destination port, or a range such as \"8000-9000\", which covers 8000 to 8999: the end is excluded."
                                    x-kubernetes-int-or-string: true
                                type: object
                              tcp:
                                description: Set when the protocol is TCP.
                                properties:
                                  ports:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: "One destination port, or a range such as \"8000-9000\", which covers 8000 to 8999: the end is excluded."
                                    x-kubernetes-int-or-string: true
                                type: object
                              udp:
                                description: Set when the protocol is UDP.
                                properties:
                                  ports:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    description: "One destination port, or a range such as \"8000-9000\", which covers 8000 to 8999: the end is excluded."
                                    x-kubernetes-int-or-string: true
                                type: object
                            required:
                            - protocol
                            type: object
                            x-kubernetes-validations:
                            - message: set tcp if, and only if, the protocol is TCP
                              rule: has(self.tcp) == (self.protocol == 'TCP')
                            - message: set udp if, and only if, the protocol is UDP
                              rule: has(self.udp) == (self.protocol == 'UDP')
                            - message: set sctp if, and only if, the protocol is SCTP
                              rule: has(self.sctp) == (self.protocol == 'SCTP')
                            - message: set icmp if, and only if, the protocol is ICMP
                              rule: has(self.icmp) == (self.protocol == 'ICMP')
                            - message: set icmpv6 if, and only if, the protocol is ICMPv6
                              rule: has(self.icmpv6) == (self.protocol == 'ICMPv6')
                        required:
                        - order
                        type: object
                      type: array
                      x-kubernetes-list-map-keys:
                      - order
                      x-kubernetes-list-type: map
                    sourceCIDRs:
                      description: IPv4 or IPv6 networks, each with its prefix length, such as 192.0.2.0/24.
                      items:
                        type: string
                      minItems: 1
                      type: array
                  required:
                  - sourceCIDRs
                  type: object
                minItems: 1
                type: array
              interfaces:
                description: The names of the network interfaces to filter on each selected node.
                items:
                  type: string
                minItems: 1
                type: array
              nodeSelector:
                description: The nodes to protect. An empty or absent selector selects every node.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
            required:
            - interfaces
            - ingress
            type: object
          status:
            description: How far the policy has come.
            properties:
              conditions:
                description: Enforced, and for a policy in audit mode also Auditing.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              installedNodes:
                description: How many of them have all of this generation in their kernel.
                minimum: 0.0
                type: integer
              selectedNodes:
                description: How many nodes the selector matches.
                minimum: 0.0
                type: integer
              summary:
                description: The state in a few words, such as "enforced on 48/50 nodes".
                type: string
              syncStatus:
                description: Synchronized when the policy merged cleanly for every selected node, else Error.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ingressnodefirewallnodestates.ingressnodefirewall.openshift.io
spec:
  group: ingressnodefirewall.openshift.io
  names:
    kind: IngressNodeFirewallNodeState
    listKind: IngressNodeFirewallNodeStateList
    plural: ingressnodefirewallnodestates
    singular: ingressnodefirewallnodestate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.enforcement.summary
      name: Kernel
      type: string
    - jsonPath: .status.syncStatus
      name: Sync
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The merged firewall rules of the node with the same name. The operator writes
          it; do not edit it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the node should enforce.
            properties:
              interfaceIngressRules:
                additionalProperties:
                  items:
                    description: Some sources and the rules for their packets.
                    properties:
                      rules:
                        description: >-
                          Tried by ascending order; the first match decides. A packet that matches none
                          passes.
                        items:
                          description: What to do with one kind of packet.
                          properties:
                            action:
                              description: Allow passes the packet and Deny drops it silently. When absent, Allow.
                              enum:
                              - Allow
                              - Deny
                              type: string
                            order:
                              description: The rule's place among all rules for the same CIDR, lowest first.
                              format: int32
                              minimum: 1.0
                              type: integer
                            protocolConfig:
                              description: The packets to match. When absent, the rule matches every protocol.
                              properties:
                                icmp:
                                  description: Set when the protocol is ICMP.
                                  properties:
                                    icmpCode:
                                      description: The message code. When absent it is 0, not "any".
                                      maximum: 255.0
                                      minimum: 0.0
                                      type: integer
                                    icmpType:
                                      description: The message type. When absent it is 0, not "any".
                                      maximum: 255.0
                                      minimum: 0.0
                                      type: integer
                                  type: object
                                icmpv6:
                                  description: Set when the protocol is ICMPv6.
                                  properties:
                                    icmpCode:
                                      description: The message code. When absent it is 0, not "any".
                                      maximum: 255.0
                                      minimum: 0.0
                                      type: integer
                                    icmpType:
                                      description: The message type. When absent it is 0, not "any".
                                      maximum: 255.0
                                      minimum: 0.0
                                      type: integer
                                  type: object
                                protocol:
                                  description: The protocol to match. The empty string matches every protocol.
                                  enum:
                                  - ICMP
                                  - ICMPv6
                                  - TCP
                                  - UDP
                                  - SCTP
                                  - ""
                                  type: string
                                sctp:
                                  description: Set when the protocol is SCTP.
                                  properties:
                                    ports:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      description: "One destination port, or a range such as \"8000-9000\", which covers 8000 to 8999: the end is excluded."
                                      x-kubernetes-int-or-string: true
                                  type: object
                                tcp:
                                  description: Set when the protocol is TCP.
                                  properties:
                                    ports:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      description: "One destination port, or a range such as \"8000-9000\", which covers 8000 to 8999: the end is excluded."
                                      x-kubernetes-int-or-string: true
                                  type: object
                                udp:
                                  description: Set when the protocol is UDP.
                                  properties:
                                    ports:
                                      anyOf:
                                      - type: integer
                                      - type: string
                                      description: "One destination port, or a range such as \"8000-9000\", which covers 8000 to 8999: the end is excluded."
                                      x-kubernetes-int-or-string: true
                                  type: object
                              required:
                              - protocol
                              type: object
                              x-kubernetes-validations:
                              - message: set tcp if, and only if, the protocol is TCP
                                rule: has(self.tcp) == (self.protocol == 'TCP')
                              - message: set udp if, and only if, the protocol is UDP
                                rule: has(self.udp) == (self.protocol == 'UDP')
                              - message: set sctp if, and only if, the protocol is SCTP
                                rule: has(self.sctp) == (self.protocol == 'SCTP')
                              - message: set icmp if, and only if, the protocol is ICMP
                                rule: has(self.icmp) == (self.protocol == 'ICMP')
                              - message: set icmpv6 if, and only if, the protocol is ICMPv6
                                rule: has(self.icmpv6) == (self.protocol == 'ICMPv6')
                          required:
                          - order
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - order
                        x-kubernetes-list-type: map
                      sourceCIDRs:
                        description: IPv4 or IPv6 networks, each with its prefix length, such as 192.0.2.0/24.
                        items:
                          type: string
                        minItems: 1
                        type: array
                    required:
                    - sourceCIDRs
                    type: object
                  type: array
                description: The rules of each interface, by its name.
                type: object
            required:
            - interfaceIngressRules
            type: object
          status:
            description: >-
              The result of the merge, from the operator, and the state of the kernel, from
              the node's agent.
            properties:
              enforcement:
                description: The agent's latest report. Absent until an agent has run on the node.
                properties:
                  bootID:
                    description: The boot that this report is about. A reboot empties the kernel.
                    type: string
                  digest:
                    description: Identifies the rules that are in the kernel. Absent when there are none.
                    type: string
                  heldBack:
                    description: >-
                      The policies whose changes that rollback keeps out. If any are named, all
                      others are in the kernel.
                    items:
                      type: string
                    type: array
                  interfaces:
                    description: Every interface that the spec names.
                    items:
                      description: What the kernel enforces on one interface.
                      properties:
                        attachment:
                          description: "How the program is attached: tcx, clsact, xdp or xdp-generic."
                          type: string
                        cidrs:
                          description: How many source CIDRs are installed.
                          minimum: 0.0
                          type: integer
                        enforced:
                          description: Whether packets that arrive here are judged by the rules.
                          type: boolean
                        hook:
                          description: Where the program is attached, if that is XDP or TCX.
                          enum:
                          - XDP
                          - TCX
                          type: string
                        message:
                          description: Why the interface is not enforced, or why it is not on the preferred hook.
                          type: string
                        name:
                          description: The interface's name in the spec.
                          type: string
                      required:
                      - name
                      - enforced
                      type: object
                    type: array
                  message:
                    description: >-
                      Why the kernel does not have the rules of the spec, or which of them had to be
                      left out.
                    type: string
                  rolledBack:
                    description: >-
                      Identifies rules that the agent took out again, because they cut the node off
                      from the API server.
                    type: string
                  summary:
                    description: The state in a few words, such as "enforcing on 1/2 interfaces".
                    type: string
                  upstreamInterfaces:
                    description: >-
                      The interfaces on which ingress-node-firewall's daemon has pinned a program,
                      which filters as well.
                    items:
                      type: string
                    type: array
                type: object
              syncErrorMessage:
                description: What could not be merged.
                type: string
              syncStatus:
                description: Synchronized when every policy for this node merged cleanly, else Error.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ingressnodefirewallconfigs.ingressnodefirewall.openshift.io
spec:
  group: ingressnodefirewall.openshift.io
  names:
    kind: IngressNodeFirewallConfig
    listKind: IngressNodeFirewallConfigList
    plural: ingressnodefirewallconfigs
    singular: ingressnodefirewallconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.status=="True")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Runs the firewall's agents. Only the one named ingressnodefirewallconfig in the
          operator's namespace counts.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The settings of the agents.
            properties:
              debug:
                default: false
                description: Makes the agents log at debug level.
                type: boolean
              ebpfProgramManagerMode:
                default: false
                description: "Asks for bpfman to load the programs, which is not supported: the Config then reports Degraded."
                type: boolean
              filterOtherProtocols:
                description: |-
                  Puts IP protocols that rules cannot name, such as GRE, ESP and VRRP, under the rules that name no
                  protocol. By default they pass.
                type: boolean
              hook:
                description: "Where to attach: TCX, Clsact, XDP, or Auto, the default, which is TCX where the kernel has it and else Clsact."
                enum:
                - Auto
                - XDP
                - TCX
                - Clsact
                type: string
              lockoutGuard:
                description: >-
                  Whether agents roll back rules that cut their node off from the API server. By
                  default they do.
                type: boolean
              mustReach:
                description: >-
                  Further TCP addresses, such as 10.0.0.9:22 or [fd00::9]:443, that rules must
                  not cut a node off from.
                items:
                  maxLength: 64
                  type: string
                maxItems: 16
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  The labels that a node needs to get an agent. When empty, every Linux node gets
                  one.
                type: object
            type: object
          status:
            description: The state of the agents.
            properties:
              conditions:
                description: Available, Progressing and Degraded. Exactly one is True.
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
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ingressnodefirewallheartbeats.ingressnodefirewall.openshift.io
spec:
  group: ingressnodefirewall.openshift.io
  names:
    kind: IngressNodeFirewallHeartbeat
    listKind: IngressNodeFirewallHeartbeatList
    plural: ingressnodefirewallheartbeats
    singular: ingressnodefirewallheartbeat
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.renewTime
      name: Renewed
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          When the agent of the node with the same name was last heard from. The agent
          writes it; do not edit it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What the agent says.
            properties:
              renewTime:
                description: The time of the last renewal, by the node's clock.
                format: date-time
                type: string
              timeoutSeconds:
                description: >-
                  How long the operator waits for the next renewal. The default and the most is
                  120.
                maximum: 120.0
                minimum: 1.0
                type: integer
            type: object
          status:
            description: What the operator has seen.
            properties:
              expiredGeneration:
                description: >-
                  The last generation that no other followed in time. The agent is silent while
                  this is the present one.
                format: int64
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodefirewallpolicies.kubecast.io
spec:
  group: kubecast.io
  names:
    kind: NodeFirewallPolicy
    listKind: NodeFirewallPolicyList
    plural: nodefirewallpolicies
    shortNames:
    - nfp
    singular: nodefirewallpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tier
      name: Tier
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.summary
      name: Status
      type: string
    - jsonPath: .status.conditions[?(@.type=="Enforced")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Ordered rules for the packets that enter and leave some nodes. The first Accept
          or Deny is final.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Where the policy applies, its place among others, and its rules.
            properties:
              allowReplies:
                default: true
                description: Whether replies skip this policy's Deny rules.
                type: boolean
              egress:
                description: Rules for packets that leave, tried as they are listed.
                items:
                  description: What to do with some packets.
                  properties:
                    action:
                      description: Accept and Deny are final. Pass skips the rest of the tier.
                      enum:
                      - Accept
                      - Deny
                      - Pass
                      type: string
                    expiresAt:
                      description: From this time on, the rule is as if absent.
                      format: date-time
                      type: string
                    from:
                      description: The packet's source is in any of these. When absent, any source.
                      items:
                        description: Some addresses, given in exactly one way.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          addressSet:
                            description: The name of an AddressSet.
                            maxLength: 253
                            minLength: 1
                            type: string
                          networks:
                            description: IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
                            items:
                              maxLength: 49
                              pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                              type: string
                            maxItems: 1000
                            minItems: 1
                            type: array
                          nodes:
                            description: The internal and external addresses of the Nodes that this selects.
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                    name:
                      description: Names the rule in counters, events and messages.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    protocols:
                      description: The packet is any of these. When absent, any IP protocol.
                      items:
                        description: Exactly one protocol.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          icmp:
                            description: "ICMP messages: icmp in IPv4, and icmpv6 in IPv6."
                            properties:
                              code:
                                description: When absent, any code.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                              type:
                                description: When absent, any type.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                            type: object
                          icmpv6:
                            description: "ICMP messages: icmp in IPv4, and icmpv6 in IPv6."
                            properties:
                              code:
                                description: When absent, any code.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                              type:
                                description: When absent, any type.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                            type: object
                          ip:
                            description: Any packet of one IP protocol.
                            properties:
                              number:
                                description: The number in the IP header, such as 4 for IPIP or 112 for VRRP.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                            required:
                            - number
                            type: object
                          sctp:
                            description: A protocol with ports. With no port given, every port.
                            properties:
                              destinationPort:
                                description: One port or one range.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  number:
                                    description: One port.
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  range:
                                    description: The ports from start to end, both included.
                                    properties:
                                      end:
                                        description: The last port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                      start:
                                        description: The first port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - start
                                    - end
                                    type: object
                                    x-kubernetes-validations:
                                    - message: start must not be above end
                                      rule: self.start <= self.end
                                type: object
                            type: object
                          tcp:
                            description: A protocol with ports. With no port given, every port.
                            properties:
                              destinationPort:
                                description: One port or one range.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  number:
                                    description: One port.
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  range:
                                    description: The ports from start to end, both included.
                                    properties:
                                      end:
                                        description: The last port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                      start:
                                        description: The first port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - start
                                    - end
                                    type: object
                                    x-kubernetes-validations:
                                    - message: start must not be above end
                                      rule: self.start <= self.end
                                type: object
                            type: object
                          udp:
                            description: A protocol with ports. With no port given, every port.
                            properties:
                              destinationPort:
                                description: One port or one range.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  number:
                                    description: One port.
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  range:
                                    description: The ports from start to end, both included.
                                    properties:
                                      end:
                                        description: The last port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                      start:
                                        description: The first port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - start
                                    - end
                                    type: object
                                    x-kubernetes-validations:
                                    - message: start must not be above end
                                      rule: self.start <= self.end
                                type: object
                            type: object
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                    rateLimit:
                      description: >-
                        Limits new TCP connections, and the packets of other protocols. The excess is
                        dropped and counted.
                      properties:
                        burst:
                          description: >-
                            How many may come at once. When absent, 5 or a second's worth, whichever is
                            more.
                          maximum: 10000000.0
                          minimum: 1.0
                          type: integer
                        by:
                          default: Source
                          description: >-
                            Source gives each IPv4 address and each IPv6 /64 the whole allowance. Rule
                            shares it among all.
                          enum:
                          - Source
                          - Rule
                          type: string
                        perMinute:
                          description: The steady rate.
                          maximum: 1000000000.0
                          minimum: 1.0
                          type: integer
                      required:
                      - perMinute
                      type: object
                    to:
                      description: The packet's destination is in any of these. When absent, any destination.
                      items:
                        description: Some addresses, given in exactly one way.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          addressSet:
                            description: The name of an AddressSet.
                            maxLength: 253
                            minLength: 1
                            type: string
                          networks:
                            description: IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
                            items:
                              maxLength: 49
                              pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                              type: string
                            maxItems: 1000
                            minItems: 1
                            type: array
                          nodes:
                            description: The internal and external addresses of the Nodes that this selects.
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                  required:
                  - action
                  type: object
                  x-kubernetes-validations:
                  - message: rateLimit needs action Accept
                    rule: "!has(self.rateLimit) || self.action == 'Accept'"
                maxItems: 1000
                type: array
              ingress:
                description: Rules for packets that arrive, tried as they are listed.
                items:
                  description: What to do with some packets.
                  properties:
                    action:
                      description: Accept and Deny are final. Pass skips the rest of the tier.
                      enum:
                      - Accept
                      - Deny
                      - Pass
                      type: string
                    expiresAt:
                      description: From this time on, the rule is as if absent.
                      format: date-time
                      type: string
                    from:
                      description: The packet's source is in any of these. When absent, any source.
                      items:
                        description: Some addresses, given in exactly one way.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          addressSet:
                            description: The name of an AddressSet.
                            maxLength: 253
                            minLength: 1
                            type: string
                          networks:
                            description: IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
                            items:
                              maxLength: 49
                              pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                              type: string
                            maxItems: 1000
                            minItems: 1
                            type: array
                          nodes:
                            description: The internal and external addresses of the Nodes that this selects.
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                    name:
                      description: Names the rule in counters, events and messages.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    protocols:
                      description: The packet is any of these. When absent, any IP protocol.
                      items:
                        description: Exactly one protocol.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          icmp:
                            description: "ICMP messages: icmp in IPv4, and icmpv6 in IPv6."
                            properties:
                              code:
                                description: When absent, any code.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                              type:
                                description: When absent, any type.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                            type: object
                          icmpv6:
                            description: "ICMP messages: icmp in IPv4, and icmpv6 in IPv6."
                            properties:
                              code:
                                description: When absent, any code.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                              type:
                                description: When absent, any type.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                            type: object
                          ip:
                            description: Any packet of one IP protocol.
                            properties:
                              number:
                                description: The number in the IP header, such as 4 for IPIP or 112 for VRRP.
                                maximum: 255.0
                                minimum: 0.0
                                type: integer
                            required:
                            - number
                            type: object
                          sctp:
                            description: A protocol with ports. With no port given, every port.
                            properties:
                              destinationPort:
                                description: One port or one range.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  number:
                                    description: One port.
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  range:
                                    description: The ports from start to end, both included.
                                    properties:
                                      end:
                                        description: The last port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                      start:
                                        description: The first port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - start
                                    - end
                                    type: object
                                    x-kubernetes-validations:
                                    - message: start must not be above end
                                      rule: self.start <= self.end
                                type: object
                            type: object
                          tcp:
                            description: A protocol with ports. With no port given, every port.
                            properties:
                              destinationPort:
                                description: One port or one range.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  number:
                                    description: One port.
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  range:
                                    description: The ports from start to end, both included.
                                    properties:
                                      end:
                                        description: The last port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                      start:
                                        description: The first port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - start
                                    - end
                                    type: object
                                    x-kubernetes-validations:
                                    - message: start must not be above end
                                      rule: self.start <= self.end
                                type: object
                            type: object
                          udp:
                            description: A protocol with ports. With no port given, every port.
                            properties:
                              destinationPort:
                                description: One port or one range.
                                maxProperties: 1
                                minProperties: 1
                                properties:
                                  number:
                                    description: One port.
                                    maximum: 65535.0
                                    minimum: 1.0
                                    type: integer
                                  range:
                                    description: The ports from start to end, both included.
                                    properties:
                                      end:
                                        description: The last port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                      start:
                                        description: The first port.
                                        maximum: 65535.0
                                        minimum: 1.0
                                        type: integer
                                    required:
                                    - start
                                    - end
                                    type: object
                                    x-kubernetes-validations:
                                    - message: start must not be above end
                                      rule: self.start <= self.end
                                type: object
                            type: object
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                    rateLimit:
                      description: >-
                        Limits new TCP connections, and the packets of other protocols. The excess is
                        dropped and counted.
                      properties:
                        burst:
                          description: >-
                            How many may come at once. When absent, 5 or a second's worth, whichever is
                            more.
                          maximum: 10000000.0
                          minimum: 1.0
                          type: integer
                        by:
                          default: Source
                          description: >-
                            Source gives each IPv4 address and each IPv6 /64 the whole allowance. Rule
                            shares it among all.
                          enum:
                          - Source
                          - Rule
                          type: string
                        perMinute:
                          description: The steady rate.
                          maximum: 1000000000.0
                          minimum: 1.0
                          type: integer
                      required:
                      - perMinute
                      type: object
                    to:
                      description: The packet's destination is in any of these. When absent, any destination.
                      items:
                        description: Some addresses, given in exactly one way.
                        maxProperties: 1
                        minProperties: 1
                        properties:
                          addressSet:
                            description: The name of an AddressSet.
                            maxLength: 253
                            minLength: 1
                            type: string
                          networks:
                            description: IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
                            items:
                              maxLength: 49
                              pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                              type: string
                            maxItems: 1000
                            minItems: 1
                            type: array
                          nodes:
                            description: The internal and external addresses of the Nodes that this selects.
                            properties:
                              matchExpressions:
                                description: >-
                                  matchExpressions is a list of label selector requirements. The requirements are
                                  ANDed.
                                items:
                                  description: >-
                                    A label selector requirement is a selector that contains values, a key, and an
                                    operator that relates the key and values.
                                  properties:
                                    key:
                                      description: key is the label key that the selector applies to.
                                      type: string
                                    operator:
                                      description: >-
                                        operator represents a key's relationship to a set of values. Valid operators
                                        are In, NotIn, Exists and DoesNotExist.
                                      type: string
                                    values:
                                      description: >-
                                        values is an array of string values. If the operator is In or NotIn, the values
                                        array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                        array must be empty. This array is replaced during a strategic merge patch.
                                      items:
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                type: array
                              matchLabels:
                                additionalProperties:
                                  type: string
                                description: >-
                                  matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                  matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                  "key", the operator is "In", and the values array contains only "value". The
                                  requirements are ANDed.
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      maxItems: 256
                      minItems: 1
                      type: array
                  required:
                  - action
                  type: object
                  x-kubernetes-validations:
                  - message: rateLimit needs action Accept
                    rule: "!has(self.rateLimit) || self.action == 'Accept'"
                maxItems: 1000
                type: array
              mode:
                default: Enforce
                description: An Audit policy changes no verdict. It counts and logs what it would change.
                enum:
                - Enforce
                - Audit
                type: string
              priority:
                default: 500
                description: >-
                  The policy's place in its tier, lowest first. Policies of equal priority go by
                  name.
                maximum: 1000.0
                minimum: 0.0
                type: integer
              replaces:
                description: In Audit mode, the policy that this one would take the place of.
                maxLength: 253
                minLength: 1
                type: string
              rollout:
                description: >-
                  Takes each new generation to the nodes step by step, and halts it if one of
                  them fails.
                properties:
                  pauseSeconds:
                    default: 0
                    description: How long to wait after each step's nodes enforce it.
                    maximum: 604800.0
                    minimum: 0.0
                    type: integer
                  steps:
                    description: >-
                      How many nodes have the new generation at each step, such as "1" or "10%".
                      After the last, all get it.
                    items:
                      maxLength: 7
                      pattern: ^([1-9][0-9]*|([1-9][0-9]?|100)%)$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                required:
                - steps
                type: object
              subject:
                description: The nodes and interfaces to protect.
                properties:
                  interfaces:
                    description: |-
                      Names, in which * stands for any characters. When absent, the interfaces that have one of the Node's addresses
                      or a default route.
                    items:
                      maxLength: 127
                      minLength: 1
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                  nodes:
                    description: The nodes. An empty selector selects every node.
                    properties:
                      matchExpressions:
                        description: >-
                          matchExpressions is a list of label selector requirements. The requirements are
                          ANDed.
                        items:
                          description: >-
                            A label selector requirement is a selector that contains values, a key, and an
                            operator that relates the key and values.
                          properties:
                            key:
                              description: key is the label key that the selector applies to.
                              type: string
                            operator:
                              description: >-
                                operator represents a key's relationship to a set of values. Valid operators
                                are In, NotIn, Exists and DoesNotExist.
                              type: string
                            values:
                              description: >-
                                values is an array of string values. If the operator is In or NotIn, the values
                                array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                array must be empty. This array is replaced during a strategic merge patch.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: >-
                          matchLabels is a map of {key,value} pairs. A single {key,value} in the
                          matchLabels map is equivalent to an element of matchExpressions, whose key field is
                          "key", the operator is "In", and the values array contains only "value". The
                          requirements are ANDed.
                        type: object
                    type: object
                    x-kubernetes-map-type: atomic
                required:
                - nodes
                type: object
              tier:
                default: Baseline
                description: >-
                  Admin policies are tried first, then IngressNodeFirewalls, and then Baseline
                  policies.
                enum:
                - Admin
                - Baseline
                type: string
            required:
            - subject
            type: object
            x-kubernetes-validations:
            - message: replaces needs mode Audit
              rule: "!has(self.replaces) || self.mode == 'Audit'"
          status:
            description: How far the policy has come.
            properties:
              conditions:
                description: Enforced, and for a policy in Audit mode also Auditing.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              installedNodes:
                description: >-
                  How many of them have this generation, with its sets as they are now, in their
                  kernel.
                minimum: 0.0
                type: integer
              rollout:
                description: >-
                  How far one generation has come. Agents read this to learn whether it is their
                  turn.
                properties:
                  generation:
                    description: The generation that is being rolled out.
                    format: int64
                    type: integer
                  message:
                    description: Why it was halted.
                    type: string
                  pauseTime:
                    description: Since when all nodes of this step enforce it.
                    format: date-time
                    type: string
                  retry:
                    description: The value that the annotation kubecast.io/retry had at the start.
                    type: string
                  startTime:
                    description: When the rollout began.
                    format: date-time
                    type: string
                  state:
                    description: Progressing, Halted or Complete.
                    enum:
                    - Progressing
                    - Halted
                    - Complete
                    type: string
                  step:
                    description: The step, from 1. The one after the last of the spec is for all nodes.
                    minimum: 0.0
                    type: integer
                  through:
                    description: The last node whose turn has come. Absent once that holds for all.
                    properties:
                      controlPlane:
                        description: Whether the node has a control-plane role.
                        type: boolean
                      node:
                        description: The node's name.
                        type: string
                    required:
                    - controlPlane
                    - node
                    type: object
                required:
                - generation
                - state
                - step
                - startTime
                type: object
              selectedNodes:
                description: How many nodes the selector matches.
                minimum: 0.0
                type: integer
              stable:
                description: The last generation that went to all nodes, for those whose turn has not come.
                properties:
                  generation:
                    description: Its number.
                    format: int64
                    type: integer
                  spec:
                    description: Its spec, as JSON.
                    type: string
                required:
                - generation
                - spec
                type: object
              summary:
                description: The state in a few words, such as "enforced on 48/50 nodes".
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: addresssets.kubecast.io
spec:
  group: kubecast.io
  names:
    kind: AddressSet
    listKind: AddressSetList
    plural: addresssets
    shortNames:
    - addrset
    singular: addressset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.networks[0]
      name: First
      type: string
    - jsonPath: .metadata.generation
      name: Generation
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A named list of networks, for the rules of NodeFirewallPolicies.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The addresses in the set.
            properties:
              except:
                description: Networks and addresses to take out of those.
                items:
                  maxLength: 49
                  pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                  type: string
                maxItems: 100000
                type: array
              networks:
                default: []
                description: IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
                items:
                  maxLength: 49
                  pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                  type: string
                maxItems: 100000
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeaddressslices.kubecast.io
spec:
  group: kubecast.io
  names:
    kind: NodeAddressSlice
    listKind: NodeAddressSliceList
    plural: nodeaddressslices
    singular: nodeaddressslice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.selector
      name: Selector
      type: string
    - jsonPath: .spec.index
      name: Index
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Some addresses of the nodes that a rule's peer selects. The operator writes it;
          do not edit it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: One part of one selector's addresses.
            properties:
              addresses:
                default: []
                description: Internal and external addresses of Nodes.
                items:
                  type: string
                type: array
              count:
                description: >-
                  In slice 0, how many slices there are. Agents use none of them while one is
                  missing.
                minimum: 0.0
                type: integer
              index:
                default: 0
                description: The slice's place among those of its selector, from 0.
                minimum: 0.0
                type: integer
              selector:
                default: ""
                description: The selector, as kubectl would take it. It is empty for all nodes.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodefirewallreports.kubecast.io
spec:
  group: kubecast.io
  names:
    kind: NodeFirewallReport
    listKind: NodeFirewallReportList
    plural: nodefirewallreports
    shortNames:
    - nfr
    singular: nodefirewallreport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.summary
      name: Kernel
      type: string
    - jsonPath: .spec.problems[0].reason
      name: Problem
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What the node with the same name enforces of the NodeFirewallPolicies. Its
          agent writes it; do not edit it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The agent's latest word.
            properties:
              bootID:
                description: The boot that this report is about. A reboot empties the kernel.
                type: string
              mainInterfaces:
                description: The interfaces of the policies that name none.
                items:
                  type: string
                type: array
              problems:
                description: The policies that are not enforced as they are written.
                items:
                  description: Why one policy is not enforced.
                  properties:
                    generation:
                      description: >-
                        The generation that it is about. Absent for a policy whose deletion is held
                        back.
                      format: int64
                      type: integer
                    message:
                      default: ""
                      description: The details.
                      type: string
                    policy:
                      default: ""
                      description: The policy's name.
                      type: string
                    reason:
                      default: ""
                      description: A reason of the policy's Enforced condition.
                      type: string
                  type: object
                type: array
              revisions:
                default: []
                description: >-
                  For each policy in the kernel, a hash of its UID and generation and those of
                  its sets.
                items:
                  type: string
                type: array
              summary:
                default: ""
                description: The state in a few words, such as "3 policies on 2/2 interfaces".
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
