{{- if include "kubecast.webhook" . }}
{{- /* There is no caBundle here: the operator owns that field, so applying this again changes nothing. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ include "kubecast.outsideName" . }}
  labels: {{- include "kubecast.labels" . | nindent 4 }}
  {{- with .Values.firewall.webhook.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  - name: vingressnodefirewall.kb.io
    failurePolicy: {{ .Values.firewall.webhook.failurePolicy }}
    {{- include "kubecast.webhookClient" . | nindent 4 }}
    rules:
      - apiGroups: [ingressnodefirewall.openshift.io]
        apiVersions: [v1alpha1]
        resources: [ingressnodefirewalls]
        operations: [CREATE, UPDATE]
        scope: Cluster
  - name: policies.kubecast.io
    failurePolicy: {{ .Values.firewall.webhook.nodePolicyFailurePolicy | default "Ignore" }}
    {{- include "kubecast.webhookClient" . | nindent 4 }}
    rules:
      - apiGroups: [kubecast.io]
        apiVersions: [v1alpha1]
        resources: [nodefirewallpolicies]
        operations: [CREATE, UPDATE]
        scope: Cluster
      - apiGroups: [kubecast.io]
        apiVersions: [v1alpha1]
        resources: [addresssets]
        operations: [CREATE, UPDATE, DELETE]
        scope: Cluster
{{- end }}

{{- define "kubecast.webhookClient" -}}
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  service:
    name: kubecast
    namespace: {{ .Release.Namespace | quote }}
    port: 443
    path: /validate-ingressnodefirewall-openshift-io-v1alpha1-ingressnodefirewall
{{- end }}
