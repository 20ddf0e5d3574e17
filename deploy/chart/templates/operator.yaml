{{- $webhook := include "kubecast.webhook" . }}
{{- $ports := include "kubecast.ports" . | fromJson }}
{{- $secrets := dict }}
{{- range $name, $values := dict "webhook" .Values.firewall.webhook "ovn" .Values.ovn "rmd" .Values.rmd }}
{{- if and $values.enabled $values.tlsSecret (or $webhook (ne $name "webhook")) }}
{{- $_ := set $secrets $name $values.tlsSecret }}
{{- end }}
{{- end }}
{{- with and $ports.nfn (dig "agents" "tlsSecret" "" .Values.ovn) }}{{ $_ := set $secrets "nfn" . }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "kubecast.metadata" (list $ "kubecast") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "kubecast.selector" "operator" | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- /* On the host network a new pod may need the ports of an old one. */}}
    rollingUpdate: {{ ternary "{ maxSurge: 0, maxUnavailable: 1 }" "{ maxSurge: 1, maxUnavailable: 0 }" .Values.operator.hostNetwork }}
  template:
    metadata:
      labels: {{- include "kubecast.selector" "operator" | nindent 8 }}
        {{- if $ports.nfn }}
        {{- /* What upstream's Service selects. */}}
        name: nfn-operator
        {{- end }}
      annotations: {{- merge (dict "kubectl.kubernetes.io/default-container" "operator") .Values.operator.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: kubecast
      {{- include "kubecast.placement" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "kubecast.selector" "operator" | nindent 14 }}
      {{- if and .Values.firewall.enabled .Values.firewall.config.apply }}
      {{- /* Not a manifest, since its kind is unknown until this release is installed. */}}
      initContainers:
        - name: apply-config
          {{- include "kubecast.restrictedContainer" . | nindent 10 }}
          args:
            - firewall
            - install
            - --namespace={{ .Release.Namespace }}
            - {{ print "--spec=" (include "kubecast.jsonArgument" .Values.firewall.config.spec) | quote }}
      {{- end }}
      containers:
        - name: operator
          {{- include "kubecast.restrictedContainer" . | nindent 10 }}
          args:
            - operator
            {{- range $flag, $value := include "kubecast.flags" . | fromYaml }}
            {{- if $value }}
            - {{ printf "--%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- if $webhook }}
            - --enable-webhook
            {{- end }}
            {{- range .Values.operator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.operator.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - { name: metrics, containerPort: {{ $ports.metrics }}, protocol: TCP }
            - { name: health, containerPort: {{ $ports.health }}, protocol: TCP }
            {{- if $webhook }}
            - { name: webhook, containerPort: {{ $ports.webhook }}, protocol: TCP }
            {{- end }}
            {{- if $ports.nfn }}
            - { name: nfn, containerPort: {{ $ports.nfn }}, protocol: TCP }
            {{- end }}
          livenessProbe:
            httpGet: { port: health, path: /healthz }
            timeoutSeconds: 11
            periodSeconds: 15
          readinessProbe:
            httpGet: { port: health, path: /readyz }
            timeoutSeconds: 2
            periodSeconds: 2
          {{- if $webhook }}
          {{- /* The API server keeps calling a pod for a moment after it has been told to stop. */}}
          lifecycle:
            preStop:
              sleep: { seconds: 3 }
          {{- end }}
      {{- if $secrets }}
          volumeMounts:
            {{- range $name, $_ := $secrets }}
            - { name: {{ $name }}, mountPath: /etc/kubecast/{{ $name }}, readOnly: true }
            {{- end }}
      volumes:
        {{- range $name, $secret := $secrets }}
        - { name: {{ $name }}, secret: { secretName: {{ quote $secret }} } }
        {{- end }}
      {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "kubecast.metadata" (list $ "kubecast") | nindent 2 }}
spec:
  selector: {{- include "kubecast.selector" "operator" | nindent 4 }}
  ports:
    - { name: metrics, port: 39201, targetPort: metrics, protocol: TCP }
    {{- if $webhook }}
    - { name: webhook, port: 443, targetPort: webhook, protocol: TCP }
    {{- end }}
{{- if .Values.operator.disruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "kubecast.metadata" (list $ "kubecast") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kubecast.selector" "operator" | nindent 6 }}
{{- end }}
