{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "outrider.metadata" (list . "" "monitoring") | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "outrider.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: web
      scheme: {{ include "outrider.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      honorLabels: true
      relabelings:
        # The job that the rules ask for.
        - {action: replace, targetLabel: job, replacement: {{ (.Values.config.alerts).job | default "outrider" | quote }}}
        # A replica's counters go on after a restart, and so must their series, though the address has changed.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
      {{- with $secret := .Values.tls.existingSecret }}
      tlsConfig:
        serverName: {{ include "outrider.host" $ }}
        ca: {secret: {name: {{ quote $secret }}, key: ca.crt}}
        {{- if $.Values.tls.mutual }}
        cert: {secret: {name: {{ quote $secret }}, key: tls.crt}}
        keySecret: {name: {{ quote $secret }}, key: tls.key}
        {{- end }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "outrider.metadata" (list . "" "monitoring") | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Values.generated.rules | default (include "outrider.withLinks" (list . (.Files.Get "files/rules.yml"))) | nindent 2 }}
{{- end }}
