# The whole stack. Run compose/make-env once, then: docker compose -f compose/compose.yaml up --build
name: outrider

services:
  agents:
    extends: {file: common.yaml, service: image}
    entrypoint: [python, -m, outrider_demo, --forever]
    restart: unless-stopped
    environment:
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4317
      OUTRIDER_CONTROL: outrider:4319
      OUTRIDER_INGEST_TOKEN: ${OUTRIDER_INGEST_TOKEN:?run compose/make-env}
    depends_on:
      collector: {condition: service_started}
      outrider: {condition: service_healthy}

  collector:
    image: otel/opentelemetry-collector:0.159.0
    command: [--config=/etc/otelcol/collector.yml]
    restart: unless-stopped
    environment:
      OUTRIDER_INGEST_TOKEN: ${OUTRIDER_INGEST_TOKEN:?run compose/make-env}
    volumes:
      - ./collector.yml:/etc/otelcol/collector.yml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318

  outrider:
    extends: {file: common.yaml, service: outrider}
    environment:
      OUTRIDER_VIEWER_TOKEN: ${OUTRIDER_VIEWER_TOKEN:?run compose/make-env}
      OUTRIDER_OPERATOR_TOKEN: ${OUTRIDER_OPERATOR_TOKEN:?run compose/make-env}
      OUTRIDER_STOP_KEY: ${OUTRIDER_STOP_KEY:?run compose/make-env}
    volumes:
      # The directory, because a mounted file would keep its old content when an editor replaces it.
      - ./config:/etc/outrider/config:ro

  # Runs at each `up`, so that the rules and dashboards follow config/outrider.yml.
  generate:
    extends: {file: common.yaml, service: image}
    command: [generate, --config, /etc/outrider/config/outrider.yml, --links, plugin, --out, /etc/outrider/generated]
    volumes:
      - ./config:/etc/outrider/config:ro
      - generated:/etc/outrider/generated

  tempo:
    image: grafana/tempo:3.0.3
    command: [-config.file=/etc/tempo.yml]
    restart: unless-stopped
    volumes:
      - ./tempo.yml:/etc/tempo.yml:ro
      - tempo:/var/tempo

  prometheus:
    image: prom/prometheus:v3.14.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=35d
      - --enable-feature=exemplar-storage
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - generated:/etc/outrider/generated:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    depends_on: &generated
      generate: {condition: service_completed_successfully}

  # No published port: Alertmanager has no sign-in, and whoever can post an alert to it can stop an agent.
  alertmanager:
    image: prom/alertmanager:v0.34.1
    command:
      - --config.file=/etc/outrider/generated/alertmanager/outrider.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    restart: unless-stopped
    secrets: [outrider_webhook_token]
    volumes:
      - generated:/etc/outrider/generated:ro
      - alertmanager:/alertmanager
    depends_on: *generated

  grafana:
    build:
      context: ..
      dockerfile: compose/grafana/Dockerfile
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run compose/make-env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/outrider/generated/dashboards/outrider-overview.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      OUTRIDER_VIEWER_TOKEN: ${OUTRIDER_VIEWER_TOKEN:?run compose/make-env}
      OUTRIDER_OPERATOR_TOKEN: ${OUTRIDER_OPERATOR_TOKEN:?run compose/make-env}
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/outrider.yml:ro
      - ./grafana/plugins.yml:/etc/grafana/provisioning/plugins/outrider.yml:ro
      - ../dashboards/generated/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - generated:/etc/outrider/generated:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    depends_on: *generated

secrets:
  outrider_webhook_token:
    environment: OUTRIDER_WEBHOOK_TOKEN

volumes:
  alertmanager:
  generated:
  grafana:
  outrider:
  prometheus:
  tempo:
