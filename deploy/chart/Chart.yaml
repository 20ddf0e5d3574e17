apiVersion: v2
name: kubecast
description: A node firewall and four more Kubernetes networking controllers in one small binary
type: application
version: 0.2.0
appVersion: 0.2.0
# The operator's preStop sleep needs 1.30.
kubeVersion: ">=1.30.0-0"
