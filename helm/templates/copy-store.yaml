{{- if .Values.postgresql.copyStore }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "outrider.metadata" (list . "-copy-store" "copy-store") | nindent 2 }}
spec:
  # The first tries are refused while the replica is still draining.
  backoffLimit: 5
  template:
    metadata:
      labels: {{- include "outrider.selector" (list . "copy-store") | nindent 8 }}
    spec:
      {{- include "outrider.podBasics" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - args: [copy-store]
          {{- include "outrider.container" . | nindent 10 }}
      volumes: {{- include "outrider.volumes" . | nindent 8 }}
        - {name: data, persistentVolumeClaim: {claimName: data-{{ include "outrider.name" . }}-0}}
{{- end }}
