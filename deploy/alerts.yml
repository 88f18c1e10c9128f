groups:
  - name: spotswarm
    rules:
      - alert: RunFailed
        expr: time() - spotswarm_last_failure_timestamp_seconds < 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: A run failed in the last day. See spotswarm task=status and the log of task=serve.

      - alert: RunOver24Hours
        expr: spotswarm_run_age_seconds > 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: A run began over 24 hours ago and has not ended. See spotswarm task=status.

      - alert: MachineUpOver12Hours
        expr: instance_uptime_seconds > 12 * 3600
        labels: {severity: warning}
        annotations:
          summary: A rented {{ $labels.gpu }} has been up for over 12 hours. See spotswarm task=status.

      - alert: SpendingOverCap
        expr: spotswarm_month_spent_usd > spotswarm_month_cap_usd
        labels: {severity: critical}
        annotations:
          summary: This month has cost more than budget.month_usd. See spotswarm task=costs.

      - alert: GpuIdle
        expr: gpu_utilization_percent < 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A rented {{ $labels.gpu }} has been idle for 15 minutes. See spotswarm task=logs.

      # Without these two, the alerts above would fall silent unnoticed.
      - alert: LedgerUnreachable
        expr: spotswarm_ledger_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The ledger cannot be read, so nothing new is rented. See spotswarm task=doctor.

      - alert: ServeDown
        expr: up{job="spotswarm"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: spotswarm task=serve does not answer, so the schedule may not be running.
