# Set rmdImage to run RMD on the selected nodes, or run it yourself in pods labelled name=rmd-pod. See docs/operators/rmd.md.
apiVersion: intel.com/v1alpha1
kind: RmdConfig
metadata:
  name: rmdconfig
  namespace: default
spec:
  rmdNodeSelector:
    feature.node.kubernetes.io/cpu-rdt.RDTL3CA: "true"
---
# Two cache ways for cores 4 to 7 alone, and at most half of the memory bandwidth, on each of those nodes.
apiVersion: intel.com/v1alpha1
kind: RmdWorkload
metadata:
  name: database
  namespace: default
spec:
  coreIds: ["4-7"]
  rdt:
    cache:
      max: 2
      min: 2
    mba:
      percentage: 50
  nodeSelector:
    feature.node.kubernetes.io/cpu-rdt.RDTL3CA: "true"
