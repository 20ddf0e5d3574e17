{{/* The operator's flags, as a map. Those with an empty value are left out. */}}
{{- define "kubecast.flags" -}}
{{- $ports := include "kubecast.ports" . | fromJson }}
controllers: {{ include "kubecast.controllers" . }}
namespace: {{ .Release.Namespace | quote }}
leader-elect: "true"
shards: {{ .Values.operator.shards | quote }}
log-format: {{ .Values.operator.logFormat }}
{{- /* A flag may be given only once, so those at their defaults are left for operator.extraArgs to set. */}}
{{- if ne (int $ports.metrics) 39201 }}
metrics-bind-address: ":{{ $ports.metrics }}"
{{- end }}
{{- if ne (int $ports.health) 8081 }}
health-probe-bind-address: ":{{ $ports.health }}"
{{- end }}
{{- if and $ports.webhook (ne (int $ports.webhook) 9443) }}
webhook-bind-address: ":{{ $ports.webhook }}"
{{- end }}

{{- with .Values.firewall }}{{ if .enabled }}
agent-image: {{ include "kubecast.image" $ | quote }}
agent-template: {{ include "kubecast.jsonArgument" (include "kubecast.agentTemplate" $ | fromYaml) | quote }}
{{- if ne (.agent.maxUnavailable | default 1 | toString) "1" }}
agent-max-unavailable: {{ .agent.maxUnavailable | quote }}
{{- end }}
teardown-timeout: {{ .teardownTimeout | quote }}
{{- if and .webhook.enabled .webhook.tlsSecret }}
webhook-cert-dir: /etc/kubecast/webhook
{{- else if .webhook.enabled }}
webhook-configuration: {{ include "kubecast.outsideName" $ }}
{{- end }}
{{- end }}{{ end }}

{{- with .Values.ovn }}{{ if .enabled }}
ovn-nb: {{ join "," .northbound | required "ovn needs ovn.northbound" | quote }}
ovn-annotation-form: {{ .annotationForm | default "strings" }}
ovn-subnet: {{ .subnet | quote }}
ovn-gateway-ip: {{ .gateway | quote }}
ovn-exclude-ips: {{ join " " .excludeIps | quote }}
{{- if .tlsSecret }}
ovn-private-key: /etc/kubecast/ovn/tls.key
ovn-certificate: /etc/kubecast/ovn/tls.crt
ovn-ca-cert: /etc/kubecast/ovn/ca.crt
{{- end }}
{{- if not $ports.nfn }}
ovn-agent-bind-address: "0"
{{- else if ne (int $ports.nfn) 50000 }}
ovn-agent-bind-address: ":{{ $ports.nfn }}"
{{- end }}
{{- if and $ports.nfn (dig "agents" "tlsSecret" "" .) }}
ovn-agent-private-key: /etc/kubecast/nfn/tls.key
ovn-agent-certificate: /etc/kubecast/nfn/tls.crt
ovn-agent-ca-cert: /etc/kubecast/nfn/ca.crt
{{- end }}
{{- end }}{{ end }}

{{- with .Values.upf }}{{ if .enabled }}
upf-image: {{ .image | quote }}
{{- end }}{{ end }}

{{- with .Values.bgp }}{{ if .enabled }}
bgp-remote-as: {{ required "bgp needs bgp.remoteAs" .remoteAs | int64 | quote }}
bgp-neighbor-count: {{ .neighborCount | quote }}
bgp-node-topology-label: {{ .topologyLabel | quote }}
bgp-probe-destinations: {{ join "," .probeDestinations | quote }}
bgp-filters: {{ join "," .filters | quote }}
bgp-host-endpoint-interface: {{ .hostEndpointInterface | quote }}
bgp-job-image-name: {{ $.Values.image.repository | quote }}
bgp-job-image-tag: {{ include "kubecast.tag" $ | quote }}
bgp-service-account-name: kubecast-bgp-discover
{{- end }}{{ end }}

{{- with .Values.rmd }}{{ if .enabled }}
rmd-namespace: {{ .namespace | quote }}
rmd-watch-namespace: {{ join "," .watchNamespaces | quote }}
{{- if .tlsSecret }}
rmd-scheme: https
rmd-private-key: /etc/kubecast/rmd/tls.key
rmd-certificate: /etc/kubecast/rmd/tls.crt
rmd-ca-cert: /etc/kubecast/rmd/ca.crt
{{- end }}
{{- end }}{{ end }}
{{- end }}

{{/* What the operator merges over the pod template in deploy/agent.yaml. */}}
{{- define "kubecast.agentTemplate" -}}
{{- $agent := .Values.firewall.agent }}
{{- $pod := deepCopy $agent.pod }}
{{- $security := dict "seccompProfile" (include "kubecast.agentSeccomp" . | fromJson) }}
{{- $container := merge (dict "name" "agent") (deepCopy $agent.container) (dict "imagePullPolicy" .Values.image.pullPolicy "securityContext" $security) }}
{{- $_ := set $pod "containers" (prepend ($pod.containers | default list) $container) }}
{{- if $agent.seLinuxType }}
{{- $_ := merge $pod (dict "securityContext" (dict "seLinuxOptions" (dict "type" $agent.seLinuxType))) }}
{{- end }}
{{- if $agent.mountBpffs }}
{{- $_ := set $pod "initContainers" (prepend ($pod.initContainers | default list) (include "kubecast.mountBpffs" . | fromYaml)) }}
{{- end }}
spec: {{ toJson $pod }}
{{- end }}

{{- define "kubecast.mountBpffs" -}}
name: mount-bpffs
image: {{ include "kubecast.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
args: [firewall, mount, /run/kubecast/bpf]
terminationMessagePolicy: FallbackToLogsOnError
resources:
  requests: { cpu: 10m, memory: 16Mi }
# Only a privileged container's mounts may reach the host.
securityContext: { privileged: true, runAsUser: 0, readOnlyRootFilesystem: true }
volumeMounts:
  - { name: bpffs, mountPath: /run/kubecast/bpf, mountPropagation: Bidirectional }
{{- end }}
