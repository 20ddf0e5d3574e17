# The agent's DaemonSet. The operator embeds this file and keeps it applied for the IngressNodeFirewallConfig,
# filling in the namespace, the image, the node selector and the settings of the Config.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kubecast-agent
  labels:
    app.kubernetes.io/name: kubecast
    app.kubernetes.io/component: agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubecast
      app.kubernetes.io/component: agent
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # An agent that cannot load its programs is never ready, so a bad upgrade stops at the first node.
      maxUnavailable: 1
  # An agent that becomes ready and then crashes stops the upgrade too.
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubecast
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: kubecast-agent
      hostNetwork: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: kubecast
          args:
            - agent
            - --health-probe-bind-address=127.0.0.1:39410
            - --metrics-bind-address=:39411
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: KUBECAST_PIN_DIR
              value: /run/kubecast/bpf/kubecast
          ports:
            - name: metrics
              containerPort: 39411
          # The agent keeps trying for a port that is taken, and a restart would not free it.
          startupProbe:
            httpGet: { host: 127.0.0.1, port: 39410, path: /healthz }
            periodSeconds: 2
            failureThreshold: 1800
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: 39410, path: /healthz }
            timeoutSeconds: 11
            periodSeconds: 15
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: 39410, path: /readyz }
            periodSeconds: 2
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            # The kernel charges BPF maps to the agent's cgroup, so this includes the flow table at its default size.
            requests: { cpu: 10m, memory: 64Mi }
          securityContext:
            # Added capabilities take effect only for root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [BPF, NET_ADMIN, PERFMON, SYS_RESOURCE]
          volumeMounts:
            # Outside /sys, below which containerd's default AppArmor profile forbids writes.
            - name: bpffs
              mountPath: /run/kubecast/bpf
              mountPropagation: HostToContainer
            - name: state
              mountPath: /var/lib/kubecast
      volumes:
        - name: bpffs
          hostPath:
            path: /sys/fs/bpf
            type: Directory
        # The last confirmed rules, for after a reboot.
        - name: state
          hostPath:
            path: /var/lib/kubecast
            type: DirectoryOrCreate
