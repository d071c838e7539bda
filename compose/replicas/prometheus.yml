global: {scrape_interval: 15s}
rule_files: [/etc/outrider/generated/prometheus/*.rules.yml]
alerting:
  alertmanagers: [static_configs: [targets: ["alertmanager:9093"]]]

scrape_configs:
  - job_name: outrider
    honor_labels: true
    # Each by its own name: a replica counts only the spans that it took.
    static_configs:
      - targets: ["outrider-1:4380", "outrider-2:4380", "outrider-3:4380"]
