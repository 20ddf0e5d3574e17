# Stand-ins for Calico's two kinds: the same names and scope, and any spec.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgppeers.projectcalico.org
spec:
  group: projectcalico.org
  scope: Cluster
  names: {kind: BGPPeer, plural: bgppeers}
  versions:
    - name: v3
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hostendpoints.projectcalico.org
spec:
  group: projectcalico.org
  scope: Cluster
  names: {kind: HostEndpoint, plural: hostendpoints}
  versions:
    - name: v3
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
