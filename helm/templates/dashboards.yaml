{{- if .Values.dashboards.enabled }}
{{- $folder := (.Values.config.grafana).folder | default "Outrider" }}
{{- $dashboards := list }}
{{- range $text := .Values.generated.dashboards }}
  {{- $dashboards = append $dashboards $text }}
{{- else }}
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
    {{- $dashboards = append $dashboards (include "outrider.withLinks" (list $ ($.Files.Get $path))) }}
  {{- end }}
{{- end }}

{{- range $text := $dashboards }}
{{- $uid := (mustFromJson $text).uid }}
{{- $suffix := printf "-dashboard-%s" (trimPrefix "outrider-" $uid) }}
{{- $metadata := include "outrider.metadata" (list $ $suffix "monitoring") | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata }}
    {{- with $.Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    grafana_folder: {{ quote $folder }}
data:
  {{ $uid }}.json: | {{- $text | nindent 4 }}
{{- with $.Values.dashboards.operatorInstance }}
---
apiVersion: grafana.integreatly.org/v1beta1
kind: GrafanaDashboard
metadata: {{- $metadata }}
spec:
  instanceSelector: {matchLabels: {{ toJson . }}}
  allowCrossNamespaceImport: true
  folder: {{ quote $folder }}
  configMapRef: {name: {{ include "outrider.name" $ }}{{ $suffix }}, key: {{ $uid }}.json}
{{- end }}
{{- end }}
{{- end }}
