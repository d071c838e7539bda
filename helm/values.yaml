# More than one puts Collectors in front, and needs `postgresql`.
replicas: 1

# Build it from compose/Dockerfile, and push it to a registry of yours.
image:
  repository: outrider
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# Outrider's configuration file, without secrets. A change of anything but `budgets` and `prices` restarts the pods.
config: {}
#  forward: grpc://tempo.monitoring:4317
#  public_url: https://outrider.example.com

tokens:
  # A Secret with the keys viewer_token, webhook_token, operator_token, ingest_token and stop_key.
  existingSecret: ""
  # Without one, the chart makes it and keeps its values at each upgrade. With `false`, a single replica makes its own
  # tokens on its volume.
  generate: true

postgresql:
  # A Secret that holds a postgresql:// URL. Without it, the store is SQLite on the volume.
  existingSecret: ""
  key: uri
  # Stops Outrider, and runs a Job that copies the first replica's SQLite store into the database.
  copyStore: false

# Other secret settings, by their path in the configuration.
secretSettings: {}
#  forward.headers.Authorization: {name: grafana-cloud, key: authorization}

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for every listener.
  existingSecret: ""
  # Clients need a certificate from ca.crt. The Collectors and Prometheus show that same tls.crt.
  mutual: false

# Each replica's journal, and the SQLite store. Kubernetes lets neither value change after the install.
persistence:
  size: 20Gi
  storageClass: ""

# A replica uses one core at most. A limit on CPU would delay stops.
resources:
  requests: {cpu: 250m, memory: 512Mi}
  limits: {memory: 2Gi}
# A replica that leaves passes on its whole journal, and exits once Prometheus has its last counts.
terminationGracePeriodSeconds: 300
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

collector:
  replicas: 2
  image: otel/opentelemetry-collector-contrib:0.166.0
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# For the Prometheus Operator. kube-prometheus-stack selects both by the label `release`.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}

dashboards:
  # ConfigMaps, with the label that the sidecar of Grafana's own chart looks for.
  enabled: false
  labels: {grafana_dashboard: "1"}
  # The labels of a Grafana that the Grafana Operator runs. With them, each dashboard is also a GrafanaDashboard.
  operatorInstance: {}

# What `outrider generate` wrote for your configuration, given with --set-file, in place of the default files.
generated:
  rules: ""
  dashboards: {}
