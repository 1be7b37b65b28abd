# Prometheus alert rules. Name this file in `rule_files`, and fit the thresholds to your agents.
# Every server reports the whole deployment's figures, so the rules take the `max` over servers.
groups:
  - name: agentseek
    rules:
      - alert: AgentSeekHasNoWorker
        expr: max(agentseek_live_workers) == 0 or absent(agentseek_live_workers)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive, or no server answers, so no run can start.

      - alert: AgentSeekRunsWaitLong
        expr: |
          histogram_quantile(0.95,
            max by (graph_id, le) (rate(agentseek_queue_wait_seconds_bucket[10m]))) > 30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs of {{ $labels.graph_id }} wait over 30 s to start. Add a worker."

      - alert: AgentSeekRunsFail
        expr: |
          sum by (graph_id) (max by (graph_id, status) (
            rate(agentseek_run_outcomes_total{status=~"error|timeout"}[10m])))
          / sum by (graph_id) (max by (graph_id, status) (
            rate(agentseek_run_outcomes_total[10m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the runs of {{ $labels.graph_id }} fail."

      - alert: AgentSeekModelIsSlow
        expr: |
          histogram_quantile(0.95,
            max by (graph_id, le) (rate(agentseek_time_to_first_token_seconds_bucket[10m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The models of {{ $labels.graph_id }} take over 10 s to begin a reply."

      - alert: AgentSeekTokensSurge
        expr: |
          sum by (graph_id) (max by (graph_id, type) (
            increase(agentseek_tokens_total{type=~"input|output"}[1h]))) > 10e6
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.graph_id }} used over ten million tokens in an hour. Is it looping?"
