{{- define "outrider.probe" -}}
{{- $tls := (first .).Values.tls -}}
{{- if $tls.mutual -}}
tcpSocket: {port: web} # the kubelet has no certificate
{{- else -}}
httpGet: {port: web, path: {{ last . }}, scheme: {{ include "outrider.scheme" (first .) | upper }}}
{{- end }}
timeoutSeconds: 5
{{- end -}}

apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "outrider.metadata" (list . "" "sidecar") | nindent 2 }}
spec:
  replicas: {{ ternary 0 .Values.replicas .Values.postgresql.copyStore }}
  serviceName: {{ include "outrider.name" . }}-replicas
  podManagementPolicy: Parallel
  minReadySeconds: 5
  # A volume may hold acknowledged spans that its replica has yet to pass on.
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  selector:
    matchLabels: {{- include "outrider.selector" (list . "sidecar") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outrider.selector" (list . "sidecar") | nindent 8 }}
      annotations:
        checksum/config: {{ list (omit .Values.config "budgets" "prices") .Values.tls | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "outrider.podBasics" . | nindent 6 }}
      {{- include "outrider.spread" (list . "sidecar") | nindent 6 }}
      affinity: {{ toJson .Values.affinity }}
      automountServiceAccountToken: false
      containers:
        - args: [serve]
          {{- include "outrider.container" . | nindent 10 }}
          {{- include "outrider.lingering" . | nindent 10 }}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: control, containerPort: 4319}
            - {name: web, containerPort: 4380}
          # A migration of a large store may take minutes.
          startupProbe: {{- include "outrider.probe" (list . "/readyz") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe: {{- include "outrider.probe" (list . "/readyz") | nindent 12 }}
            periodSeconds: 3
          livenessProbe: {{- include "outrider.probe" (list . "/healthz") | nindent 12 }}
            failureThreshold: 6
      volumes: {{- include "outrider.volumes" . | nindent 8 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.persistence.size }}}
