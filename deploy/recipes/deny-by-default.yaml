# Deny by default on a cluster whose nodes come and go. Put in your own networks.
#
# With worker-1 at 10.0.0.21 and control-1 at 10.0.0.11:
# expect allow: --node worker-1 --src 10.0.0.11 --port 10250
# expect allow: --node control-1 --src 10.0.0.21 --protocol udp --port 8472
# expect allow: --node control-1 --src 10.0.7.7 --port 6443
# expect deny: --node control-1 --src 10.0.7.7 --port 2379
# expect deny: --node worker-1 --src 10.0.7.7 --port 10250
# expect allow: --node worker-1 --src 10.244.3.5 --port 8080
# expect allow: --node worker-1 --src 198.51.100.7 --port 22
# expect deny: --node worker-1 --src 192.0.2.7 --port 22
# expect deny: --node worker-1 --src 2001:db8::7 --port 22
# expect deny: --node worker-1 --src 192.0.2.7 --ip-protocol 47
# expect allow: --node worker-1 --src 192.0.2.53 --protocol udp --port 40000 --reply
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata:
  name: deny-by-default
spec:
  priority: 1000 # last, so that other policies can open more
  subject:
    nodes: {}
  rollout: { steps: ["1", "10%"], pauseSeconds: 60 }
  ingress:
    - name: nodes
      action: Accept
      from: [{ nodes: {} }]
    # Needed if the CNI routes pods' packets with no tunnel.
    - name: pods
      action: Accept
      from: [{ networks: [10.244.0.0/16] }]
    # A machine has no Node until it has reached the API server.
    - name: joining
      action: Accept
      from: [{ networks: [10.0.0.0/16] }]
      protocols: [{ tcp: { destinationPort: { number: 6443 } } }]
    - name: admins
      action: Accept
      from: [{ networks: [198.51.100.0/28] }]
      protocols:
        - tcp: { destinationPort: { number: 22 } }
        - tcp: { destinationPort: { number: 6443 } }
    - { name: rest, action: Deny }
