receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  batch:
    # A span that waits here is spend that no budget has seen.
    timeout: 200ms
    send_batch_size: 512
    send_batch_max_size: 2048

exporters:
  otlp_grpc/outrider:
    endpoint: outrider:4317
    tls:
      insecure: true
    headers:
      authorization: Bearer ${env:OUTRIDER_INGEST_TOKEN}

service:
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_grpc/outrider]
    # Evaluations, and prompts that are sent as log events, for the outcome log.
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlp_grpc/outrider]
