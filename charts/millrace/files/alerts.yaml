# Each alert has a paragraph of its name in docs/operations.md.
# An agent's series are from the operator's namespace, and have pipeline="NAMESPACE/NAME". label_replace gives them the
# pipeline's own namespace and name, so that an alert goes to the pipeline's owners whichever collector it is about.
groups:
  - name: millrace
    rules:
      - alert: MillraceEventsLost
        expr: |-
          sum by (namespace, pipeline) (label_replace(label_replace(
            increase(millrace_sink_lost_events_total[10m]) > 0
            or increase(millrace_sidecar_lost_events_total[10m]) > 0
            or increase(millrace_source_gaps_total[10m]) > 0
            or increase(millrace_source_lost_bytes_total[10m]) > 0
            or (millrace_source_lost_bytes_total unless millrace_source_lost_bytes_total offset 10m),
            "namespace", "$1", "pipeline", "(.+)/.+"), "pipeline", "$1", "pipeline", ".+/(.+)"))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has lost logs"
          runbook: docs/operations.md#millraceeventslost
      - alert: MillraceSinkFailing
        expr: max by (namespace, pipeline, part) (millrace_fault{part=~"sink .*"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} cannot write to its {{ $labels.part }}"
          runbook: docs/operations.md#millracesinkfailing
      - alert: MillracePartFailing
        expr: |-
          max by (namespace, pipeline, part) (label_replace(label_replace(
            millrace_fault{pipeline!~".+/.+", part!~"sink .*|agent"}
            or millrace_fault{pipeline=~".+/.+", part=~"source .*|sending"},
            "namespace", "$1", "pipeline", "(.+)/.+"), "pipeline", "$1", "pipeline", ".+/(.+)")) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has trouble with its {{ $labels.part }}"
          runbook: docs/operations.md#millracepartfailing
      - alert: MillraceBacklogOld
        expr: max by (namespace, pipeline, sink) (millrace_sink_backlog_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} is over five minutes behind for {{ $labels.sink }}"
          runbook: docs/operations.md#millracebacklogold
      - alert: MillraceQueueFilling
        expr: max by (namespace, pipeline) (millrace_queue_bytes / millrace_queue_capacity_bytes) > 0.8
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A queue of {{ $labels.namespace }}/{{ $labels.pipeline }} is over 80% full"
          runbook: docs/operations.md#millracequeuefilling
      - alert: MillraceDeadLetters
        expr: sum by (namespace, pipeline, sink) (increase(millrace_sink_dead_lettered_events_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has new dead letters for {{ $labels.sink }}"
          runbook: docs/operations.md#millracedeadletters
      - alert: MillraceSidecarBehind
        expr: |-
          max by (namespace, pipeline) (label_replace(label_replace(
            millrace_source_unread_bytes,
            "namespace", "$1", "pipeline", "(.+)/.+"), "pipeline", "$1", "pipeline", ".+/(.+)")) > 20e6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A collector of {{ $labels.namespace }}/{{ $labels.pipeline }} has over 20 MB unread"
          runbook: docs/operations.md#millracesidecarbehind
      - alert: MillracePodThrottled
        expr: |-
          sum by (namespace, pipeline) (label_replace(label_replace(
            max_over_time(millrace_sidecar_throttled_pods[2m]),
            "namespace", "$1", "pipeline", "(.+)/.+"), "pipeline", "$1", "pipeline", ".+/(.+)")) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A pod of {{ $labels.namespace }}/{{ $labels.pipeline }} writes faster than a sink takes events"
          runbook: docs/operations.md#millracepodthrottled
      - alert: MillraceAgentDown
        expr: max by (namespace, pod) (up{container="agent", endpoint="millrace-admin"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The node agent {{ $labels.pod }} does not answer"
          runbook: docs/operations.md#millraceagentdown
      - alert: MillraceAgentFailing
        expr: |-
          max by (namespace, pod, part) (
            millrace_fault{part="agent"} or millrace_fault{pipeline=~".+/.+", part!~"source .*|sending"}
          ) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The node agent {{ $labels.pod }} is failing, in the part {{ $labels.part }}"
          runbook: docs/operations.md#millraceagentfailing
      - alert: MillracePodsWithoutSidecar
        expr: max by (pipeline_namespace, pipeline) (millrace_pipeline_pods{sidecar="missing"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Pods that match {{ $labels.pipeline_namespace }}/{{ $labels.pipeline }} lack a sidecar or an agent"
          runbook: docs/operations.md#millracepodswithoutsidecar
      - alert: MillracePipelineNotReady
        expr: max by (pipeline_namespace, pipeline) (millrace_pipeline_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline_namespace }}/{{ $labels.pipeline }} is not ready"
          runbook: docs/operations.md#millracepipelinenotready
      - alert: MillraceOperatorAbsent
        expr: absent(millrace_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No Millrace operator is leading"
          runbook: docs/operations.md#millraceoperatorabsent
