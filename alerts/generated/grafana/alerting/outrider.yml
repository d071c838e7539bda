# Written by `outrider generate`. Change the configuration, not this file.
apiVersion: 1
contactPoints:
- name: outrider-stop
  receivers:
  - uid: outrider-stop
    type: webhook
    disableResolveMessage: false
    settings:
      url: http://127.0.0.1:4380/api/alerts
      httpMethod: POST
      authorization_scheme: Bearer
      authorization_credentials: $OUTRIDER_WEBHOOK_TOKEN
groups:
- name: outrider-agents
  folder: Outrider
  interval: 60s
  rules:
  - uid: outrider-AgentSessionTokensHigh
    title: AgentSessionTokensHigh
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: sum by (agent_id, environment, tenant) (increase(agent_anomalies_total{reason="session_tokens"}[15m])) >= 1
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: A session used over three times the median session's tokens.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} ended {{ $values.A.Value | printf "%.0f" }} trajectories in such sessions in the last 15m.'
      runbook_url: docs/alerts.md#agentsessiontokenshigh
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentLooping
    title: AgentLooping
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: |-
          (
            sum by (agent_id, environment, tenant) (agent_trajectories_looping) + sum by (agent_id, environment, tenant) (increase(agent_anomalies_total{reason="loop"}[15m]))
            or sum by (agent_id, environment, tenant) (agent_trajectories_looping)
            or sum by (agent_id, environment, tenant) (increase(agent_anomalies_total{reason="loop"}[15m]))
          ) >= 1
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: An agent called one tool with the same arguments five times in a row.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} looped in {{ $values.A.Value | printf "%.0f" }} trajectories in the last 15m.'
      runbook_url: docs/alerts.md#agentlooping
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentToolFailing
    title: AgentToolFailing
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: |-
          sum by (agent_id, environment, tenant, tool_name) (increase(agent_tool_calls_total{status="error"}[15m]))
          / (sum by (agent_id, environment, tenant, tool_name) (increase(agent_tool_calls_total[15m])) >= 10)
          > 0.5
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: A tool keeps failing.
      description: '{{ $labels.tool_name }} failed {{ $values.A.Value | humanizePercentage }} of its calls from {{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} in the last 15m.'
      runbook_url: docs/alerts.md#agenttoolfailing
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentCallsUnpriced
    title: AgentCallsUnpriced
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: sum by (agent_id, environment, tenant, model, reason) (increase(agent_unpriced_calls_total[15m])) >= 1
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Model calls are missing from the cost.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} made {{ $values.A.Value | printf "%.0f" }} unpriced calls to {{ $labels.model }} in the last 15m: {{ $labels.reason }}.'
      runbook_url: docs/alerts.md#agentcallsunpriced
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentBudgetCrossed
    title: AgentBudgetCrossed
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: sum by (agent_id, environment, tenant, limit, action) (increase(agent_budget_breaches_total[15m])) >= 1
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The sidecar's ledger saw a budget crossed.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} crossed {{ $labels.limit }}, whose action is {{ $labels.action }}.'
      runbook_url: docs/alerts.md#agentbudgetcrossed
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentOutlivedStop
    title: AgentOutlivedStop
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: sum by (agent_id, environment, tenant) (agent_stops_outlived) > 0
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: A stop did not end the run.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} is still at work in {{ $values.A.Value | printf "%.0f" }} stopped trajectories.'
      runbook_url: docs/alerts.md#agentoutlivedstop
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
- name: outrider-weekly
  folder: Outrider
  interval: 120s
  rules:
  - uid: outrider-AgentErrorRateHigh
    title: AgentErrorRateHigh
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: |-
          (sum by (agent_id, environment, tenant) (increase(agent_invocations_total{outcome="error"}[1h])) or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[1h]))) / (sum by (agent_id, environment, tenant) (increase(agent_invocations_total[1h])) >= 20)
          > (
            clamp_min(2 * (
              (sum by (agent_id, environment, tenant) (increase(agent_invocations_total{outcome="error"}[7d] offset 7d)) or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 7d))) / (sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 7d)) >= 20)
              or (sum by (agent_id, environment, tenant) (increase(agent_invocations_total{outcome="error"}[7d] offset 1h)) or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 1h))) / (sum by (agent_id, environment, tenant) (increase(agent_invocations_total[7d] offset 1h)) >= 20)
            ), 0.05)
            or 0 * sum by (agent_id, environment, tenant) (increase(agent_invocations_total[1h])) + 0.25
          )
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: An agent fails far more often than it did last week.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} failed {{ $values.A.Value | humanizePercentage }} of its invocations in the last 1h.'
      runbook_url: docs/alerts.md#agenterrorratehigh
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentScoresFalling
    title: AgentScoresFalling
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: |-
          sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_sum[6h])) / (sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_count[6h])) >= 20)
          < sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_sum[7d] offset 6h)) / (sum by (agent_id, environment, tenant, judge, criterion, rubric) (increase(agent_outcome_score_count[7d] offset 6h)) >= 20) - 0.15
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An agent's automatic scores have fallen.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} averaged {{ $values.A.Value | printf "%.2f" }} for {{ $labels.criterion }} from {{ $labels.judge }} in the last 6h, over 0.15 below the week before.'
      runbook_url: docs/alerts.md#agentscoresfalling
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
  - uid: outrider-AgentFeedbackFalling
    title: AgentFeedbackFalling
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: |-
          sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_sum[6h])) / (sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_count[6h])) >= 20)
          < sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_sum[7d] offset 6h)) / (sum by (agent_id, environment, tenant, kind) (increase(agent_feedback_score_count[7d] offset 6h)) >= 20) - 0.15
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: An agent's feedback has fallen.
      description: '{{ $labels.agent_id }}{{ with index $labels "environment" }} in {{ . }}{{ end }}{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }} averaged {{ $values.A.Value | printf "%.2f" }} in {{ $labels.kind }} feedback in the last 6h, over 0.15 below the week before.'
      runbook_url: docs/alerts.md#agentfeedbackfalling
      trajectories_url: http://127.0.0.1:4380/trajectories?q={{ $labels.agent_id | urlquery }}
