# Sends each trace to one replica. The Helm chart uses this file too, with a resolver of its own.
#
# Nothing is queued or batched here: a sender is answered only once the replicas have its spans on disk, and each
# request keeps its own token and tenant.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
        include_metadata: true
        max_recv_msg_size_mib: 64
      http:
        endpoint: 0.0.0.0:4318
        include_metadata: true
        max_request_body_size: 67108864

extensions:
  headers_setter:
    headers:
      - {action: upsert, key: authorization, from_context: authorization}
      - {action: upsert, key: x-scope-orgid, from_context: x-scope-orgid}

exporters:
  load_balancing:
    resolver:
      dns: {hostname: outrider, port: "4317", interval: 1s}
    sending_queue: {enabled: false}
    # This retry routes anew, and so gets past a replica that has left. It sends the whole request again.
    retry_on_failure: {enabled: true, initial_interval: 200ms, max_interval: 2s, max_elapsed_time: 25s}
    protocol:
      otlp:
        auth: {authenticator: headers_setter}
        tls: {insecure: true}
        compression: none
        timeout: 5s
        sending_queue: {enabled: false}
        # This one asks the same replica, so that a short absence does not repeat the others' spans.
        retry_on_failure: {enabled: true, initial_interval: 200ms, max_interval: 1s, max_elapsed_time: 3s}

service:
  extensions: [headers_setter]
  telemetry:
    metrics: {level: none}
  pipelines:
    traces: {receivers: [otlp], exporters: [load_balancing]}
    logs: {receivers: [otlp], exporters: [load_balancing]}
    metrics: {receivers: [otlp], exporters: [load_balancing]}
