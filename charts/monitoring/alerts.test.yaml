# For `promtool test rules`. Each alert is quiet at the first time, and fires at the second.
rule_files: [../millrace/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'millrace_source_lost_bytes_total{namespace="shop", pipeline="logs", reason="truncated"}', values: _x30 70x40}
      - {series: 'millrace_sink_lost_events_total{namespace="shop", pipeline="well"}', values: 5x70}
    alert_rule_test:
      - {alertname: MillraceEventsLost, eval_time: 20m}
      - alertname: MillraceEventsLost
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, pipeline: logs}
            exp_annotations:
              summary: shop/logs has lost logs
              runbook: docs/operations.md#millraceeventslost
  - interval: 1m
    input_series:
      - {series: 'millrace_fault{namespace="shop", pipeline="logs", part="sink search"}', values: 0x9 1x60}
      - {series: 'millrace_fault{namespace="shop", pipeline="logs", part="checkpoint"}', values: 1x70}
    alert_rule_test:
      - {alertname: MillraceSinkFailing, eval_time: 13m}
      - alertname: MillraceSinkFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs, part: sink search}
            exp_annotations:
              summary: shop/logs cannot write to its sink search
              runbook: docs/operations.md#millracesinkfailing
  - interval: 1m
    input_series:
      - {series: 'millrace_fault{namespace="shop", pipeline="logs", part="source files"}', values: 1x70}
      - {series: 'millrace_fault{namespace="shop", pipeline="logs", part="sink search"}', values: 1x70}
    alert_rule_test:
      - {alertname: MillracePartFailing, eval_time: 9m}
      - alertname: MillracePartFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs, part: source files}
            exp_annotations:
              summary: shop/logs has trouble with its source files
              runbook: docs/operations.md#millracepartfailing
  - interval: 1m
    input_series:
      - {series: 'millrace_sink_backlog_age_seconds{namespace="shop", pipeline="logs", sink="search"}', values: 0+60x70}
    alert_rule_test:
      - {alertname: MillraceBacklogOld, eval_time: 9m}
      - alertname: MillraceBacklogOld
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs, sink: search}
            exp_annotations:
              summary: shop/logs is over five minutes behind for search
              runbook: docs/operations.md#millracebacklogold
  - interval: 1m
    input_series:
      - {series: 'millrace_queue_bytes{namespace="shop", pipeline="logs"}', values: 0+2x70}
      - {series: 'millrace_queue_capacity_bytes{namespace="shop", pipeline="logs"}', values: 100x70}
    alert_rule_test:
      - {alertname: MillraceQueueFilling, eval_time: 44m}
      - alertname: MillraceQueueFilling
        eval_time: 47m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, pipeline: logs}
            exp_annotations:
              summary: A queue of shop/logs is over 80% full
              runbook: docs/operations.md#millracequeuefilling
  - interval: 1m
    input_series:
      - {series: 'millrace_sink_dead_lettered_events_total{namespace="shop", pipeline="logs", sink="search"}', values: 3x20 4x50}
    alert_rule_test:
      - {alertname: MillraceDeadLetters, eval_time: 19m}
      - alertname: MillraceDeadLetters
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs, sink: search}
            exp_annotations:
              summary: shop/logs has new dead letters for search
              runbook: docs/operations.md#millracedeadletters
  - interval: 1m
    input_series:
      - {series: 'millrace_source_unread_bytes{namespace="shop", pipeline="logs"}', values: 0+1000000x70}
    alert_rule_test:
      - {alertname: MillraceSidecarBehind, eval_time: 24m}
      - alertname: MillraceSidecarBehind
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs}
            exp_annotations:
              summary: A collector of shop/logs has over 20 MB unread
              runbook: docs/operations.md#millracesidecarbehind
  - interval: 1m
    input_series:
      - {series: 'millrace_pipeline_pods{pipeline_namespace="shop", pipeline="logs", sidecar="missing"}', values: 2x70}
      - {series: 'millrace_pipeline_pods{pipeline_namespace="shop", pipeline="well", sidecar="current"}', values: 2x70}
    alert_rule_test:
      - {alertname: MillracePodsWithoutSidecar, eval_time: 29m}
      - alertname: MillracePodsWithoutSidecar
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline_namespace: shop, pipeline: logs}
            exp_annotations:
              summary: Pods that match shop/logs lack a sidecar or an agent
              runbook: docs/operations.md#millracepodswithoutsidecar
  - interval: 1m
    input_series:
      - {series: 'millrace_pipeline_ready{pipeline_namespace="shop", pipeline="logs"}', values: 1x9 0x60}
    alert_rule_test:
      - {alertname: MillracePipelineNotReady, eval_time: 23m}
      - alertname: MillracePipelineNotReady
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, pipeline_namespace: shop, pipeline: logs}
            exp_annotations:
              summary: shop/logs is not ready
              runbook: docs/operations.md#millracepipelinenotready
  - interval: 1m
    input_series:
      - {series: 'millrace_operator_leader{pod="a"}', values: 1x9 0x60}
      - {series: 'millrace_operator_leader{pod="b"}', values: 0x70}
    alert_rule_test:
      - {alertname: MillraceOperatorAbsent, eval_time: 13m}
      - alertname: MillraceOperatorAbsent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Millrace operator is leading
              runbook: docs/operations.md#millraceoperatorabsent
  - interval: 1m
    input_series:
      - {series: 'millrace_sidecar_throttled_pods{namespace="system", pod="agent-a", pipeline="shop/logs"}', values: 0x9 1x5 0 1x50}
      - {series: 'millrace_sidecar_throttled_pods{namespace="bank", pipeline="burst"}', values: 0x19 1x5 0x40}
    alert_rule_test:
      - {alertname: MillracePodThrottled, eval_time: 24m}
      - alertname: MillracePodThrottled
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs}
            exp_annotations:
              summary: A pod of shop/logs writes faster than a sink takes events
              runbook: docs/operations.md#millracepodthrottled
  - interval: 1m
    input_series:
      - {series: 'up{namespace="system", pod="agent-a", container="agent", endpoint="millrace-admin"}', values: 1x9 0x60}
      - {series: 'up{namespace="other", pod="agent-b", container="agent", endpoint="metrics"}', values: 0x70}
    alert_rule_test:
      - {alertname: MillraceAgentDown, eval_time: 13m}
      - alertname: MillraceAgentDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: system, pod: agent-a}
            exp_annotations:
              summary: The node agent agent-a does not answer
              runbook: docs/operations.md#millraceagentdown
  # What is wrong with the node is the agent's alert, and what is wrong with a pod is its pipeline's.
  - interval: 1m
    input_series:
      - {series: 'millrace_fault{namespace="system", pod="agent-a", pipeline="shop/logs", part="checkpoint"}', values: 1x70}
      - {series: 'millrace_fault{namespace="system", pod="agent-a", pipeline="bank/logs", part="checkpoint"}', values: 1x70}
      - {series: 'millrace_fault{namespace="system", pod="agent-a", pipeline="shop/logs", part="source output"}', values: 1x70}
      - {series: 'millrace_source_lost_bytes_total{namespace="system", pod="agent-a", pipeline="shop/logs"}', values: _x30 70x40}
      - {series: 'millrace_source_unread_bytes{namespace="system", pod="agent-a", pipeline="shop/logs"}', values: 30000000x70}
      - {series: 'millrace_source_unread_bytes{namespace="system", pod="agent-a", pipeline="bank/logs"}', values: 0x70}
    alert_rule_test:
      - {alertname: MillraceAgentFailing, eval_time: 4m}
      - alertname: MillraceAgentFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: system, pod: agent-a, part: checkpoint}
            exp_annotations:
              summary: The node agent agent-a is failing, in the part checkpoint
              runbook: docs/operations.md#millraceagentfailing
      - alertname: MillracePartFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs, part: source output}
            exp_annotations:
              summary: shop/logs has trouble with its source output
              runbook: docs/operations.md#millracepartfailing
      - alertname: MillraceSidecarBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, pipeline: logs}
            exp_annotations:
              summary: A collector of shop/logs has over 20 MB unread
              runbook: docs/operations.md#millracesidecarbehind
      - alertname: MillraceEventsLost
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, pipeline: logs}
            exp_annotations:
              summary: shop/logs has lost logs
              runbook: docs/operations.md#millraceeventslost
