{{- if and .Values.tokens.generate (not .Values.tokens.existingSecret) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "outrider.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "outrider.metadata" (list . "" "sidecar") | nindent 2 }}
  annotations:
    # Like the volumes, it outlives an uninstall: agents and Alertmanager hold these tokens.
    helm.sh/resource-policy: keep
data:
  {{- range splitList " " (include "outrider.tokenNames" .) }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 48 | b64enc) | quote }}
  {{- end }}
{{- end }}
