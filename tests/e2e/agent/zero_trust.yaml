# The zero-trust sample as an IngressNodeFirewall, which leaves the other IP protocols open.
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewall
metadata:
  name: zero-trust
spec:
  nodeSelector:
    matchLabels:
      firewall: zero-trust
  interfaces:
    - eth0
  allowReplies: true
  ingress:
    # The cluster's nodes, control plane and pods.
    - sourceCIDRs:
        - 203.0.113.0/24
        - 2001:db8:200::/48
      rules:
        - { order: 10, action: Allow }
    - sourceCIDRs:
        - 0.0.0.0/0
        - ::/0
      rules:
        - { order: 10, action: Allow, protocolConfig: { protocol: TCP, tcp: { ports: 443 } } }
        # IPv6 needs multicast queries, router advertisements and neighbour discovery.
        - { order: 20, action: Allow, protocolConfig: { protocol: ICMPv6, icmpv6: { icmpType: 130 } } }
        - { order: 21, action: Allow, protocolConfig: { protocol: ICMPv6, icmpv6: { icmpType: 134 } } }
        - { order: 22, action: Allow, protocolConfig: { protocol: ICMPv6, icmpv6: { icmpType: 135 } } }
        - { order: 23, action: Allow, protocolConfig: { protocol: ICMPv6, icmpv6: { icmpType: 136 } } }
        # DHCP and DHCPv6 answer from another address than was asked, so they do not count as replies.
        - { order: 30, action: Allow, protocolConfig: { protocol: UDP, udp: { ports: 68 } } }
        - { order: 31, action: Allow, protocolConfig: { protocol: UDP, udp: { ports: 546 } } }
        - { order: 1000, action: Deny }
