# The Multus networks of the UPF called edge. Set each `master` to the node's interface on that network.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: edge-n3
spec:
  config: |
    {"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1.103",
     "capabilities": {"ips": true}, "ipam": {"type": "static"}}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: edge-n4
spec:
  config: |
    {"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1.104",
     "capabilities": {"ips": true}, "ipam": {"type": "static"}}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: edge-n6
spec:
  config: |
    {"cniVersion": "0.3.1", "type": "macvlan", "master": "eth1.106",
     "capabilities": {"ips": true}, "ipam": {"type": "static"}}