- name: outrider-sidecar
  folder: Outrider
  interval: 60s
  rules:
  - uid: outrider-Down
    title: OutriderDown
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: up{job="outrider"} == 0 or absent(up{job="outrider"})
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Outrider is down, so no budget is enforced.
      description: '{{ with index $labels "instance" }}{{ . }} does not answer scrapes.{{ else }}Prometheus has no target in the job {{ $labels.job }}.{{ end }}'
      runbook_url: docs/alerts.md#outriderdown
  - uid: outrider-ForwardingBehind
    title: OutriderForwardingBehind
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: outrider_forward_lag_seconds > 300
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Forwarding is behind.
      description: '{{ $labels.instance }} has held {{ $labels.signal }} for {{ $values.A.Value | humanizeDuration }} without delivering them.'
      runbook_url: docs/alerts.md#outriderforwardingbehind
  - uid: outrider-JournalFilling
    title: OutriderJournalFilling
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: outrider_journal_bytes / outrider_journal_limit_bytes > 0.5
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: The journal is filling up.
      description: The journal of {{ $labels.instance }} is {{ $values.A.Value | humanizePercentage }} full.
      runbook_url: docs/alerts.md#outriderjournalfilling
  - uid: outrider-AssemblyBehind
    title: OutriderAssemblyBehind
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: outrider_assembly_lag_seconds > 60
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: Metrics and budgets are behind the spans.
      description: '{{ $labels.instance }} has not stored spans that it took {{ $values.A.Value | humanizeDuration }} ago.'
      runbook_url: docs/alerts.md#outriderassemblybehind
  - uid: outrider-SpoolFull
    title: OutriderSpoolFull
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: sum by (job, instance) (increase(outrider_sampling_spans_total{reason="spool_full"}[15m])) > 0
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Sampling keeps traces for want of room.
      description: '{{ $labels.instance }} forwarded spans without a sampling decision in the last 15m.'
      runbook_url: docs/alerts.md#outriderspoolfull
  - uid: outrider-DataLost
    title: OutriderDataLost
    condition: B
    data:
    - refId: A
      datasourceUid: prometheus
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: A
        expr: |-
          sum by (job, instance) (increase(outrider_forward_refused_items_total[15m])) > 0
          or sum by (job, instance) (increase(outrider_forward_dropped_bytes_total[15m])) > 0
          or sum by (job, instance) (increase(outrider_journal_damaged_bytes_total[15m])) > 0
          or sum by (job, instance) (increase(outrider_sampling_lost_spans_total[15m])) > 0
          or sum by (job, instance) (increase(outrider_faults_total[15m])) > 0
        instant: true
        range: false
    - refId: B
      datasourceUid: __expr__
      relativeTimeRange:
        from: 600
        to: 0
      model:
        refId: B
        type: math
        expression: is_number($A) || is_nan($A) || is_inf($A)
    noDataState: OK
    execErrState: Error
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: Accepted data will never be forwarded, or never be counted.
      description: '{{ $labels.instance }} gave up data in the last 15m: refused by the destination, dropped, damaged, or lost to a fault.'
      runbook_url: docs/alerts.md#outriderdatalost
deleteRules:
- orgId: 1
  uid: outrider-AgentOverHourlyBudget
- orgId: 1
  uid: outrider-AgentOverHourlyBudgetStop
