# Add this file to Prometheus's `rule_files`. docs/reference/operations/monitoring.md says what to do about each alert.
# The rules keep the label `job`, so give each installation jobs of its own.
groups:
  - name: headrace
    rules:
      - alert: HeadracePartitionStopped
        expr: max by (job, service, partition) (headrace_partition_stopped) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            The {{ $labels.service }} service has stopped partition {{ $labels.partition }}, as the
            bus has lost or regained records. Run `headrace doctor`.

      - alert: HeadraceUnhealthy
        expr: headrace_healthy == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not healthy. Its /healthz says why."

      - alert: HeadraceServiceLag
        expr: sum by (job, service, topic) (headrace_lag_records) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.service }} service is {{ $value }} records behind on {{ $labels.topic }}.

      - alert: HeadraceTopicLag
        expr: sum by (job, workflow, topic) (headrace_topic_lag_records) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.workflow }} has yet to read {{ $value }} records of {{ $labels.topic }}.

      # Every console exports the same figures.
      - alert: HeadraceBacklog
        expr: max by (job, workflow) (headrace_backlog_age_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A run of {{ $labels.workflow }} has been queued for {{ $value | humanizeDuration }}.

      - alert: HeadraceQueueNotServed
        expr: >-
          sum by (job, queue) (headrace_tasks_demand) > 0
          and sum by (job, queue) (headrace_tasks_running) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait on the queue {{ $labels.queue }}, and no runner takes them.

      # The second half of these two is for what a new process counts before it is first scraped.
      - alert: HeadraceDeadLetters
        expr: >-
          count by (job) (
            increase(headrace_dead_letters_total[15m]) > 0
            or (headrace_dead_letters_total > 0
                and on (job, instance) time() - process_start_time_seconds < 900)
          )
        labels: {severity: warning}
        annotations:
          summary: Records could not be acted on. Run `headrace dead-letters`.

      - alert: HeadraceRecordsLost
        expr: >-
          count by (job) (
            increase(headrace_alerts_total{state="records_lost"}[15m]) > 0
            or (headrace_alerts_total{state="records_lost"} > 0
                and on (job, instance) time() - process_start_time_seconds < 900)
          )
        labels: {severity: critical}
        annotations:
          summary: A topic lost records before a workflow had read them. The trigger's log names it.
