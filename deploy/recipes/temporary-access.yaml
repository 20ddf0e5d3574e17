# SSH to one node for one address, until a set time. It comes before the Deny in bastions.yaml. Set the time.
#
# beside: bastions.yaml
# expect allow: --node worker-1 --src 192.0.2.44 --port 22 --at 2099-01-31T17:59:59Z
# expect deny: --node worker-1 --src 192.0.2.44 --port 22 --at 2099-01-31T18:00:00Z
# expect deny: --node control-1 --src 192.0.2.44 --port 22 --at 2099-01-31T17:59:59Z
# expect deny: --node worker-1 --src 192.0.2.45 --port 22 --at 2099-01-31T17:59:59Z
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: vendor-access
spec:
  priority: 100
  subject:
    nodes: { matchLabels: { kubernetes.io/hostname: worker-1 } }
  ingress:
    - name: vendor
      action: Accept
      from: [{ networks: [192.0.2.44] }]
      protocols: [{ tcp: { destinationPort: { number: 22 } } }]
      expiresAt: "2099-01-31T18:00:00Z"
