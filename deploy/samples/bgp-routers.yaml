# The routers of rack7, given by hand where no probe can find them, as with IPv6. They are in the status, so
# this takes two commands in the operator's namespace:
#
#   kubectl apply -f bgp-routers.yaml
#   kubectl apply -f bgp-routers.yaml --server-side --subresource=status
apiVersion: bgp.cninanny.sap.cc/v1alpha1
kind: BgpPeerDiscovery
metadata:
  name: rack7
spec: {}
status:
  discovered_peers:
    - 2001:db8:7::1
    - 2001:db8:7::2
