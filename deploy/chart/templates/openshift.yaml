{{- if .Values.openshift.scc }}
{{- /* What each service account's pods need besides the host network. */}}
{{- $needs := dict }}

{{- with .Values.firewall }}{{ if .enabled }}
{{- $profile := include "kubecast.agentSeccomp" $ | fromJson }}
{{- $names := dict "RuntimeDefault" "runtime/default" "Unconfined" "unconfined" "Localhost" (print "localhost/" $profile.localhostProfile) }}
{{- $_ := set $needs "-agent" (dict
  "allowedCapabilities" (dig "securityContext" "capabilities" "add" (list "BPF" "NET_ADMIN" "PERFMON" "SYS_RESOURCE") .agent.container)
  "allowHostPorts" true
  "allowHostDirVolumePlugin" true
  "allowPrivilegedContainer" .agent.mountBpffs
  "allowPrivilegeEscalation" .agent.mountBpffs
  "runAsUser" (dict "type" "RunAsAny")
  "seLinuxContext" (dict "type" "RunAsAny")
  "seccompProfiles" (list (get $names $profile.type))
  "volumes" (list "projected" "hostPath")) }}
{{- end }}{{ end }}

{{- if .Values.bgp.enabled }}
{{- $_ := set $needs "-bgp-discover" (dict "allowedCapabilities" (list "NET_RAW") "runAsUser" (dict "type" "RunAsAny")) }}
{{- end }}

{{- if .Values.operator.hostNetwork }}
{{- /* On the host network, every container port is a host port. */}}
{{- $_ := set $needs "" (dict "allowHostPorts" true "volumes" (list "projected" "secret")) }}
{{- if include "kubecast.uninstallHook" . }}{{ $_ := set $needs "-uninstall" dict }}{{ end }}
{{- end }}

{{- range $suffix, $fields := $needs }}
{{- $constraints := dict
  "allowHostNetwork" true
  "allowHostPorts" false
  "allowHostDirVolumePlugin" false
  "allowHostIPC" false
  "allowHostPID" false
  "allowPrivilegedContainer" false
  "allowPrivilegeEscalation" false
  "readOnlyRootFilesystem" true
  "runAsUser" (dict "type" "MustRunAsRange")
  "seLinuxContext" (dict "type" "MustRunAs")
  "fsGroup" (dict "type" "RunAsAny")
  "supplementalGroups" (dict "type" "RunAsAny")
  "seccompProfiles" (list "runtime/default")
  "volumes" (list "projected") }}
{{- range $field, $value := $fields }}{{ $_ := set $constraints $field $value }}{{ end }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "kubecast.outsideName" $ }}{{ $suffix | default "-operator" }}
  labels: {{- include "kubecast.labels" $ | nindent 4 }}
users: ["system:serviceaccount:{{ $.Release.Namespace }}:kubecast{{ $suffix }}"]
{{ toYaml $constraints }}
{{- end }}
{{- end }}
