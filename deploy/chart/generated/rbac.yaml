# Written by `make chart`. Do not edit.
agent:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["get","list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs"],"verbs":["get"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls"],"verbs":["list"]}
    - {"apiGroups":["kubecast.io"],"resources":["addresssets"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs"],"verbs":["list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats"],"verbs":["create","get","list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodeaddressslices"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallreports"],"verbs":["create","delete","get","list","patch","watch"]}
firewall:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls"],"verbs":["list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["addresssets"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies/status"],"verbs":["patch"]}
    - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":[""],"resources":["events"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
    - {"apiGroups":["apps"],"resources":["daemonsets"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs/status"],"verbs":["patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats"],"verbs":["delete","list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats/status"],"verbs":["patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodeaddressslices"],"verbs":["create","delete","list","patch","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallreports"],"verbs":["delete","list","watch"]}
webhook:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls"],"verbs":["list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["addresssets"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies/status"],"verbs":["patch"]}
    - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]}
  default:
    - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":[""],"resources":["events"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
    - {"apiGroups":["apps"],"resources":["daemonsets"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs/status"],"verbs":["patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats"],"verbs":["delete","list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats/status"],"verbs":["patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodeaddressslices"],"verbs":["create","delete","list","patch","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallreports"],"verbs":["delete","list","watch"]}
webhook-issuer:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":["admissionregistration.k8s.io"],"resources":["validatingwebhookconfigurations"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls"],"verbs":["list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewalls/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["addresssets"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies"],"verbs":["list","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallpolicies/status"],"verbs":["patch"]}
    - {"apiGroups":[""],"resources":["namespaces"],"verbs":["get"]}
  default:
    - {"apiGroups":["discovery.k8s.io"],"resources":["endpointslices"],"verbs":["list","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":[""],"resources":["events"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["secrets"],"verbs":["create","list","patch","watch"]}
    - {"apiGroups":["apps"],"resources":["daemonsets"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallconfigs/status"],"verbs":["patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats"],"verbs":["delete","list","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallheartbeats/status"],"verbs":["patch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["ingressnodefirewall.openshift.io"],"resources":["ingressnodefirewallnodestates/status"],"verbs":["patch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodeaddressslices"],"verbs":["create","delete","list","patch","watch"]}
    - {"apiGroups":["kubecast.io"],"resources":["nodefirewallreports"],"verbs":["delete","list","watch"]}
ovn:
  cluster:
    - {"apiGroups":[""],"resources":["namespaces"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["nodes/finalizers"],"verbs":["update"]}
    - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","patch","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["networks"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["networks/status"],"verbs":["patch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["providernetworks"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["providernetworks/status"],"verbs":["patch"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","get","list","patch","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
ovn-default-network:
  cluster:
    - {"apiGroups":[""],"resources":["namespaces"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["nodes/finalizers"],"verbs":["update"]}
    - {"apiGroups":[""],"resources":["pods"],"verbs":["get","list","patch","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["networks"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["networks/status"],"verbs":["patch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["providernetworks"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["k8s.plugin.opnfv.org"],"resources":["providernetworks/status"],"verbs":["patch"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","get","list","patch","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
upf:
  cluster:
    - {"apiGroups":[""],"resources":["configmaps"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["k8s.cni.cncf.io"],"resources":["network-attachment-definitions"],"verbs":["list","watch"]}
    - {"apiGroups":["workload.nephio.org"],"resources":["nfdeployments"],"verbs":["list","watch"]}
    - {"apiGroups":["workload.nephio.org"],"resources":["nfdeployments/finalizers"],"verbs":["update"]}
    - {"apiGroups":["workload.nephio.org"],"resources":["nfdeployments/status"],"verbs":["patch"]}
    - {"apiGroups":["workload.nephio.org"],"resources":["upfdeployments"],"verbs":["list","watch"]}
    - {"apiGroups":["workload.nephio.org"],"resources":["upfdeployments/finalizers"],"verbs":["update"]}
    - {"apiGroups":["workload.nephio.org"],"resources":["upfdeployments/status"],"verbs":["patch"]}
  release:
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
bgp:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":["projectcalico.org"],"resources":["bgppeers"],"verbs":["create","delete","get","list","patch","watch"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["create","delete","list","watch"]}
    - {"apiGroups":["bgp.cninanny.sap.cc"],"resources":["bgppeerdiscoveries"],"verbs":["list","watch"]}
    - {"apiGroups":["bgp.cninanny.sap.cc"],"resources":["bgppeerdiscoveries/status"],"verbs":["patch"]}
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["topology.cninanny.sap.cc"],"resources":["labeldiscoveries"],"verbs":["create","list","patch","watch"]}
    - {"apiGroups":["topology.cninanny.sap.cc"],"resources":["labeldiscoveries/status"],"verbs":["patch"]}
bgp-host-endpoints:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":["projectcalico.org"],"resources":["bgppeers"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["projectcalico.org"],"resources":["hostendpoints"],"verbs":["create","delete","list","patch","watch"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["create","delete","list","watch"]}
    - {"apiGroups":["bgp.cninanny.sap.cc"],"resources":["bgppeerdiscoveries"],"verbs":["list","watch"]}
    - {"apiGroups":["bgp.cninanny.sap.cc"],"resources":["bgppeerdiscoveries/status"],"verbs":["patch"]}
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["topology.cninanny.sap.cc"],"resources":["labeldiscoveries"],"verbs":["create","list","patch","watch"]}
    - {"apiGroups":["topology.cninanny.sap.cc"],"resources":["labeldiscoveries/status"],"verbs":["patch"]}
rmd:
  cluster:
    - {"apiGroups":[""],"resources":["nodes"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["nodes/status"],"verbs":["patch"]}
  default:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
  release:
    - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create","delete","list","update","watch"]}
  rmd:
    - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch"]}
    - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
    - {"apiGroups":["apps"],"resources":["daemonsets"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["intel.com"],"resources":["rmdconfigs"],"verbs":["list","watch"]}
    - {"apiGroups":["intel.com"],"resources":["rmdconfigs/finalizers"],"verbs":["update"]}
    - {"apiGroups":["intel.com"],"resources":["rmdconfigs/status"],"verbs":["patch"]}
    - {"apiGroups":["intel.com"],"resources":["rmdnodestates"],"verbs":["create","delete","get","list","patch","watch"]}
    - {"apiGroups":["intel.com"],"resources":["rmdnodestates/status"],"verbs":["patch"]}
  rmd-watched:
    - {"apiGroups":["events.k8s.io"],"resources":["events"],"verbs":["create","patch"]}
    - {"apiGroups":["intel.com"],"resources":["rmdworkloads"],"verbs":["list","patch","watch"]}
    - {"apiGroups":["intel.com"],"resources":["rmdworkloads/status"],"verbs":["patch"]}
