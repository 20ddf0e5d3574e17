# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rmdconfigs.intel.com
spec:
  group: intel.com
  names:
    kind: RmdConfig
    plural: rmdconfigs
    singular: rmdconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps an RmdNodeState for each node that runs RMD. Only the one named rmdconfig
          counts.
        properties:
          spec:
            default: {}
            description: Which nodes run the daemon.
            properties:
              deployNodeAgent:
                description: "Has no effect: kubecast has no node agent for RMD."
                type: boolean
              rmdImage:
                description: The image of the DaemonSet `rmd`. Without it, you deploy the daemon yourself.
                type: string
              rmdNodeSelector:
                additionalProperties:
                  type: string
                description: The labels of the nodes that run the daemon. When empty, all do.
                type: object
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: Ready, when each of them has its RmdNodeState.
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
              nodes:
                description: The nodes that match.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: RmdConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rmdnodestates.intel.com
spec:
  group: intel.com
  names:
    kind: RmdNodeState
    plural: rmdnodestates
    singular: rmdnodestate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The workloads that one node's RMD holds.
        properties:
          spec:
            description: Which node to report on.
            properties:
              node:
                description: The node's name.
                type: string
              nodeUid:
                description: The node's UID, for information. May be empty.
                type: string
            required:
            - node
            - nodeUid
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: Ready, when the latest poll succeeded.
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
              workloads:
                additionalProperties:
                  additionalProperties:
                    type: string
                  type: object
                description: What the daemon last listed, by uuid. A workload without one is filed as id:N.
                type: object
            required:
            - workloads
            type: object
        required:
        - spec
        title: RmdNodeState
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rmdworkloads.intel.com
spec:
  group: intel.com
  names:
    kind: RmdWorkload
    plural: rmdworkloads
    singular: rmdworkload
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[0].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Gives a group of cores a share of the L3 cache and of memory bandwidth, through
          RMD.
        properties:
          spec:
            default: {}
            description: What to allocate, and on which nodes.
            properties:
              allCores:
                description: Takes all of a node's CPUs but reservedCoreIds, in place of coreIds.
                type: boolean
              cache:
                description: The older place of rdt.cache, used when that is absent.
                nullable: true
                properties:
                  max:
                    description: The most ways to use.
                    format: int64
                    nullable: true
                    type: integer
                  min:
                    description: The fewest ways to use.
                    format: int64
                    nullable: true
                    type: integer
                type: object
              coreIds:
                description: CPU numbers and ranges, such as "6" and "0-3".
                items:
                  type: string
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                description: >-
                  The target nodes by label, on top of the RmdConfig's selector. Unless it is
                  empty, nodes is ignored.
                type: object
              nodes:
                description: The target nodes, by name.
                items:
                  type: string
                type: array
              plugins:
                description: Settings for the daemon's plugins.
                nullable: true
                properties:
                  pstate:
                    description: Settings for the P-state plugin, which the daemon must have loaded.
                    nullable: true
                    properties:
                      monitoring:
                        description: "\"on\" or \"off\", in quotes."
                        type: string
                      ratio:
                        description: A decimal number in quotes, such as "1.5".
                        type: string
                    type: object
                type: object
              policy:
                description: A policy of the daemon, such as gold. Its values override rdt and plugins.
                type: string
              pstate:
                description: The older place of plugins.pstate, used when that is absent.
                nullable: true
                properties:
                  monitoring:
                    description: "\"on\" or \"off\", in quotes."
                    type: string
                  ratio:
                    description: A decimal number in quotes, such as "1.5".
                    type: string
                type: object
              rdt:
                description: Resource Director Technology settings.
                nullable: true
                properties:
                  cache:
                    description: >-
                      L3 cache ways. Equal numbers are guaranteed, a range is best effort, and two
                      zeros mean the shared pool.
                    nullable: true
                    properties:
                      max:
                        description: The most ways to use.
                        format: int64
                        nullable: true
                        type: integer
                      min:
                        description: The fewest ways to use.
                        format: int64
                        nullable: true
                        type: integer
                    type: object
                  mba:
                    description: A cap on memory bandwidth, in the one unit that the daemon is set up for.
                    nullable: true
                    properties:
                      mbps:
                        description: The daemon's absolute unit.
                        format: int64
                        nullable: true
                        type: integer
                      percentage:
                        description: From 1 to 100.
                        format: int64
                        nullable: true
                        type: integer
                    type: object
                type: object
              reservedCoreIds:
                description: The CPUs that allCores leaves out.
                items:
                  type: string
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: Ready, when the targets, and no other nodes, hold the workload as specified.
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
              workloadStates:
                additionalProperties:
                  description: The workload as one node's daemon last listed it.
                  properties:
                    claimed:
                      description: "Set before the first request: the node may hold the workload, and its name there is this object's."
                      type: boolean
                    coreIds:
                      description: The CPUs in force.
                      items:
                        type: string
                      type: array
                    cosName:
                      description: The class of service.
                      type: string
                    id:
                      description: >-
                        The daemon's number for the workload. It changes when the workload is created
                        again.
                      type: string
                    plugins:
                      description: Settings for the daemon's plugins.
                      nullable: true
                      properties:
                        pstate:
                          description: Settings for the P-state plugin, which the daemon must have loaded.
                          nullable: true
                          properties:
                            monitoring:
                              description: "\"on\" or \"off\", in quotes."
                              type: string
                            ratio:
                              description: A decimal number in quotes, such as "1.5".
                              type: string
                          type: object
                      type: object
                    policy:
                      description: The policy in force.
                      type: string
                    rdt:
                      description: Resource Director Technology settings.
                      nullable: true
                      properties:
                        cache:
                          description: >-
                            L3 cache ways. Equal numbers are guaranteed, a range is best effort, and two
                            zeros mean the shared pool.
                          nullable: true
                          properties:
                            max:
                              description: The most ways to use.
                              format: int64
                              nullable: true
                              type: integer
                            min:
                              description: The fewest ways to use.
                              format: int64
                              nullable: true
                              type: integer
                          type: object
                        mba:
                          description: A cap on memory bandwidth, in the one unit that the daemon is set up for.
                          nullable: true
                          properties:
                            mbps:
                              description: The daemon's absolute unit.
                              format: int64
                              nullable: true
                              type: integer
                            percentage:
                              description: From 1 to 100.
                              format: int64
                              nullable: true
                              type: integer
                          type: object
                      type: object
                    response:
                      description: "\"Pending\", \"Success: \" and an HTTP status, or \"Fail: \" and the cause."
                      type: string
                    status:
                      description: The daemon's verdict, normally Successful.
                      type: string
                  type: object
                description: An entry for each target, and for each former target that is yet to be cleared.
                type: object
            type: object
        required:
        - spec
        title: RmdWorkload
        type: object
    served: true
    storage: true
    subresources:
      status: {}
