# A block list, in both directions, that no team's Accept gets past.
#
# expect deny: --node worker-1 --src 203.0.113.7 --port 443
# expect deny: --node worker-1 --src 2001:db8:bad::7 --port 443
# expect deny: --node worker-1 --src 203.0.113.7 --port 40000 --reply
# expect deny: --node worker-1 --egress --src 10.0.0.21 --dst 203.0.113.7 --port 443
# expect allow: --node worker-1 --src 203.0.113.200 --port 443
# expect allow: --node worker-1 --src 192.0.2.7 --port 443
apiVersion: kubecast.io/v1alpha1
kind: AddressSet
metadata:
  name: blocked
spec:
  networks: [203.0.113.0/24, "2001:db8:bad::/48"]
  # Feeds list private ranges and, now and then, a partner. Keep your own networks here.
  except: [10.0.0.0/8, 203.0.113.200]
---
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: block-list
spec:
  tier: Admin
  priority: 10
  allowReplies: false
  subject:
    nodes: {}
  ingress:
    - { name: blocked, action: Deny, from: [{ addressSet: blocked }] }
  egress:
    - { name: blocked, action: Deny, to: [{ addressSet: blocked }] }
