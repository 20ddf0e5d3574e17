# Find out who would be hit if SSH moved from the bastions to the VPN. No verdict of bastions.yaml changes.
#
# beside: bastions.yaml
# expect allow: --node worker-1 --src 198.51.100.20 --port 22
# expect deny: --node worker-1 --src 10.8.0.5 --port 22
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: ssh-next
spec:
  mode: Audit
  replaces: ssh
  priority: 900
  subject:
    nodes: {}
  ingress:
    - name: vpn
      action: Accept
      from: [{ networks: [10.8.0.0/24] }]
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
    - name: others
      action: Deny
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
