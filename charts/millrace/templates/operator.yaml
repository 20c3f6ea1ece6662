{{- $name := include "millrace.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "millrace.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "millrace.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ include "millrace.pullSecrets" . }}
      securityContext: {{ toJson .Values.operator.podSecurityContext }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      priorityClassName: {{ .Values.operator.priorityClassName | quote }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "millrace.selector" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "millrace.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [operator, "--admin=:24680", --log-level={{ .Values.operator.logLevel }}]
          env:
            - name: MILLRACE_OPERATOR_SETTINGS
              value: {{ include "millrace.settings" . | fromYaml | toJson | quote }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: millrace-admin, containerPort: 24680}
          readinessProbe:
            httpGet: {path: /readyz, port: millrace-admin}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: millrace-admin}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  selector: {{- include "millrace.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
# The operator fills this in, so that the chart renders the same every time.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-webhook
  namespace: {{ .Release.Namespace }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "millrace.selector" . | nindent 6 }}
