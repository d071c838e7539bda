# compose.yaml's stack, with three replicas on PostgreSQL behind the Collector's load-balancing exporter.
# Run compose/make-env once, then: docker compose -f compose/replicas.yaml up --build
name: outrider-replicas

services:
  # The one that this machine reaches. Any replica shows and stops the runs of all.
  outrider-1: &replica
    extends: {file: common.yaml, service: outrider}
    environment:
      OUTRIDER_VIEWER_TOKEN: ${OUTRIDER_VIEWER_TOKEN:?run compose/make-env}
      OUTRIDER_OPERATOR_TOKEN: ${OUTRIDER_OPERATOR_TOKEN:?run compose/make-env}
      OUTRIDER_STOP_KEY: ${OUTRIDER_STOP_KEY:?run compose/make-env}
      OUTRIDER_STORE__URL: postgresql://outrider:${POSTGRES_PASSWORD:?run compose/make-env}@postgres/outrider
    networks:
      # This name gives the addresses of the replicas that are running.
      default: {aliases: [outrider]}
    volumes:
      - ./config:/etc/outrider/config:ro
      - outrider-1:/var/lib/outrider
    stop_grace_period: 5m
    depends_on:
      postgres: {condition: service_healthy}

  outrider-2:
    <<: *replica
    ports: !reset []
    volumes: ["./config:/etc/outrider/config:ro", "outrider-2:/var/lib/outrider"]

  outrider-3:
    <<: *replica
    ports: !reset []
    volumes: ["./config:/etc/outrider/config:ro", "outrider-3:/var/lib/outrider"]

  postgres:
    image: postgres:17.6
    restart: unless-stopped
    environment:
      POSTGRES_USER: outrider
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run compose/make-env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the server that only prepares a new volume does not answer.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=outrider]
      interval: 2s
      start_period: 60s

  collector:
    extends: {file: compose.yaml, service: collector}
    image: otel/opentelemetry-collector-contrib:0.166.0
    environment: !reset {}
    volumes:
      - ./replicas/collector.yml:/etc/otelcol/collector.yml:ro

  agents:
    extends: {file: compose.yaml, service: agents}
    depends_on: !override
      collector: {condition: service_started}
      outrider-1: {condition: service_healthy}

  prometheus:
    extends: {file: compose.yaml, service: prometheus}
    volumes:
      - ./replicas/prometheus.yml:/etc/prometheus/prometheus.yml:ro

  generate:
    extends: {file: compose.yaml, service: generate}
  tempo:
    extends: {file: compose.yaml, service: tempo}
  alertmanager:
    extends: {file: compose.yaml, service: alertmanager}
  grafana:
    extends: {file: compose.yaml, service: grafana}

secrets:
  outrider_webhook_token:
    environment: OUTRIDER_WEBHOOK_TOKEN

volumes:
  alertmanager:
  generated:
  grafana:
  outrider-1:
  outrider-2:
  outrider-3:
  postgres:
  prometheus:
  tempo:
