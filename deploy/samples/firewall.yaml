# On the nodes labelled firewall=on, block one network from port 8080 and from ping.
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewall
metadata:
  name: block-web
spec:
  nodeSelector:
    matchLabels:
      firewall: "on"
  interfaces:
    - eth0
  ingress:
    - sourceCIDRs:
        - 192.0.2.0/24
      rules:
        - order: 10
          action: Deny
          protocolConfig:
            protocol: TCP
            tcp:
              ports: 8080
        - order: 20
          action: Deny
          protocolConfig:
            protocol: ICMP
            icmp:
              icmpType: 8
