# shellcheck shell=bash
# The operator works on the host network, beside the agents, at the ports that the values name.

install_release --set operator.hostNetwork=true,operator.metricsPort=19201,operator.healthPort=18081,firewall.webhook.port=19443

has "the webhook's endpoints" "^19443 .*($NODE1_IP|$NODE2_IP)" kubectl -n "$NS" get endpointslices -l kubernetes.io/service-name=kubecast \
  -o 'jsonpath={range .items[*]}{.ports[?(@.name=="webhook")].port} {.endpoints[*].addresses[0]}{"\n"}{end}'
refused "a Deny on 6443" 'would block failsafe port 6443' policy lock-out "$(tcp_rule Deny 6443)"
has "the metrics" '^rest_client_requests_total' on "$NODE1" wget -qO - "http://$NODE1_IP:19201/metrics"
