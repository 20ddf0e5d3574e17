# shellcheck shell=bash
# Every selector in the dashboard and the alerts matches a series in a real scrape.

need_release
enforce traffic "$DENY_PING"
expect "ping" blocked ping_verdict
kubectl apply -f - >/dev/null <<EOF
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata: {name: audited}
spec:
  mode: Audit
  subject: {nodes: {}}
  ingress: [{action: Deny, protocols: [{tcp: {destinationPort: {number: $WEB_PORT}}}]}]
EOF
await "$NS" condition=Auditing nfp/audited
expect "HTTP" passes web_verdict

# series JOB SELECTOR: the pods' series as input for promtool, labelled as the ServiceMonitor would.
series() {
  local pod
  for pod in $(pods "$2"); do
    { scrape "$pod" 2>/dev/null && echo "up 1" || :; } | jq -R --arg target "job=\"$1\",pod=\"$pod\"" '
      capture("^(?<name>\\w+)(\\{(?<labels>.*)\\})? \\S+$") |
      {series: "\(.name){\($target),\(.labels // "")}", values: "1"}'
  done
}
{ series kubecast "$OPERATORS" && series kubecast-agent "$AGENTS"; } | jq -s . >"$WORK/series.json"
kubectl delete nfp/audited >/dev/null

{ jq -r '.panels[].targets[]?.expr' deploy/chart/files/dashboard.json && cat deploy/chart/files/alerts.yaml; } |
  grep -oE '\w+\{[^}]*\}' | sort -u | jq -R . | jq -s --slurpfile series "$WORK/series.json" '
    if length < 20 then error("too few selectors") else . end |
    {tests: [{interval: "1m", input_series: $series[0], promql_expr_test: map(
      {expr: "group(\(.))", eval_time: "0m", exp_samples: [{labels: "{}", value: 1}]})}]}' >"$WORK/selectors.json"
promtool test rules "$WORK/selectors.json" >/dev/null
