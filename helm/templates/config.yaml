{{- $config := deepCopy .Values.config -}}
{{- if .Values.tls.existingSecret -}}
  {{- $tls := dict "cert_file" "/etc/outrider/tls/tls.crt" "key_file" "/etc/outrider/tls/tls.key" -}}
  {{- if .Values.tls.mutual -}}
    {{- $_ := set $tls "client_ca_file" "/etc/outrider/tls/ca.crt" -}}
  {{- end -}}
  {{- $_ := set $config "tls" $tls -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "outrider.metadata" (list . "" "sidecar") | nindent 2 }}
data:
  outrider.yml: | {{- toYaml $config | nindent 4 }}
