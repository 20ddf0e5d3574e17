image:
  # Required. `make image` builds the image, for you to push to your own registry.
  repository: ""
  # A tag, or TAG@DIGEST. The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

crds:
  # Install and upgrade the CRDs of the enabled controllers. They are never deleted.
  install: true
  # Controllers whose CRDs somebody else owns, such as [upf].
  except: []

# A ResourceQuota that admits pods of the system-*-critical priority classes, which the agents have. GKE needs one.
criticalPodsQuota: true

operator:
  replicas: 2
  # Above 1, firewall nodes, UPFs and RMD polling are spread over the replicas.
  shards: 1
  # text or json.
  logFormat: text
  resources:
    requests: { cpu: 20m, memory: 64Mi }
    limits: { memory: 512Mi }
  # Lets one replica be evicted at a time.
  disruptionBudget: true
  # For clusters whose pod network does not work until ovn or bgp has run.
  hostNetwork: false
  # On the host network, these and firewall.webhook.port must be free on the node.
  metricsPort: 39201
  healthPort: 8081
  priorityClassName: ""
  nodeSelector: { kubernetes.io/os: linux }
  tolerations: []
  affinity: {}
  podAnnotations: {}
  extraArgs: []
  extraEnv: []

firewall:
  enabled: true
  config:
    # Apply the IngressNodeFirewallConfig, which brings up the agents, whenever an operator pod starts.
    apply: true
    # Its spec: nodeSelector, hook, filterOtherProtocols, lockoutGuard, mustReach, debug.
    spec: {}
  agent:
    # Such as spc_t, where SELinux denies containers the use of BPF.
    seLinuxType: ""
    # Unconfined, or a Localhost profile, where the runtime's default forbids the bpf system call, as CRI-O 1.30's does.
    seccompProfile: { type: RuntimeDefault }
    # How many agents an upgrade replaces at once, or a percentage. A node that is down takes up one of them.
    maxUnavailable: 1
    # Adds a privileged init container that mounts /sys/fs/bpf on nodes that lack it.
    mountBpffs: false
    # Merged over the agent's container: resources, env and so on.
    container: {}
    # Merged over the agent's pod spec: tolerations, priorityClassName and so on.
    pod: {}
  webhook:
    enabled: true
    # The port in the operator's pods. A private GKE cluster's API server reaches only 443 and 10250.
    port: 9443
    # Fail or Ignore: what becomes of an edit of an IngressNodeFirewall while no replica answers.
    failurePolicy: Fail
    # The same for NodeFirewallPolicies and AddressSets, which reach the nodes without the operator.
    nodePolicyFailurePolicy: Ignore
    # A kubernetes.io/tls Secret for kubecast.NAMESPACE.svc. By default the operator issues its own.
    tlsSecret: ""
    # For the ValidatingWebhookConfiguration. With tlsSecret, something must inject its CA, as cert-manager does.
    annotations: {}
  # Seconds to wait for a node's agent to remove its rules, and again for it to stop.
  teardownTimeout: 60
  # The pre-delete hook: always, never, or auto, which leaves it out of `helm template`. kubectl would run it at once.
  uninstallHook: auto

ovn:
  enabled: false
  # Required. tcp:HOST[:PORT] or ssl:HOST[:PORT], one for each server.
  northbound: []
  # For ssl: a Secret with tls.key, tls.crt and ca.crt.
  tlsSecret: ""
  # With a subnet, every pod joins the default network.
  subnet: ""
  gateway: ""
  # Addresses and FIRST..LAST ranges.
  excludeIps: []
  # strings for ovn4nfv, and arrays for Nodus 5.2 and later.
  annotationForm: strings
  agents:
    # Serve the nodes' nfn-agents. They find the Service nfn-operator only in their own namespace, so install there.
    enabled: true
    # The port in the operator's pods.
    port: 50000
    # A Secret with tls.key, tls.crt and ca.crt, for mutual TLS: nodus-cert for Nodus 5.3 and later.
    tlsSecret: ""

upf:
  enabled: false
  # The UPFs' image. The operator's default if empty.
  image: ""

bgp:
  enabled: false
  # Required. The routers' AS.
  remoteAs: null
  # Routers in a rack. A probe that finds fewer fails.
  neighborCount: 1
  # The node label whose value names a rack.
  topologyLabel: topology.kubernetes.io/zone
  # Addresses or prefixes that nodes reach through the routers. The operator's default if empty.
  probeDestinations: []
  # Names of BGPFilters.
  filters: []
  # Keep a Calico HostEndpoint for this interface of every node.
  hostEndpointInterface: ""

rmd:
  enabled: false
  # Where the daemon pods, the RmdConfig and the RmdNodeStates are.
  namespace: default
  # Serve RmdWorkloads in these namespaces only. All if empty.
  watchNamespaces: []
  # A Secret with tls.key, tls.crt and ca.crt. With it, only HTTPS is used.
  tlsSecret: ""

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  # Added to all three, such as {release: kube-prometheus-stack}.
  labels: {}

openshift:
  # SecurityContextConstraints for the agents, the BGP discovery Jobs, and an operator on the host network.
  scc: false
