{{- define "kubecast.monitoringMetadata" -}}
{{- $metadata := include "kubecast.metadata" (list . "kubecast") | fromYaml }}
{{- merge $metadata (dict "labels" .Values.monitoring.labels) | toYaml }}
{{- end }}

{{- if .Values.monitoring.serviceMonitor }}
{{- if .Values.firewall.enabled }}
---
apiVersion: v1
kind: Service
metadata: {{- include "kubecast.metadata" (list $ "kubecast-agent") | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "kubecast.selector" "agent" | nindent 4 }}
  ports:
    - { name: metrics, port: 39411, targetPort: metrics, protocol: TCP }
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "kubecast.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: kubecast }
  endpoints:
    - port: metrics
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
{{- end }}

{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "kubecast.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
{{- $metadata := include "kubecast.monitoringMetadata" . | fromYaml }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- merge (dict "name" "kubecast-dashboard") $metadata (dict "labels" (dict "grafana_dashboard" "1")) | toYaml | nindent 2 }}
data:
  kubecast.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
