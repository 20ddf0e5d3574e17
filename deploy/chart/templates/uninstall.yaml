{{- /* A stopped agent leaves its rules in force, so the Config must go while the operator and the agents still run. */}}
{{- if and .Release.IsUpgrade (not .Values.firewall.enabled) (lookup "apps/v1" "DaemonSet" .Release.Namespace "kubecast-agent") }}
{{- fail (printf "the nodes would keep their rules: before you disable the firewall, run `kubectl -n %s delete ingressnodefirewallconfig ingressnodefirewallconfig`" .Release.Namespace) }}
{{- end }}
{{- if include "kubecast.uninstallHook" . }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "kubecast.metadata" (list $ "kubecast-uninstall") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "kubecast.selector" "uninstall" | nindent 8 }}
    spec:
      serviceAccountName: kubecast-uninstall
      restartPolicy: Never
      {{- include "kubecast.placement" . | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "kubecast.restrictedContainer" . | nindent 10 }}
          args:
            - firewall
            - uninstall
            - --namespace={{ .Release.Namespace }}
            - --timeout={{ mul .Values.firewall.teardownTimeout 2 | add 120 }}
{{- end }}
