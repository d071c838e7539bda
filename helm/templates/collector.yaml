{{- define "outrider.collectorConfig" -}}
{{- $config := .Files.Get "files/collector.yml" | fromYaml -}}
{{- $exporter := $config.exporters.load_balancing -}}
{{- /* It hears at once that a replica is no longer ready, which DNS would hide for as long as it caches. */ -}}
{{- $replicas := printf "%s-replicas.%s" (include "outrider.name" .) .Release.Namespace -}}
{{- $_ := set $exporter "resolver" (dict "k8s" (dict "service" $replicas "ports" (list 4317))) -}}
{{- if .Values.tls.existingSecret -}}
  {{- $own := dict "cert_file" "/etc/outrider/tls/tls.crt" "key_file" "/etc/outrider/tls/tls.key" "reload_interval" "1m" -}}
  {{- $authority := "/etc/outrider/tls/ca.crt" -}}
  {{- $_ := set $exporter.protocol.otlp "tls" (merge (dict "ca_file" $authority "server_name_override" (include "outrider.host" .)) $own) -}}
  {{- range $config.receivers.otlp.protocols -}}
    {{- $_ := set . "tls" (merge (ternary (dict "client_ca_file" $authority) dict $.Values.tls.mutual) $own) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{- if gt (int .Values.replicas) 1 }}
{{- $metadata := include "outrider.metadata" (list . "-collector" "collector") | nindent 2 }}
{{- $name := printf "%s-collector" (include "outrider.name" .) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata }}
data:
  collector.yml: | {{- include "outrider.collectorConfig" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata }}
spec:
  replicas: {{ .Values.collector.replicas }}
  selector:
    matchLabels: {{- include "outrider.selector" (list . "collector") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "outrider.selector" (list . "collector") | nindent 8 }}
      annotations:
        checksum/config: {{ include "outrider.collectorConfig" . | sha256sum }}
    spec:
      {{- include "outrider.podBasics" . | nindent 6 }}
      {{- include "outrider.spread" (list . "collector") | nindent 6 }}
      serviceAccountName: {{ $name }}
      containers:
        - name: collector
          image: {{ quote .Values.collector.image }}
          args: [--config=/etc/otelcol/collector.yml]
          {{- include "outrider.confinement" . | nindent 10 }}
          {{- include "outrider.lingering" . | nindent 10 }}
          resources: {{ toJson .Values.collector.resources }}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
          # It listens only once it knows the replicas.
          readinessProbe:
            tcpSocket: {port: otlp-grpc}
            periodSeconds: 3
          volumeMounts:
            - {name: config, mountPath: /etc/otelcol, readOnly: true}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/outrider/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        {{- include "outrider.tlsVolume" . | nindent 8 }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata }}
rules:
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
