# These expect the jobs kubecast and kubecast-agent and the labels pod and node, as the chart's ServiceMonitor sets them.
groups:
  - name: kubecast
    rules:
      - alert: KubecastFirewallNotEnforced
        expr: kubecast_firewall_interface_enforced{job="kubecast-agent"} == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The rules for {{ $labels.interface }} on {{ $labels.node }} are not in force."
          description: The node's NodeFirewallReport says why, or its IngressNodeFirewallNodeState under status.enforcement.
      - alert: KubecastFirewallDetached
        expr: kubecast_firewall_detached{job="kubecast-agent"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The firewall on {{ $labels.node }} was detached by hand."
          description: Run `kubecast firewall detach --undo` in that node's agent pod.
      - alert: KubecastFirewallRolledBack
        expr: kubecast_firewall_rolled_back{job="kubecast-agent"} == 1
        labels: { severity: warning }
        annotations:
          summary: "New rules cut {{ $labels.node }} off, so it keeps the earlier ones."
          description: The node's NodeFirewallReport, or its IngressNodeFirewallNodeState, names the policy and the rule at fault.
      - alert: KubecastFirewallPolicyFailing
        # A replica that has lost the Lease keeps its last counts.
        expr: |
          max by (reason) (kubecast_firewall_failing_policies{job="kubecast"}
            unless on (pod) leader_election_master_status{job="kubecast",name="d902e78d.ingress-nodefw"} == 0) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A NodeFirewallPolicy is not enforced as written: {{ $labels.reason }}."
          description: "`kubectl get nfp` shows which one, and its conditions name the nodes and the cause."
      - alert: KubecastFlowTableFull
        expr: kubecast_firewall_flows{job="kubecast-agent"} > 0.8 * kubecast_firewall_flows_limit{job="kubecast-agent"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The flow table on {{ $labels.node }} is nearly full."
          description: Idle connections are about to lose their replies. Raise the agent's KUBECAST_MAX_FLOWS.
      - alert: KubecastAgentDown
        expr: up{job="kubecast-agent"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.node }} does not answer."
          description: The node keeps its rules, but gets no changes. A policy may also be dropping the scrape.
      - alert: KubecastOperatorDown
        expr: absent(up{job="kubecast"} == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No kubecast operator answers.
          description: Nothing is reconciled, and the webhook admits no policy. Nodes keep their rules.
      - alert: KubecastNoLeader
        expr: sum by (name) (leader_election_master_status{job="kubecast"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No replica holds the Lease {{ $labels.name }}."
          description: Its controllers do not run. The operator that kubecast replaces may still hold it.
      - alert: KubecastRunsFailing
        expr: |
          sum by (controller) (rate(controller_runtime_reconcile_errors_total{job=~"kubecast(-agent)?"}[15m]))
            / sum by (controller) (rate(controller_runtime_reconcile_total{job=~"kubecast(-agent)?"}[15m])) > 0.5
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Most runs of {{ $labels.controller }} fail."
          description: The log names the objects, and `kubecast why KIND/NAME` shows one's last error.
      - alert: KubecastControllerParked
        expr: max by (controller) (kubecast_controller_parked{job=~"kubecast(-agent)?"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.controller }} is parked."
          description: A kind that it needs is not installed or may not be listed. `kubecast tree` names it.
      - alert: KubecastBackendDown
        expr: kubecast_backend_up{job=~"kubecast(-agent)?"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The backend {{ $labels.backend }} of {{ $labels.pod }} is down."
          description: "`kubecast tree` in that pod shows its last error."
      - alert: KubecastObjectsQuarantined
        expr: max by (resource) (kubecast_cache_quarantined_objects{job=~"kubecast(-agent)?"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Some {{ $labels.resource }} cannot be decoded."
          description: Each has a Warning Event. Whatever depends on them is left as it is.
