# What the person who is paged reads. Run with: promtool test rules alerts/promtool/texts.test.yml
# tests/alerts/test_rules.py has promtool try when each rule fires.
rule_files: [../generated/prometheus/outrider.rules.yml]

tests:
  - name: an odd agent name in a full scope
    interval: 1m
    input_series:
      - series: 'agent_tool_calls_total{agent_id="R&D \"$1\"|x", environment="prod", tenant="a", tool_name="search", status="error"}'
        values: 0+3x30
      - series: 'agent_tool_calls_total{agent_id="R&D \"$1\"|x", environment="prod", tenant="a", tool_name="search", status="ok"}'
        values: 0+1x30
    alert_rule_test:
      - {eval_time: 5m, alertname: AgentToolFailing}
      - eval_time: 30m
        alertname: AgentToolFailing
        exp_alerts:
          - exp_labels: {agent_id: 'R&D "$1"|x', environment: prod, tenant: a, tool_name: search, severity: warning}
            exp_annotations:
              summary: A tool keeps failing.
              description: search failed 75% of its calls from R&D "$1"|x in prod of tenant a in the last 15m.
              runbook_url: docs/alerts.md#agenttoolfailing
              trajectories_url: http://127.0.0.1:4380/trajectories?q=R%26D+%22%241%22%7Cx

  - name: the empty scope
    interval: 1m
    input_series:
      - series: agent_anomalies_total{agent_id="shop", reason="loop"}
        values: 0x24 2x5
    alert_rule_test:
      - eval_time: 30m
        alertname: AgentLooping
        exp_alerts:
          - exp_labels: {agent_id: shop, severity: warning}
            exp_annotations:
              summary: An agent called one tool with the same arguments five times in a row.
              description: shop looped in 2 trajectories in the last 15m.
              runbook_url: docs/alerts.md#agentlooping
              trajectories_url: http://127.0.0.1:4380/trajectories?q=shop

  - name: a sidecar that Prometheus does not know
    interval: 1m
    input_series:
      - {series: 'up{job="node"}', values: 1x10}
    alert_rule_test:
      - eval_time: 10m
        alertname: OutriderDown
        exp_alerts:
          - exp_labels: {job: outrider, severity: critical}
            exp_annotations:
              summary: Outrider is down, so no budget is enforced.
              description: Prometheus has no target in the job outrider.
              runbook_url: docs/alerts.md#outriderdown
