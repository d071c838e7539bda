# Written by `outrider generate`. Change the configuration, not this file.
route:
  receiver: default
  routes:
  - receiver: outrider-stop
    matchers:
    - outrider_action="stop"
    group_by:
    - alertname
    - agent_id
    - environment
    - tenant
    group_wait: 0s
    group_interval: 10s
    repeat_interval: 1h
receivers:
- name: default
- name: outrider-stop
  webhook_configs:
  - url: http://127.0.0.1:4380/api/alerts
    send_resolved: true
    http_config:
      authorization:
        type: Bearer
        credentials_file: /run/secrets/outrider_webhook_token
