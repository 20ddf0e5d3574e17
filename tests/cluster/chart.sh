#!/usr/bin/env bash
# Checks the chart against a kubecast binary, with no cluster.
#
#   chart.sh BINARY
set -euo pipefail
shopt -s inherit_errexit

binary=$(realpath -e "${1:?usage: chart.sh BINARY}")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
PATH=${KUBECAST_CACHE:-$HOME/.cache/kubecast}/bin:$PATH
scripts/setup.sh helm kubectl jq promtool
source tests/cluster/assert.sh
export KUBECONFIG=/dev/null
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

template() {
  helm template kubecast deploy/chart --namespace edge --set image.repository=example.com:5000/kubecast "$@"
}
# The same as one JSON array.
objects() { template "$@" | kubectl annotate --local -f - none- -o json | jq -s .; }
# query FILTER ARGUMENT...
query() { objects "${@:2}" | jq -rc "$1"; }

echo "the chart has the binary's version"
version=$("$binary" --version)
has "Chart.yaml" "^appVersion: ${version#kubecast }\$" cat deploy/chart/Chart.yaml

echo "each daemon has exactly the rules that its command line needs"
# grants ACCOUNT: a line for each verb that the objects on standard input give it.
grants() {
  jq -r --arg account "$1" '(.items? // .) as $all | [
    $all[] | select(.subjects[0].name == $account) as $binding |
    $all[] | select([.kind, .metadata.name, .metadata.namespace] == ($binding | [.roleRef.kind, .roleRef.name, .metadata.namespace])) |
    .metadata.namespace as $where | .rules[] |
    "\($where) \(.apiGroups[]) \(.resources[]) \(.verbs[])"] | unique[]'
}
ovn='ovn.enabled=true,ovn.northbound={tcp:192.0.2.1}' bgp=bgp.enabled=true,bgp.remoteAs=4200000001
everything="$ovn,ovn.subnet=10.1.0.0/16,$bgp,bgp.hostEndpointInterface=eth0,upf.enabled=true,rmd.enabled=true"
ports=operator.metricsPort=1,operator.healthPort=2,firewall.webhook.port=10250
for values in firewall.enabled=true firewall.webhook.{enabled=false,tlsSecret=mine} "$everything,operator.shards=4" \
  firewall.enabled=false,{"$ovn",upf.enabled=true,"$bgp",rmd.enabled=true} \
  'firewall.enabled=false,rmd.enabled=true,rmd.namespace=edge,rmd.tlsSecret=mine,rmd.watchNamespaces={a,edge}' \
  'ovn.enabled=true,ovn.northbound={ssl:a,ssl:b},ovn.tlsSecret=mine,operator.hostNetwork=true' \
  "$ovn,ovn.agents.port=1,ovn.agents.tlsSecret=nodus-cert" \
  "$ports,firewall.agent.maxUnavailable=10%,firewall.agent.seccompProfile.type=Unconfined"; do
  objects --set "$values,firewall.config.apply=false" >"$scratch/objects.json"
  mapfile -t arguments < <(jq -r '.[] | select(.kind == "Deployment").spec.template.spec.containers[0].args[]' "$scratch/objects.json")
  needed=$(env -i "$binary" "${arguments[@]}" --print-rbac kubecast | grants kubecast)
  [[ -n $needed ]] || fail "the operator needs no rules with $values"
  expect "the operator's rules with $values" "$needed" grants kubecast <"$scratch/objects.json"
done
needed=$(env -i "$binary" agent --node-name a --namespace edge --print-rbac kubecast-agent | grants kubecast-agent)
objects | expect "the agent's rules" "$needed" grants kubecast-agent

echo "values choose what is rendered"
crd_groups='map(select(.kind == "CustomResourceDefinition").spec.group) | unique'
expect "the default CRDs" '["ingressnodefirewall.openshift.io","kubecast.io"]' query "$crd_groups"
expect "CRDs that others own" '["intel.com"]' query "$crd_groups" --set 'rmd.enabled=true,crds.except={firewall}'
expect "no CRDs" '[]' query "$crd_groups" --set crds.install=false
expect "the CRDs, but for their annotations" \
  "$("$binary" crds | kubectl annotate --local -f - none- -o json | jq -sSc 'map(.spec) | sort')" \
  query 'map(select(.kind == "CustomResourceDefinition").spec) | sort' --set "$everything"
guards='map(select(.kind | startswith("ValidatingAdmissionPolicy"))) | length'
expect "the guard on reports" 2 query "$guards"
expect "the guard where its kind is served" 2 query "$guards" \
  --api-versions apps/v1/Deployment,admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy
expect "no guard where it is not" 0 query "$guards" --api-versions apps/v1/Deployment
failure='[.[].webhooks[]? | [.rules[].resources[], .failurePolicy]]'
expect "what the webhook holds up when it is down" \
  '[["ingressnodefirewalls","Fail"],["nodefirewallpolicies","addresssets","Ignore"]]' query "$failure"
expect "the opposite" '[["ingressnodefirewalls","Ignore"],["nodefirewallpolicies","addresssets","Fail"]]' \
  query "$failure" --set=firewall.webhook.{failurePolicy=Ignore,nodePolicyFailurePolicy=Fail}
jobs='map(select(.kind == "Job").metadata.annotations["helm.sh/hook"])'
expect "hooks that kubectl would run at once" '[]' query "$jobs"
expect "the hook on request" '["pre-delete"]' query "$jobs" --set firewall.uninstallHook=always
optional=$everything,openshift.scc=true,monitoring.serviceMonitor=true,monitoring.prometheusRule=true,monitoring.dashboard=true
expect "what Prometheus and Grafana select" '["ConfigMap","PrometheusRule","ServiceMonitor"]' \
  query 'map(select(.metadata.labels.team == "net").kind) | sort' --set "$optional,monitoring.labels.team=net"
