{{- if gt (int .Values.replicas) 1 }}
{{- range $suffix, $component := dict "" "sidecar" "-collector" "collector" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "outrider.metadata" (list $ $suffix $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "outrider.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
