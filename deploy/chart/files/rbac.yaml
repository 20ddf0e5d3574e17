# The rules of the commands that are not daemons, in the form of generated/rbac.yaml.
install:
  release:
    - apiGroups: [ingressnodefirewall.openshift.io]
      resources: [ingressnodefirewallconfigs]
      resourceNames: [ingressnodefirewallconfig]
      verbs: [create, patch]
uninstall:
  release:
    - apiGroups: [ingressnodefirewall.openshift.io]
      resources: [ingressnodefirewallconfigs]
      resourceNames: [ingressnodefirewallconfig]
      verbs: [get, delete]
    - { apiGroups: [apps], resources: [daemonsets], resourceNames: [ingress-node-firewall-daemon], verbs: [get] }
    - { apiGroups: [events.k8s.io], resources: [events], verbs: [list] }
  default:
    - { apiGroups: [events.k8s.io], resources: [events], verbs: [list] }
bgp-discover:
  release:
    - { apiGroups: [bgp.cninanny.sap.cc], resources: [bgppeerdiscoveries], verbs: [create] }
    - { apiGroups: [bgp.cninanny.sap.cc], resources: [bgppeerdiscoveries/status], verbs: [patch] }