expect "the capabilities that OpenShift is to allow" \
  "$(kubectl annotate --local -f deploy/agent.yaml none- -o json | jq -c '[.spec.template.spec.containers[0].securityContext.capabilities.add, ["NET_RAW"]]')" \
  query 'map(.allowedCapabilities | values)' --set "$optional"
sccs='map(select(.kind == "SecurityContextConstraints"))'
expect "the SCCs on the host network" '{"kubecast":true,"kubecast-agent":true,"kubecast-uninstall":false}' \
  query "$sccs"' | map(select(.allowHostNetwork) | {(.users[0] | ltrimstr("system:serviceaccount:edge:")): .allowHostPorts}) | add' \
  --set openshift.scc=true,operator.hostNetwork=true,firewall.uninstallHook=always
operator='.[] | select(.kind == "Deployment").spec.template.spec.containers[0]'
expect "the ports" '[1,2,10250,"--health-probe-bind-address=:2","--metrics-bind-address=:1","--webhook-bind-address=:10250"]' \
  query "$operator"' | [.ports[].containerPort, (.args[] | select(test("bind-address")))]' --set "$ports"
seccomp="[($operator"' | .args[] | select(startswith("--agent-template=")) | ltrimstr("--agent-template=") | fromjson |
  .spec.containers[0].securityContext.seccompProfile), ('"$sccs"' | .[].seccompProfiles[])]'
expect "no seccomp profile" '[{"type":"Unconfined"},"unconfined"]' \
  query "$seccomp" --set openshift.scc=true,firewall.agent.seccompProfile.type=Unconfined
expect "the node's own seccomp profile" '[{"localhostProfile":"bpf.json","type":"Localhost"},"localhost/bpf.json"]' \
  query "$seccomp" --set=openshift.scc=true --set=firewall.agent.seccompProfile.{type=Localhost,localhostProfile=bpf.json}
quota='[.[] | select(.kind == "ResourceQuota").spec.scopeSelector.matchExpressions[].values[]]'
expect "the quota's priority class" \
  "$(kubectl annotate --local -f deploy/agent.yaml none- -o json | jq -c '[.spec.template.spec.priorityClassName]')" query "$quota"
expect "the quota for a critical operator" '["system-cluster-critical"]' \
  query "$quota" --set operator.priorityClassName=system-cluster-critical,firewall.agent.pod.priorityClassName=high
expect "no quota" '[]' query "$quota" --set criticalPodsQuota=false
nfn='map(select(.metadata.name == "nfn-operator").spec.ports[].port, (select(.kind == "Deployment").spec.template |
  .metadata.labels.name, (.spec.containers[0].ports[] | select(.name == "nfn").containerPort), .spec.volumes[0].secret.secretName))'
expect "the nfn-agents' Service" '[50000,"nfn-operator",7,"mine"]' query "$nfn" --set "$ovn,ovn.agents.port=7,ovn.agents.tlsSecret=mine"
# shellcheck disable=SC2016 # The variable is jq's.
expect "where that Service leads" '[7]' query '.[] as $service | select($service.metadata.name == "nfn-operator") |
  [.[] | select(.kind == "Deployment").spec.template | select(.metadata.labels | contains($service.spec.selector)) |
  .spec.containers[0].ports[] | select(.name == $service.spec.ports[0].targetPort).containerPort]' --set "$ovn,ovn.agents.port=7"
has "the form of Nodus" '--ovn-annotation-form=arrays' template --set "$ovn,ovn.annotationForm=arrays"
expect "no Service for them" '[null,null]' query "$nfn" --set "$ovn,ovn.agents.enabled=false,ovn.agents.tlsSecret=mine"
expect "ovn with old values" "$(template --set "$ovn")" template --set "$ovn,ovn.agents=null"
# This is what --reuse-values leaves of the values that an earlier release did not have.
unset=criticalPodsQuota=null,operator.metricsPort=null,operator.healthPort=null,firewall.webhook.port=null
unset+=,firewall.webhook.nodePolicyFailurePolicy=null
expect "an upgrade with old values" "$(template)" \
  template --set "$unset,firewall.agent.seccompProfile=null,firewall.agent.maxUnavailable=null"
helm lint --strict --quiet deploy/chart --set "image.repository=kubecast,$optional"

echo "bad values are refused with their cause"
refused "no image" image.repository template --set image.repository=
refused "a tag in the repository" 'image.repository' template --set image.repository=kubecast:1
refused "a misspelt key" replica template --set operator.replica=3
refused "no controller" 'at least one' template --set firewall.enabled=false
refused "one port for two servers" 'ports must differ' template --set firewall.webhook.port=8081
refused "a Localhost profile with no file" localhostProfile template --set firewall.agent.seccompProfile.type=Localhost
refused "an upgrade that replaces no agent" maxUnavailable template --set firewall.agent.maxUnavailable=0%
refused "ovn with no database" ovn.northbound template --set ovn.enabled=true
refused "bgp with no AS" bgp.remoteAs template --set bgp.enabled=true

echo "the alerts fire when they should, and the dashboard's queries parse"
jq '{groups: [{name: "dashboard", rules: [.panels[] | {record: "panel\(.id)", expr: .targets[]?.expr}]}]}' \
  deploy/chart/files/dashboard.json | sed 's/[$]__rate_interval/5m/g' >"$scratch/dashboard.yaml"
promtool check rules deploy/chart/files/alerts.yaml "$scratch/dashboard.yaml" >/dev/null
promtool test rules tests/cluster/fixtures/alerts.yaml >/dev/null
