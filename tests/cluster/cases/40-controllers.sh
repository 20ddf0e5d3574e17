# shellcheck shell=bash
# All five controllers work under the chart's roles, and the BGP discovery Job runs as a pod.

in_test() { kubectl -n "$TEST_NS" "$@" >/dev/null; }

kubectl apply -f tests/e2e/bgp/calico.yaml >/dev/null
apply backends.yaml
await "$TEST_NS" condition=Ready pod/ovn pod/rmd
ovn_ip=$(field "$TEST_NS" pod/ovn '{.status.podIP}')

# NODE1 reaches that pod through NODE2, so the probe finds NODE2 as its router and nothing leaves the cluster.
install_release --values - <<EOF
ovn: {enabled: true, northbound: ["tcp:$ovn_ip"]}
upf: {enabled: true, image: "$TOOLS"}
bgp: {enabled: true, remoteAs: 4200000001, topologyLabel: kubecast.io/test-rack, probeDestinations: [$ovn_ip], hostEndpointInterface: eth0}
rmd: {enabled: true, namespace: $TEST_NS}
EOF
# The probe is a ping, which earlier cases deny.
enforce traffic "$(tcp_rule Allow "$WEB_PORT")"
kubectl label node "$NODE1" kubecast.io/test-rack=one --overwrite >/dev/null
in_test apply -f deploy/samples/upf-attachments.yaml -f deploy/samples/upf.yaml
apply workloads.yaml

peer=bgppeer/bgp-peer-one-$NODE2_IP
eventually "NODE2 is the rack's peer" prints "$NODE2_IP 4200000001" field "$NS" "$peer" '{.spec.peerIP} {.spec.asNumber}'
await "$NS" condition=Complete job/bgp-peer-discovery-one
has "the probe's log" "recorded $NODE2_IP" kubectl -n "$NS" logs job/bgp-peer-discovery-one
eventually "a node has its HostEndpoint" prints eth0 field "$NS" "hostendpoint/$NODE1" '{.spec.interfaceName}'

await "$TEST_NS" condition=Ready network.k8s.plugin.opnfv.org/front
has_address() { field "$TEST_NS" pod/wired '{.metadata.annotations}' | grep -F 'ip_address' | grep -F 192.0.2.; }
eventually "the pod has an address from OVN" has_address

eventually "the UPF has its Deployment" prints "$TOOLS" \
  field "$TEST_NS" deployment/edge '{.spec.template.spec.containers[0].image}'
await "$TEST_NS" 'jsonpath={.status.observedGeneration}=1' nfdeployment/edge

await "$TEST_NS" condition=Ready rmdworkload/database
eventually "the daemon is polled" prints Successful \
  field "$TEST_NS" "rmdnodestate/rmd-node-state-$NODE2" '{.status.workloads.database.Status}'

# Finalizers need their own permissions.
in_test exec rmd -- sh -c 'echo [] >/tmp/v1/workloads'
in_test delete --timeout "${PATIENCE}s" pod/wired network.k8s.plugin.opnfv.org/front nfdeployment/edge rmdworkload/database

scraped=0
for pod in $(pods "$OPERATORS") $(pods "$AGENTS"); do
  metrics=$(scrape "$pod" 2>/dev/null) || continue # It was stopping.
  lacks "the requests of $pod" '^rest_client_requests_total.*code="403"' echo "$metrics"
  [[ $metrics != *rest_client_requests_total* ]] || scraped=$((scraped + 1))
done
((scraped > 0)) || fail "no pod has counted its requests"
