{{- $name := include "millrace.name" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
webhooks:
  - name: inject.millrace.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, path: /pods}
    # A pod without logs is better than no pod. The pipeline's status names those that were missed.
    failurePolicy: Ignore
    reinvocationPolicy: IfNeeded
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          values: {{ append .Values.excludedNamespaces .Release.Namespace | uniq | toJson }}
    objectSelector:
      matchExpressions:
        - {key: millrace.dev/inject, operator: NotIn, values: ["false"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "millrace.labels" . | nindent 4 }}
webhooks:
  - name: pipelines.millrace.dev
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}, path: /pipelines}
    # It checks the author's permissions, so it cannot be skipped.
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
    matchConditions:
      - name: spec-changed
        expression: oldObject == null || !has(object.spec) || object.spec != oldObject.spec
    rules:
      - apiGroups: [millrace.dev]
        apiVersions: [v1alpha1]
        resources: [logpipelines, clusterlogpipelines]
        operations: [CREATE, UPDATE]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-own-volumes
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/ephemeralcontainers], operations: [UPDATE]}
  matchConditions:
    - name: has-sidecar
      expression: has(object.spec.volumes) && object.spec.volumes.exists(volume, volume.name.startsWith('millrace-own-'))
  validations:
    - message: only the millrace container may mount the volumes named millrace-own-*
      expression: >-
        [object.spec.containers, object.spec.?initContainers.orValue([]), object.spec.?ephemeralContainers.orValue([])]
        .all(containers, containers.all(container, container.name == 'millrace'
          || container.?volumeMounts.orValue([]).all(mount, !mount.name.startsWith('millrace-own-'))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-own-volumes
  labels: {{- include "millrace.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-own-volumes
  validationActions: [Deny]
