# On the nodes labelled firewall=on, block one network from port 8080.
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: block-web
spec:
  subject:
    nodes: { matchLabels: { firewall: "on" } }
  ingress:
    - name: guests
      action: Deny
      from: [{ networks: [192.0.2.0/24] }]
      protocols: [{ tcp: { destinationPort: { number: 8080 } } }]
