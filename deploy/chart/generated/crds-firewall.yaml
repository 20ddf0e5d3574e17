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
                  policy's Deny rules. Needs Linux 6.6.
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
