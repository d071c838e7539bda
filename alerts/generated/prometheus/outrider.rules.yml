# Written by `outrider generate`. Change the configuration, not this file.
groups:
- name: outrider-agents
  interval: 1m
  rules:
  - alert: AgentSessionTokensHigh
    expr: sum by (agent_id, environment, tenant) (increase(agent_anomalies_total{reason="session_tokens"}[15m])) >= 1
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A session used over three times the median session's tokens.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} ended {{ $value | printf "%.0f" }} trajectories in such sessions in the last 15m.'
      runbook_url: docs/alerts.md#agentsessiontokenshigh
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentLooping
    expr: |-
      (
        sum by (agent_id, environment, tenant) (agent_trajectories_looping) + sum by (agent_id, environment, tenant) (increase(agent_anomalies_total{reason="loop"}[15m]))
        or sum by (agent_id, environment, tenant) (agent_trajectories_looping)
        or sum by (agent_id, environment, tenant) (increase(agent_anomalies_total{reason="loop"}[15m]))
      ) >= 1
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: An agent called one tool with the same arguments five times in a row.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} looped in {{ $value | printf "%.0f" }} trajectories in the last 15m.'
      runbook_url: docs/alerts.md#agentlooping
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentToolFailing
    expr: |-
      sum by (agent_id, environment, tenant, tool_name) (increase(agent_tool_calls_total{status="error"}[15m]))
      / (sum by (agent_id, environment, tenant, tool_name) (increase(agent_tool_calls_total[15m])) >= 10)
      > 0.5
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A tool keeps failing.
      description: '{{ $labels.tool_name }} failed {{ $value | humanizePercentage }} of its calls from {{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} in the last 15m.'
      runbook_url: docs/alerts.md#agenttoolfailing
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentCallsUnpriced
    expr: sum by (agent_id, environment, tenant, model, reason) (increase(agent_unpriced_calls_total[15m])) >= 1
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Model calls are missing from the cost.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} made {{ $value | printf "%.0f" }} unpriced calls to {{ $labels.model }} in the last 15m: {{ $labels.reason }}.'
      runbook_url: docs/alerts.md#agentcallsunpriced
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentBudgetCrossed
    expr: sum by (agent_id, environment, tenant, limit, action) (increase(agent_budget_breaches_total[15m])) >= 1
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The sidecar's ledger saw a budget crossed.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} crossed {{ $labels.limit }}, whose action is {{ $labels.action }}.'
      runbook_url: docs/alerts.md#agentbudgetcrossed
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentOutlivedStop
    expr: sum by (agent_id, environment, tenant) (agent_stops_outlived) > 0
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: A stop did not end the run.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} is still at work in {{ $value | printf "%.0f" }} stopped trajectories.'
      runbook_url: docs/alerts.md#agentoutlivedstop
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
- name: outrider-weekly
  interval: 2m
  rules:
  - alert: AgentErrorRateHigh
    expr: |-
      (sum by (agent_id, environment, tenant) (increase(agent_invocations_total{outcome="error"}[1h])) or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[1h]))) / (sum by (agent_id, environment, tenant) (increase(agent_invocations_total[1h])) >= 20)
      > (
        clamp_min(2 * (
          (sum by (agent_id, environment, tenant) (increase(agent_invocations_total{outcome="error"}[7d] offset 7d)) or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 7d))) / (sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 7d)) >= 20)
          or (sum by (agent_id, environment, tenant) (increase(agent_invocations_total{outcome="error"}[7d] offset 1h)) or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 1h))) / (sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 1h)) >= 20)
        ), 0.05)
        or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[1h])) + 0.25
      )
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An agent fails far more often than it did last week.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} failed {{ $value | humanizePercentage }} of its invocations in the last 1h.'
      runbook_url: docs/alerts.md#agenterrorratehigh
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentScoresFalling
    expr: |-
      sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_sum[6h])) / (sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_count[6h])) >= 20)
      < sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_sum[7d] offset 6h)) / (sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_count[7d] offset 6h)) >= 20) - 0.15
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An agent's automatic scores have fallen.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} averaged {{ $value | printf "%.2f" }} for {{ $labels.criterion }} from {{ $labels.judge }} in the last 6h, over 0.15 below the week before.'
      runbook_url: docs/alerts.md#agentscoresfalling
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - alert: AgentFeedbackFalling
    expr: |-
      sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_sum[6h])) / (sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_count[6h])) >= 20)
      < sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_sum[7d] offset 6h)) / (sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_count[7d] offset 6h)) >= 20) - 0.15
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An agent's feedback has fallen.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} averaged {{ $value | printf "%.2f" }} in {{ $labels.kind }} feedback in the last 6h, over 0.15 below the week before.'
      runbook_url: docs/alerts.md#agentfeedbackfalling
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
- name: outrider-sidecar
  interval: 1m
  rules:
  - alert: OutriderDown
    expr: up{job="outrider"} == 0 or absent(up{job="outrider"})
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Outrider is down, so no budget is enforced.
      description: '{{ with index $labels "instance" }}{{ . }} does not answer scrapes.{{ else }}Prometheus has no target in the job {{ $labels.job }}.{{ end }}'
      runbook_url: docs/alerts.md#outriderdown
  - alert: OutriderForwardingBehind
    expr: outrider_forward_lag_seconds > 300
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Forwarding is behind.
      description: '{{ $labels.instance }} has held {{ $labels.signal }} for {{ $value | humanizeDuration }} without delivering them.'
      runbook_url: docs/alerts.md#outriderforwardingbehind
  - alert: OutriderJournalFilling
    expr: outrider_journal_bytes / outrider_journal_limit_bytes > 0.5
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: The journal is filling up.
      description: The journal of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
      runbook_url: docs/alerts.md#outriderjournalfilling
  - alert: OutriderAssemblyBehind
    expr: outrider_assembly_lag_seconds > 60
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Metrics and budgets are behind the spans.
      description: '{{ $labels.instance }} has not stored spans that it took {{ $value | humanizeDuration }} ago.'
      runbook_url: docs/alerts.md#outriderassemblybehind
  - alert: OutriderSpoolFull
    expr: sum by (job, instance) (increase(outrider_sampling_spans_total{reason="spool_full"}[15m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Sampling keeps traces for want of room.
      description: '{{ $labels.instance }} forwarded spans without a sampling decision in the last 15m.'
      runbook_url: docs/alerts.md#outriderspoolfull
  - alert: OutriderDataLost
    expr: |-
      sum by (job, instance) (increase(outrider_forward_refused_items_total[15m])) > 0
      or sum by (job, instance) (increase(outrider_forward_dropped_bytes_total[15m])) > 0
      or sum by (job, instance) (increase(outrider_journal_damaged_bytes_total[15m])) > 0
      or sum by (job, instance) (increase(outrider_sampling_lost_spans_total[15m])) > 0
      or sum by (job, instance) (increase(outrider_faults_total[15m])) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Accepted data will never be forwarded, or never be counted.
      description: '{{ $labels.instance }} gave up data in the last 15m: refused by the destination, dropped, damaged, or lost to a fault.'
      runbook_url: docs/alerts.md#outriderdatalost
