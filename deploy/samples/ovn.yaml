# Two routed networks, a provider network and two pods that reach each other through the router.
apiVersion: k8s.plugin.opnfv.org/v1alpha1
kind: Network
metadata:
  name: front
spec:
  cniType: ovn4nfv
  ipv4Subnets:
    - name: front
      subnet: 10.20.1.0/24
      # Kept free for pods that ask for a fixed address.
      excludeIps: 10.20.1.2..10.20.1.31
---
apiVersion: k8s.plugin.opnfv.org/v1alpha1
kind: Network
metadata:
  name: back
spec:
  cniType: ovn4nfv
  ipv4Subnets:
    - name: back
      subnet: 10.20.2.0/24
---
# The nfn-agent of each node labelled uplink=eth1 puts that interface into the bridge br-uplink.
apiVersion: k8s.plugin.opnfv.org/v1alpha1
kind: ProviderNetwork
metadata:
  name: uplink
spec:
  cniType: ovn4nfv
  providerNetType: DIRECT
  direct:
    providerInterfaceName: eth1
    directNodeSelector: specific
    nodeLabelList: [uplink=eth1]
  ipv4Subnets:
    - name: uplink
      subnet: 192.0.2.0/24
      gateway: 192.0.2.254
---
apiVersion: v1
kind: Pod
metadata:
  name: proxy
  annotations:
    k8s.plugin.opnfv.org/nfn-network: |
      {"type": "ovn4nfv", "interface": [
        {"name": "front", "interface": "net0", "ipAddress": "10.20.1.10"},
        {"name": "uplink", "interface": "net1"}]}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
---
apiVersion: v1
kind: Pod
metadata:
  name: store
  annotations:
    k8s.plugin.opnfv.org/nfn-network: |
      {"type": "ovn4nfv", "interface": [{"name": "back", "interface": "net0"}]}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
