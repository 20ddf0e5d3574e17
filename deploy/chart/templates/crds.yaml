{{- /* These are templates because Helm never upgrades what is in crds/. */}}
{{- if .Values.crds.install }}
{{- range $controller := include "kubecast.controllers" . | splitList "," }}
{{- if not (has $controller $.Values.crds.except) }}
{{- range $.Files.Get (printf "generated/crds-%s.yaml" $controller) | splitList "\n---\n" | rest }}
{{- /* Deleting a CRD would delete all of its objects. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
---
{{ merge (fromYaml .) (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
