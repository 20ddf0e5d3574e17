# A free5GC UPF with one data network. It starts once the definitions in upf-attachments.yaml exist.
apiVersion: workload.nephio.org/v1alpha1
kind: NFDeployment
metadata:
  name: edge
spec:
  # For a UPFDeployment, change the kind and leave this line out.
  provider: upf.free5gc.io
  capacity:
    maxDownlinkThroughput: 1G
  interfaces:
    - name: n3 # user traffic from the radio network
      ipv4: { address: 192.0.2.10/24, gateway: 192.0.2.1 }
    - name: n4 # control, from the SMF
      ipv4: { address: 198.51.100.10/24, gateway: 198.51.100.1 }
    - name: n6 # towards the data networks
      ipv4: { address: 203.0.113.10/24, gateway: 203.0.113.1 }
  networkInstances:
    - name: outside
      interfaces: [n6]
      dataNetworks:
        - name: internet
          pool:
            - prefix: 10.60.0.0/16
