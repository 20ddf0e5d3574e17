{{- if .Values.openshift.scc }}
{{- $accounts := dict }}
{{- if .Values.firewall.enabled }}{{ $_ := set $accounts "agent" (list "BPF" "NET_ADMIN" "PERFMON") }}{{ end }}
{{- if .Values.bgp.enabled }}{{ $_ := set $accounts "bgp-discover" (list "NET_RAW") }}{{ end }}
{{- range $account, $capabilities := $accounts }}
{{- $isAgent := eq $account "agent" }}
{{- $isPrivileged := and $isAgent $.Values.firewall.agent.mountBpffs }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "kubecast.outsideName" $ }}-{{ $account }}
  labels: {{- include "kubecast.labels" $ | nindent 4 }}
users: ["system:serviceaccount:{{ $.Release.Namespace }}:kubecast-{{ $account }}"]
allowedCapabilities: {{ toJson $capabilities }}
allowHostNetwork: true
allowHostPorts: {{ $isAgent }}
allowHostDirVolumePlugin: {{ $isAgent }}
allowHostIPC: false
allowHostPID: false
allowPrivilegedContainer: {{ $isPrivileged }}
allowPrivilegeEscalation: {{ $isPrivileged }}
readOnlyRootFilesystem: true
runAsUser: { type: RunAsAny }
seLinuxContext: { type: {{ ternary "RunAsAny" "MustRunAs" $isAgent }} }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
seccompProfiles: [runtime/default]
volumes: [projected{{ if $isAgent }}, hostPath{{ end }}]
{{- end }}
{{- end }}
