{{- /* RBAC cannot tell one agent from another, but a pod's token names its node. */}}
{{- $served := .Capabilities.APIVersions }}
{{- /* `helm template` knows no kinds at all. It assumes a cluster that Chart.yaml allows, and those serve this one. */}}
{{- $isServed := or ($served.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") (not ($served.Has "apps/v1/Deployment")) }}
{{- if and .Values.firewall.enabled $isServed }}
{{- $name := print (include "kubecast.outsideName" .) "-own-report" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "kubecast.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- /* This block is applied as a whole, so a default that it left out would make each apply a change. */}}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [kubecast.io]
        apiVersions: ["*"]
        resources: [nodefirewallreports]
        operations: [CREATE, UPDATE, DELETE]
        scope: "*"
  matchConditions:
    - name: is-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:kubecast-agent"
  validations:
    - expression: >-
        (object == null ? oldObject : object).metadata.name in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may write only the report of its own node, with a token that is bound to its pod or that node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "kubecast.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
