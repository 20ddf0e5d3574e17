# Written by `make chart`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: labeldiscoveries.topology.cninanny.sap.cc
spec:
  group: topology.cninanny.sap.cc
  names:
    kind: LabelDiscovery
    plural: labeldiscoveries
    singular: labeldiscovery
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.topology_label
      name: Label
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The cluster's racks, and whether each has its BGP peers.
        properties:
          spec:
            description: How nodes are grouped into racks.
            properties:
              topology_label:
                description: >-
                  The node label whose value names a rack. The operator keeps it equal to its
                  flag.
                type: string
            required:
            - topology_label
            type: object
          status:
            description: The racks that have nodes.
            nullable: true
            properties:
              discovered_topology_values:
                additionalProperties:
                  description: How far one rack has come.
                  properties:
                    finalized:
                      description: >-
                        True once Calico has a BGPPeer for each of the rack's routers. The rack is
                        probed until then.
                      type: boolean
                  required:
                  - finalized
                  type: object
                description: Each rack's progress, by the value of its node label.
                type: object
            required:
            - discovered_topology_values
            type: object
        title: LabelDiscoveryKind
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgppeerdiscoveries.bgp.cninanny.sap.cc
spec:
  group: bgp.cninanny.sap.cc
  names:
    kind: BgpPeerDiscovery
    plural: bgppeerdiscoveries
    singular: bgppeerdiscovery
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.discovered_peers
      name: Peers
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The routers of the rack that this object is named after.
        properties:
          spec:
            description: "Empty: the object's name says which rack it is for."
            type: object
          status:
            description: What the probe found.
            nullable: true
            properties:
              discovered_peers:
                description: The addresses of the rack's first-hop routers.
                items:
                  type: string
                type: array
            required:
            - discovered_peers
            type: object
        title: BgpPeerDiscoveryKind
        type: object
    served: true
    storage: true
    subresources:
      status: {}
