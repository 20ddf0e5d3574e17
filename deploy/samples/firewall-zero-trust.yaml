# Deny by default: HTTPS is open, the node's own connections work, and nothing else gets in, whatever its IP protocol.
# DHCP and IPv6 neighbour discovery need no rule. Put in your cluster's networks, and try it first with mode: Audit.
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: zero-trust
spec:
  priority: 1000
  subject:
    nodes: { matchLabels: { firewall: zero-trust } }
  ingress:
    # The cluster's nodes, control plane and pods.
    - name: cluster
      action: Accept
      from: [{ networks: [203.0.113.0/24, "2001:db8:200::/48"] }]
    - name: https
      action: Accept
      protocols: [{ tcp: { destinationPort: { number: 443 } } }]
    - { name: rest, action: Deny }
