global:
  scrape_interval: 15s

scrape_configs:
  - job_name: outrider
    # Keeps Outrider's `environment` and `tenant` where a target has labels of those names.
    honor_labels: true
    static_configs:
      - targets: ["outrider:4380"]

rule_files:
  - /etc/outrider/generated/prometheus/*.rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]
