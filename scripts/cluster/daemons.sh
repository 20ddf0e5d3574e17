# shellcheck shell=bash
# What runs in the test cluster's boxes.

daemon() { # BOX CMD...
  "${@:2}" >"$DIR/log/$1-$2.log" 2>&1 &
}

api_ready() {
  curl -fsS -m 2 --cacert "$DIR/pki/ca.crt" --cert "$DIR/pki/admin.crt" --key "$DIR/pki/admin.key" \
    "https://$API_IP:6443/readyz"
}

# With no kube-proxy here, aggregator routing has the API server call webhooks at their pods' addresses.
run_control_plane() {
  local p=$DIR/pki
  # As on GKE, a pod of a critical priority class needs a ResourceQuota.
  cat >"$DIR/cp/admission.yaml" <<E
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
E
  daemon cp etcd --data-dir /var/lib/etcd --logger zap \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380
  daemon cp kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$API_IP" --secure-port 6443 --service-cluster-ip-range 10.96.0.0/16 \
    --tls-cert-file "$p/apiserver.crt" --tls-private-key-file "$p/apiserver.key" \
    --client-ca-file "$p/ca.crt" --authorization-mode Node,RBAC \
    --enable-admission-plugins NodeRestriction --allow-privileged \
    --admission-control-config-file "$DIR/cp/admission.yaml" \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$p/sa.key" --service-account-signing-key-file "$p/sa.key" \
    --kubelet-client-certificate "$p/admin.crt" --kubelet-client-key "$p/admin.key" \
    --kubelet-certificate-authority "$p/ca.crt" --kubelet-preferred-address-types InternalIP \
    --enable-aggregator-routing
  wait_for 120 "the API server" api_ready
  daemon cp kube-controller-manager --kubeconfig "$DIR/controller-manager.conf" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --service-account-private-key-file "$p/sa.key" --root-ca-file "$p/ca.crt" \
    --flex-volume-plugin-dir /var/lib/volume-plugins
  daemon cp kube-scheduler --kubeconfig "$DIR/scheduler.conf" --leader-elect=false --secure-port 0
}

# Nothing may change the host: no OOM scores, and no resizing of the conntrack table. Images cannot be pulled again,
# so they are never collected.
run_node() { # NAME
  local name=$1 n=${1#node} box=$DIR/$1 ip
  ip=$(node_ip "$n")
  mkdir "$box/cni"
  cat >"$box/cni/10-pods.conflist" <<E
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "ranges": [[{"subnet": "10.244.$n.0/24"}]]}}]}
E
  cat >"$box/containerd.toml" <<E
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE"
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$CNI_BIN"
  conf_dir = "$box/cni"
E
  cat >"$box/kubelet.yaml" <<E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$DIR/pki/ca.crt"}}
tlsCertFile: "$DIR/pki/$name.crt"
tlsPrivateKeyFile: "$DIR/pki/$name.key"
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
volumePluginDir: /var/lib/volume-plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
E
  daemon "$name" containerd --config "$box/containerd.toml"
  wait_for 30 containerd ctr version
  ctr -n k8s.io images import "$DIR/pause.tar"
  wait_for 120 "the API server" api_ready
  daemon "$name" kubelet --config "$box/kubelet.yaml" --kubeconfig "$DIR/$name.conf" --node-ip "$ip"
  daemon "$name" kube-proxy --kubeconfig "$DIR/proxy.conf" --proxy-mode iptables \
    --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 --oom-score-adj 0
}
