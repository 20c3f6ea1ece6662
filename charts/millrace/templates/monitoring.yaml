{{- $name := include "millrace.name" . }}
{{- $labels := merge (include "millrace.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitors }}
{{- $own := dict "matchLabels" (dict "app.kubernetes.io/name" "millrace") }}
{{- $sidecars := dict "matchLabels" (dict "millrace.dev/sidecar" "true") }}
{{- range $suffix, $selector := dict "" $own "-sidecars" $sidecars }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}{{ $suffix }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  namespaceSelector: {any: true}
  selector: {{ toJson $selector }}
  podMetricsEndpoints:
    - port: millrace-admin
{{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboards }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  millrace-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
