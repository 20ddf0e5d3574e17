{{- /* Some clusters admit a pod of a critical priority class only where a quota names that class. It limits nothing. */}}
{{- $classes := list .Values.operator.priorityClassName }}
{{- if .Values.firewall.enabled }}
{{- $classes = append $classes (dig "priorityClassName" "system-node-critical" .Values.firewall.agent.pod) }}
{{- end }}
{{- $critical := list }}
{{- range list "system-cluster-critical" "system-node-critical" }}
{{- if has . $classes }}{{ $critical = append $critical . }}{{ end }}
{{- end }}
{{- if and $critical (ne (toString .Values.criticalPodsQuota) "false") }}
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "kubecast.metadata" (list $ "kubecast-critical-pods") | nindent 2 }}
spec:
  hard: { pods: 1G }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: {{ toJson $critical }} }
{{- end }}
