{{- $config := .Values.config -}}
{{- $hasDatabase := hasKey (include "outrider.secretSettings" . | fromJson) "store.url" -}}

{{- if gt (int .Values.replicas) 1 -}}
  {{- if not $hasDatabase -}}
    {{- fail "several replicas need PostgreSQL: set postgresql.existingSecret" -}}
  {{- end -}}
  {{- if not (include "outrider.tokenSecret" .) -}}
    {{- fail "several replicas need shared tokens: set tokens.existingSecret, or tokens.generate" -}}
  {{- end -}}
{{- end -}}
{{- if and .Values.postgresql.copyStore (not $hasDatabase) -}}
  {{- fail "postgresql.copyStore needs postgresql.existingSecret" -}}
{{- end -}}
{{- if and .Values.tls.mutual (not .Values.tls.existingSecret) -}}
  {{- fail "tls.mutual needs tls.existingSecret" -}}
{{- end -}}

{{- range list "data_dir" "otlp_grpc" "otlp_http" "control" "web" "tls" -}}
  {{- if hasKey $config . -}}
    {{- fail (printf "config.%s: the chart sets this" .) -}}
  {{- end -}}
{{- end -}}
{{- $secretKeys := printf `(?i)"(%s|authorization|api_key)":|"postgres(ql)?://` (include "outrider.tokenNames" . | replace " " "|") -}}
{{- with regexFind $secretKeys (toJson $config) -}}
  {{- fail (printf "config becomes a ConfigMap, so it must hold no secret (%s): use tokens, postgresql or secretSettings" (trimAll `":/` .)) -}}
{{- end -}}

{{- /* The default files know nothing of these settings. */ -}}
{{- $hourly := contains `"usd_per_hour"` (toJson $config.budgets) -}}
{{- if and .Values.prometheusRule.enabled (or $config.alerts $hourly) (not .Values.generated.rules) -}}
  {{- fail "config.alerts and hourly budgets change the rules: run `outrider generate`, and give its rules with --set-file generated.rules=FILE" -}}
{{- end -}}
{{- if and .Values.dashboards.enabled (omit ($config.grafana | default dict) "url" "folder") (not .Values.generated.dashboards) -}}
  {{- fail "config.grafana changes the dashboards: run `outrider generate`, and give each with --set-file generated.dashboards.NAME=FILE" -}}
{{- end -}}
