# The cluster that the recipes' expected verdicts are about.
apiVersion: v1
kind: Node
metadata:
  name: control-1
  labels: { kubernetes.io/hostname: control-1, node-role.kubernetes.io/control-plane: "" }
status:
  addresses: [{ type: InternalIP, address: 10.0.0.11 }]
---
apiVersion: v1
kind: Node
metadata:
  name: worker-1
  labels: { kubernetes.io/hostname: worker-1, pool: db }
status:
  addresses: [{ type: InternalIP, address: 10.0.0.21 }]
