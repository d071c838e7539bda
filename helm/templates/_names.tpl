{{/* Short enough for a StatefulSet's pods and for each suffix. */}}
{{- define "outrider.name" -}}
{{- $name := ternary .Release.Name (printf "%s-outrider" .Release.Name) (contains "outrider" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* The name that a certificate must have. */}}
{{- define "outrider.host" -}}
{{ include "outrider.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "outrider.scheme" -}}
{{ if .Values.tls.existingSecret }}https{{ else }}http{{ end }}
{{- end -}}

{{- define "outrider.tokenNames" -}}
viewer_token webhook_token operator_token ingest_token stop_key
{{- end -}}

{{/* Empty when the replica makes its own tokens. */}}
{{- define "outrider.tokenSecret" -}}
{{ .Values.tokens.existingSecret | default (ternary (include "outrider.name" .) "" .Values.tokens.generate) }}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "outrider.selector" -}}
app.kubernetes.io/name: outrider
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and a component. Ends inside `labels`, so that more can follow. */}}
{{- define "outrider.metadata" -}}
{{- $ := first . -}}
name: {{ include "outrider.name" $ }}{{ index . 1 }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "outrider.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end -}}

{{/* Takes the root and a default generated file, whose links lead to a sidecar on loopback. */}}
{{- define "outrider.withLinks" -}}
{{- $local := "http://127.0.0.1:4380" -}}
{{- $url := (first .).Values.config.public_url | default $local | trimSuffix "/" | replace "$" "%24" -}}
{{- last . | replace $local $url -}}
{{- end -}}
