# One list of bastions, shared by the platform's policy for SSH and a team's for its database.
#
# With worker-1 labelled pool=db:
# expect allow: --node control-1 --src 198.51.100.20 --port 22
# expect allow: --node control-1 --src 2001:db8:100::20 --port 22
# expect deny: --node control-1 --src 198.51.100.22 --port 22
# expect allow: --node worker-1 --src 198.51.100.21 --port 5432
# expect deny: --node worker-1 --src 192.0.2.7 --port 5432
# expect allow: --node worker-1 --src 192.0.2.7 --port 443
apiVersion: kubecast.io/v1alpha1
kind: AddressSet
metadata:
  name: bastions
spec:
  networks: [198.51.100.20, 198.51.100.21, "2001:db8:100::20"]
---
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: ssh
spec:
  priority: 900
  subject:
    nodes: {}
  ingress:
    - name: bastions
      action: Accept
      from: [{ addressSet: bastions }]
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
      rateLimit: { perMinute: 60, burst: 20 }
    - name: others
      action: Deny
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
---
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: database
spec:
  subject:
    nodes: { matchLabels: { pool: db } }
  ingress:
    - name: bastions-and-nodes
      action: Accept
      from: [{ addressSet: bastions }, { nodes: {} }]
      protocols: [{ tcp: { destinationPort: { number: 5432 } } }]
    - name: others
      action: Deny
      protocols: [{ tcp: { destinationPort: { number: 5432 } } }]
