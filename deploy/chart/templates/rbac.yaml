{{- /* The service accounts, each with its parts of generated/rbac.yaml and of files/rbac.yaml. */}}
{{- $operator := include "kubecast.controllers" . | splitList "," }}
{{- $accounts := dict }}
{{- with .Values.firewall }}{{ if .enabled }}
{{- $_ := set $accounts "-agent" (list "agent") }}
{{- if .config.apply }}{{ $operator = append $operator "install" }}{{ end }}
{{- if .webhook.enabled }}{{ $operator = append $operator (ternary "webhook-issuer" "webhook" (empty .webhook.tlsSecret)) }}{{ end }}
{{- end }}{{ end }}
{{- if include "kubecast.uninstallHook" . }}{{ $_ := set $accounts "-uninstall" (list "uninstall") }}{{ end }}
{{- if and .Values.ovn.enabled .Values.ovn.subnet }}{{ $operator = append $operator "ovn-default-network" }}{{ end }}
{{- if .Values.bgp.enabled }}
{{- $_ := set $accounts "-bgp-discover" (list "bgp-discover") }}
{{- if .Values.bgp.hostEndpointInterface }}{{ $operator = append $operator "bgp-host-endpoints" }}{{ end }}
{{- end }}
{{- $_ := set $accounts "" $operator }}

{{- $parts := merge (.Files.Get "generated/rbac.yaml" | fromYaml) (.Files.Get "files/rbac.yaml" | fromYaml) }}
{{- /* The namespaces that each scope in those files stands for. The empty name is the whole cluster. */}}
{{- $scopes := dict
  "cluster" (list "")
  "default" (list "default")
  "release" (list .Release.Namespace)
  "rmd" (list .Values.rmd.namespace)
  "rmd-watched" (.Values.rmd.watchNamespaces | default (list "")) }}
{{- /* The operator uses one object of each of these kinds, and the others would give away the cluster. */}}
{{- $onlyNamed := dict "secrets" "kubecast-webhook-tls" "validatingwebhookconfigurations" (include "kubecast.outsideName" .) }}

{{- range $suffix, $names := $accounts }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "kubecast.metadata" (list $ (print "kubecast" $suffix)) | nindent 2 }}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}

{{- $roles := dict }}
{{- range $name := $names }}
{{- range $scope, $rules := get $parts $name }}
{{- range $namespace := get $scopes $scope }}
{{- $_ := set $roles $namespace (concat (get $roles $namespace | default list) $rules | uniq) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $namespace, $rules := $roles }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
{{- $name := print (ternary "kubecast" (include "kubecast.outsideName" $) (eq $namespace $.Release.Namespace)) $suffix }}
{{- $metadata := dict "name" $name "labels" (include "kubecast.labels" $ | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range $rule := $rules }}
  {{- with get $onlyNamed (first $rule.resources) }}
  - {{ merge (dict "resourceNames" (list .) "verbs" (without $rule.verbs "create")) $rule | toJson }}
  {{- /* RBAC cannot tell the name of what a POST creates. */}}
  {{- if has "create" $rule.verbs }}
  - {{ merge (dict "verbs" (list "create")) $rule | toJson }}
  {{- end }}
  {{- else }}
  - {{ toJson $rule }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: kubecast{{ $suffix }}, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
{{- end }}
