# Find out who would be hit if only the office could use SSH. Nothing is dropped until the annotation goes.
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewall
metadata:
  name: ssh-from-office
  annotations:
    kubecast.io/mode: audit
spec:
  nodeSelector:
    matchExpressions:
      - key: node-role.kubernetes.io/control-plane
        operator: DoesNotExist
  interfaces:
    - eth1
  ingress:
    - sourceCIDRs:
        - 198.51.100.0/24
        - 2001:db8:100::/48
      rules:
        - order: 10
          action: Allow
          protocolConfig:
            protocol: TCP
            tcp:
              ports: 22
    - sourceCIDRs:
        - 0.0.0.0/0
        - ::/0
      rules:
        - order: 10
          action: Deny
          protocolConfig:
            protocol: TCP
            tcp:
              ports: 22
