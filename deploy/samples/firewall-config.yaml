# Runs an agent on every Linux node. Apply it in the operator's namespace, under this name.
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewallConfig
metadata:
  name: ingressnodefirewallconfig
spec:
  hook: Auto
