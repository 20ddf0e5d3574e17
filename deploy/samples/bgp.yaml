# The discovery Jobs' account, with all that the probe needs. Apply it in the operator's namespace, and start
# the operator with --bgp-service-account-name=kubecast-bgp-discover.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubecast-bgp-discover
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubecast-bgp-discover
rules:
  - apiGroups: [bgp.cninanny.sap.cc]
    resources: [bgppeerdiscoveries]
    verbs: [create]
  - apiGroups: [bgp.cninanny.sap.cc]
    resources: [bgppeerdiscoveries/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubecast-bgp-discover
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubecast-bgp-discover
subjects:
  - kind: ServiceAccount
    name: kubecast-bgp-discover
