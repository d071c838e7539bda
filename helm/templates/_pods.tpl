{{/* What every pod of the chart has. */}}
{{- define "outrider.podBasics" -}}
# A Service named outrider would otherwise set OUTRIDER_* variables.
enableServiceLinks: false
terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end -}}

{{- define "outrider.confinement" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "outrider.lingering" -}}
# It serves on while the senders learn that it is leaving.
lifecycle:
  preStop:
    sleep: {seconds: 10}
{{- end -}}

{{/* Takes the root and a component. */}}
{{- define "outrider.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "outrider.selector" . | nindent 8 }}
{{- end -}}

{{/* Each secret setting that has a Secret, as a map of its path to the Secret's name and key. */}}
{{- define "outrider.secretSettings" -}}
{{- $all := dict -}}
{{- with $secret := include "outrider.tokenSecret" . -}}
  {{- range splitList " " (include "outrider.tokenNames" $) -}}
    {{- $_ := set $all . (dict "name" $secret "key" .) -}}
  {{- end -}}
{{- end -}}
{{- with .Values.postgresql.existingSecret -}}
  {{- $_ := set $all "store.url" (dict "name" . "key" $.Values.postgresql.key) -}}
{{- end -}}
{{- mergeOverwrite $all .Values.secretSettings | toJson -}}
{{- end -}}

{{- define "outrider.container" -}}
name: outrider
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "outrider.confinement" . }}
resources: {{ toJson .Values.resources }}
env:
  - {name: OUTRIDER_CONFIG, value: /etc/outrider/config/outrider.yml}
  # Below the volume's root, which Kubernetes opens to the group.
  - {name: OUTRIDER_DATA_DIR, value: /var/lib/outrider/data}
  {{- range $path, $_ := include "outrider.secretSettings" . | fromJson }}
  - {name: OUTRIDER_{{ $path | replace "." "__" | upper }}_FILE, value: /etc/outrider/secrets/{{ $path }}}
  {{- end }}
  {{- if .Values.tls.existingSecret }}
  # For commands that are run in the pod.
  - {name: OUTRIDER_URL, value: "https://{{ include "outrider.host" . }}:4380"}
  - {name: OUTRIDER_CA_FILE, value: /etc/outrider/tls/ca.crt}
  - {name: OUTRIDER_CERT_FILE, value: /etc/outrider/tls/tls.crt}
  - {name: OUTRIDER_KEY_FILE, value: /etc/outrider/tls/tls.key}
  {{- end }}
  {{- range .Values.extraEnv }}
  - {{ toJson . }}
  {{- end }}
# Whole directories, since a subPath never sees a change.
volumeMounts:
  - {name: data, mountPath: /var/lib/outrider}
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: /etc/outrider/config, readOnly: true}
  - {name: secrets, mountPath: /etc/outrider/secrets, readOnly: true}
  {{- if .Values.tls.existingSecret }}
  - {name: tls, mountPath: /etc/outrider/tls, readOnly: true}
  {{- end }}
  {{- range .Values.extraVolumeMounts }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}

{{/* All but `data`. */}}
{{- define "outrider.volumes" -}}
- {name: tmp, emptyDir: {}}
- {name: config, configMap: {name: {{ include "outrider.name" . }}}}
- name: secrets
  projected:
    defaultMode: 288 # 0440
    sources:
      {{- range $path, $secret := include "outrider.secretSettings" . | fromJson }}
      - secret: {name: {{ quote $secret.name }}, items: [{key: {{ quote $secret.key }}, path: {{ $path }}}]}
      {{- else }} []
      {{- end }}
{{- include "outrider.tlsVolume" . }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "outrider.tlsVolume" -}}
{{- with .Values.tls.existingSecret }}
- {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 288}}
{{- end }}
{{- end -}}
