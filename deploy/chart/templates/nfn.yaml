{{- if (include "kubecast.ports" . | fromJson).nfn }}
{{- /* The nfn-agents read this Service's address once, so one that upstream left stays as it is. */}}
{{- $existing := lookup "v1" "Service" .Release.Namespace "nfn-operator" }}
{{- if or (not $existing) (eq (dig "metadata" "labels" "app.kubernetes.io/name" "" $existing) "kubecast") }}
apiVersion: v1
kind: Service
metadata: {{- include "kubecast.metadata" (list $ "nfn-operator") | nindent 2 }}
spec:
  selector: {{- include "kubecast.selector" "operator" | nindent 4 }}
  ports:
    - { name: nfn, port: 50000, targetPort: nfn, protocol: TCP }
{{- end }}
{{- end }}
