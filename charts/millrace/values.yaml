# One image serves as operator, aggregator, agent and sidecar.
image:
  repository: millrace
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. They must exist in every namespace that has a pipeline.
  pullSecrets: []

crd:
  # Helm upgrades the CRDs, and leaves them and all pipelines in place on uninstall.
  install: true

operator:
  replicas: 2
  logLevel: info
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 512Mi}
  podSecurityContext: {runAsUser: 65532, runAsGroup: 65532}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# Pods in these namespaces, and in the operator's own, never get a sidecar. The agent can still read their output.
excludedNamespaces: [kube-system, kube-node-lease]

# A pipeline's own `resources` replace these.
sidecar:
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 128Mi}

aggregator:
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  podSecurityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}

stdout:
  # Lets a sidecar mount its own pod's log folder, where a dry run shows that the pod would be admitted.
  # Elsewhere, and everywhere if this is false, the agent reads the output, or else sidecars use the pod log API.
  useNodeFolder: true
  # The kubelet's podLogsDir.
  nodeFolder: /var/log/pods

# The node agent reads the output that no sidecar does. It runs on every Linux node while some pipeline needs it, as
# root and with hostPath volumes, so Pod Security must allow `privileged` in the operator's namespace.
agent:
  enabled: true
  # On each node, for its checkpoints.
  dataFolder: /var/lib/millrace/agent
  # With one such as system-node-critical, it also finds room on a full node.
  priorityClassName: ""
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

# Keeps each pipeline's listeners to its own namespaces, and its hop to its own namespace and the agent.
networkPolicies: true

certificates:
  # They are renewed at two thirds of this.
  lifetime: 90d

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitors: false
  rules: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboards: false
  # Added to all three, such as `release: prometheus`.
  labels: {}
