{{- define "millrace.name" -}}
{{ ternary .Release.Name (printf "%s-millrace" .Release.Name) (contains "millrace" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "millrace.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "millrace.selector" -}}
app.kubernetes.io/name: millrace
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "millrace.labels" -}}
{{ include "millrace.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "millrace.pullSecrets" -}}
{{- $secrets := list }}
{{- range .Values.image.pullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end }}
{{- toJson $secrets }}
{{- end }}

{{/* `helm upgrade --reuse-values` from a release without `agent` does not bring this chart's defaults. */}}
{{- define "millrace.agent" -}}
{{- $agent := .Values.agent | default dict -}}
{{- $resources := dict "requests" (dict "cpu" "10m" "memory" "32Mi") "limits" (dict "memory" "256Mi") -}}
enabled: {{ dig "enabled" true $agent }}
logFolder: {{ .Values.stdout.nodeFolder | quote }}
dataFolder: {{ dig "dataFolder" "/var/lib/millrace/agent" $agent | quote }}
priorityClassName: {{ dig "priorityClassName" "" $agent | quote }}
resources: {{ dig "resources" $resources $agent | toJson }}
{{- end }}

{{/* What `millrace operator` reads. */}}
{{- define "millrace.settings" -}}
namespace: {{ .Release.Namespace | quote }}
name: {{ include "millrace.name" . | quote }}
webhookPort: 9443
image: {{ include "millrace.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
imagePullSecrets: {{ include "millrace.pullSecrets" . }}
sidecarResources: {{ toJson (.Values.sidecar.resources | default dict) }}
aggregatorResources: {{ toJson (.Values.aggregator.resources | default dict) }}
aggregatorPodSecurityContext: {{ toJson (.Values.aggregator.podSecurityContext | default dict) }}
nodeLogFolder: {{ ternary (quote .Values.stdout.nodeFolder) "null" .Values.stdout.useNodeFolder }}
agent: {{ include "millrace.agent" . | fromYaml | toJson }}
networkPolicies: {{ .Values.networkPolicies }}
certificateLifetime: {{ .Values.certificates.lifetime }}
{{- end }}
