# For `promtool test rules`. Each series has a value a minute.
rule_files: [../../../deploy/prometheus/alerts.yaml]
tests:
  - name: a stopped partition fires at once, and until it is repaired
    interval: 1m
    input_series:
      - {series: 'headrace_partition_stopped{job="h",service="trigger",partition="0"}', values: 1x60 0}
      - {series: 'headrace_partition_stopped{job="h",service="trigger",partition="1"}', values: 0x61}
    alert_rule_test:
      - {alertname: HeadracePartitionStopped, eval_time: 61m}
      - alertname: HeadracePartitionStopped
        eval_time: 0m
        exp_alerts: &stopped
          - exp_labels: {job: h, service: trigger, partition: "0", severity: critical}
            exp_annotations:
              summary: >-
                The trigger service has stopped partition 0, as the bus has lost or regained
                records. Run `headrace doctor`.
      - {alertname: HeadracePartitionStopped, eval_time: 60m, exp_alerts: *stopped}

  - name: a start is not ill health
    interval: 1m
    input_series:
      - {series: 'headrace_healthy{job="h",instance="a"}', values: 0x3 1 0x10}
    alert_rule_test:
      - {alertname: HeadraceUnhealthy, eval_time: 3m}
      - alertname: HeadraceUnhealthy
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: h, instance: a, severity: critical}
            exp_annotations: {summary: a is not healthy. Its /healthz says why.}

  - name: lag adds up over copies, and must last
    interval: 1m
    input_series:
      - {series: 'headrace_lag_records{job="h",instance="a",service="planner",topic="task-events",partition="0"}', values: 600x20}
      - {series: 'headrace_lag_records{job="h",instance="b",service="planner",topic="task-events",partition="1"}', values: 600x20}
      - {series: 'headrace_lag_records{job="h",instance="a",service="planner",topic="run-requests",partition="0"}', values: 9000x5 10x15}
      - {series: 'headrace_topic_lag_records{job="h",workflow="ship",topic="orders",source="a"}', values: 20000x20}
      - {series: 'headrace_topic_lag_records{job="h",workflow="bill",topic="orders",source="a"}', values: 9000x20}
    alert_rule_test:
      - {alertname: HeadraceServiceLag, eval_time: 5m}
      - alertname: HeadraceServiceLag
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: h, service: planner, topic: task-events, severity: warning}
            exp_annotations: {summary: The planner service is 1200 records behind on task-events.}
      - {alertname: HeadraceTopicLag, eval_time: 14m}
      - alertname: HeadraceTopicLag
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: h, workflow: ship, topic: orders, severity: warning}
            exp_annotations: {summary: ship has yet to read 20000 records of orders.}

  - name: two consoles do not double a backlog
    interval: 1m
    input_series:
      - {series: 'headrace_backlog_age_seconds{job="h",instance="a",workflow="ship"}', values: 0+60x70}
      - {series: 'headrace_backlog_age_seconds{job="h",instance="b",workflow="ship"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: HeadraceBacklog, eval_time: 60m}
      - alertname: HeadraceBacklog
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: h, workflow: ship, severity: warning}
            exp_annotations: {summary: A run of ship has been queued for 1h 10m 0s.}

  - name: a queue that is busy or empty is served
    interval: 1m
    input_series:
      - {series: 'headrace_tasks_demand{job="h",queue="gpu"}', values: 3x10}
      - {series: 'headrace_tasks_running{job="h",queue="gpu"}', values: 0x10}
      - {series: 'headrace_tasks_demand{job="h",queue="busy"}', values: 30x10}
      - {series: 'headrace_tasks_running{job="h",queue="busy"}', values: 4x10}
      - {series: 'headrace_tasks_demand{job="h",queue="default"}', values: 0x10}
      - {series: 'headrace_tasks_running{job="h",queue="default"}', values: 0x10}
    alert_rule_test:
      - {alertname: HeadraceQueueNotServed, eval_time: 9m}
      - alertname: HeadraceQueueNotServed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: h, queue: gpu, severity: warning}
            exp_annotations: {summary: "Tasks wait on the queue gpu, and no runner takes them."}

  - name: one record is enough, even before the first scrape
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="h",instance="a"}', values: 0x60}
      - {series: 'headrace_dead_letters_total{job="h",instance="a"}', values: 1x29 2x30}
      - {series: 'headrace_alerts_total{job="h",instance="a",state="records_lost"}', values: 1x29 2x30}
      - {series: 'headrace_alerts_total{job="h",instance="a",state="late"}', values: 0+1x60}
    alert_rule_test:
      - alertname: HeadraceDeadLetters
        eval_time: 1m
        exp_alerts: &dead
          - exp_labels: {job: h, severity: warning}
            exp_annotations: {summary: Records could not be acted on. Run `headrace dead-letters`.}
      - {alertname: HeadraceDeadLetters, eval_time: 20m}
      - {alertname: HeadraceDeadLetters, eval_time: 31m, exp_alerts: *dead}
      - {alertname: HeadraceDeadLetters, eval_time: 50m}
      - alertname: HeadraceRecordsLost
        eval_time: 1m
        exp_alerts: &lost
          - exp_labels: {job: h, severity: critical}
            exp_annotations:
              summary: A topic lost records before a workflow had read them. The trigger's log names it.
      - {alertname: HeadraceRecordsLost, eval_time: 20m}
      - {alertname: HeadraceRecordsLost, eval_time: 31m, exp_alerts: *lost}
      - {alertname: HeadraceRecordsLost, eval_time: 50m}
