# NodePorts from the load balancers only. Replies that land in the range, as after masquerading, still pass.
#
# With worker-1 at 10.0.0.21 and control-1 at 10.0.0.11:
# expect allow: --node worker-1 --src 10.0.100.4 --port 30000
# expect allow: --node worker-1 --src 10.0.100.4 --port 10256
# expect allow: --node worker-1 --src 10.0.0.11 --port 30000
# expect deny: --node worker-1 --src 192.0.2.7 --port 30000
# expect deny: --node worker-1 --src 192.0.2.7 --protocol udp --port 32767
# expect allow: --node worker-1 --src 192.0.2.7 --port 32768
# expect allow: --node worker-1 --src 192.0.2.7 --port 31000 --reply
apiVersion: kubecast.io/v1alpha1
kind: AddressSet
metadata:
  name: balancers
spec:
  networks: [10.0.100.0/28]
---
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: nodeports
spec:
  priority: 900
  subject:
    nodes: {}
  ingress:
    - name: balancers
      action: Accept
      from: [{ addressSet: balancers }, { nodes: {} }]
      protocols:
        - tcp: { destinationPort: { range: { start: 30000, end: 32767 } } }
        - udp: { destinationPort: { range: { start: 30000, end: 32767 } } }
        - tcp: { destinationPort: { number: 10256 } } # kube-proxy's health check
    - name: others
      action: Deny
      protocols:
        - tcp: { destinationPort: { range: { start: 30000, end: 32767 } } }
        - udp: { destinationPort: { range: { start: 30000, end: 32767 } } }
