{{/* Objects in the release's namespace have fixed names, so a namespace holds one release. This names the others. */}}
{{- define "kubecast.outsideName" -}}
kubecast{{ if ne .Release.Namespace "kubecast" }}-{{ .Release.Namespace }}{{ end }}
{{- end }}

{{/* Takes the component. */}}
{{- define "kubecast.selector" -}}
app.kubernetes.io/name: kubecast
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "kubecast.labels" -}}
app.kubernetes.io/name: kubecast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes (list $ NAME). */}}
{{- define "kubecast.metadata" -}}
{{- $ := first . -}}
name: {{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels: {{- include "kubecast.labels" $ | nindent 2 }}
{{- end }}

{{- define "kubecast.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "kubecast.image" -}}
{{ required "set image.repository to where you have pushed kubecast's image" .Values.image.repository }}:{{ include "kubecast.tag" . }}
{{- end }}

{{/* The enabled controllers, with commas. */}}
{{- define "kubecast.controllers" -}}
{{- $enabled := list }}
{{- range list "firewall" "ovn" "upf" "bgp" "rmd" }}
{{- if (get $.Values .).enabled }}{{ $enabled = append $enabled . }}{{ end }}
{{- end }}
{{- required "enable at least one of firewall, ovn, upf, bgp and rmd" (join "," $enabled) }}
{{- end }}

{{/* Not empty if the webhook is served. */}}
{{- define "kubecast.webhook" -}}
{{ if and .Values.firewall.enabled .Values.firewall.webhook.enabled }}true{{ end }}
{{- end }}

{{/* Not empty if the pre-delete hook is wanted. `lookup` finds nothing under `helm template`. */}}
{{- define "kubecast.uninstallHook" -}}
{{- $when := ternary .Values.firewall.uninstallHook "never" .Values.firewall.enabled }}
{{- if or (eq $when "always") (and (eq $when "auto") (lookup "v1" "Namespace" "" "kube-system")) }}true{{ end }}
{{- end }}

{{/* The operator's ports by name. `helm upgrade --reuse-values` can leave a value unset, so each has a default here. */}}
{{- define "kubecast.ports" -}}
{{- $ports := dict "metrics" (.Values.operator.metricsPort | default 39201 | int) "health" (.Values.operator.healthPort | default 8081 | int) }}
{{- if include "kubecast.webhook" . }}{{ $_ := set $ports "webhook" (.Values.firewall.webhook.port | default 9443 | int) }}{{ end }}
{{- with .Values.ovn }}{{ if and .enabled (dig "agents" "enabled" true .) }}{{ $_ := set $ports "nfn" (dig "agents" "port" 50000 . | int) }}{{ end }}{{ end }}
{{- if ne (values $ports | uniq | len) (len $ports) }}{{ fail (print "the operator's ports must differ: " (toJson $ports)) }}{{ end }}
{{- toJson $ports }}
{{- end }}

{{/* The agent's seccomp profile. One in firewall.agent.container wins. */}}
{{- define "kubecast.agentSeccomp" -}}
{{- $agent := .Values.firewall.agent }}
{{- $profile := dig "securityContext" "seccompProfile" $agent.seccompProfile $agent.container | default (dict "type" "RuntimeDefault") }}
{{- if ne (eq $profile.type "Localhost") (hasKey $profile "localhostProfile") }}
{{- fail "firewall.agent.seccompProfile: the type Localhost and a localhostProfile go together" }}
{{- end }}
{{- toJson $profile }}
{{- end }}

{{/* What the containers share that run with no privilege. The user comes from the image, or from OpenShift. */}}
{{- define "kubecast.restrictedContainer" -}}
image: {{ include "kubecast.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{- toYaml .Values.operator.resources | nindent 2 }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* Where the operator and the hook run. */}}
{{- define "kubecast.placement" -}}
enableServiceLinks: false
{{- range $field, $value := pick .Values.operator "nodeSelector" "tolerations" "affinity" "priorityClassName" "hostNetwork" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- if .Values.operator.hostNetwork }}
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{- end }}

{{/* JSON for a container's argument, in which the kubelet would expand $(NAME) and shorten $$. */}}
{{- define "kubecast.jsonArgument" -}}
{{ toJson . | replace "$" "$$" }}
{{- end }}
