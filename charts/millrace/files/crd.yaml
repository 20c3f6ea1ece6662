apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: logpipelines.millrace.dev
spec:
  group: millrace.dev
  names:
    kind: LogPipeline
    plural: logpipelines
    shortNames:
    - lp
    singular: logpipeline
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Delivering")].status
      name: Delivering
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: string
    - jsonPath: .status.eventsPerSecond
      name: Events/s
      type: integer
    - jsonPath: .status.lagSeconds
      name: Lag(s)
      type: integer
    - jsonPath: .status.lostEvents
      name: Lost
      type: integer
    - jsonPath: .status.lostBytes
      name: Lost(B)
      type: integer
    - jsonPath: .status.readyAggregators
      name: Aggregators
      priority: 1
      type: integer
    - jsonPath: .status.stdout
      name: Stdout
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Collects the logs of the matching pods and delivers them to its sinks.
        properties:
          spec:
            description: Where logs come from, what happens to them, and where they go.
            properties:
              aggregator:
                default:
                  replicas: 2
                  queueSize: 1Gi
                description: The aggregators, which queue, transform and deliver.
                properties:
                  autoscaling:
                    description: Lets a HorizontalPodAutoscaler set `replicas`, by the aggregators' CPU.
                    nullable: true
                    properties:
                      maxReplicas:
                        description: The most aggregators.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                      minReplicas:
                        default: 2
                        description: The fewest aggregators.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                      targetCpu:
                        default: 500m
                        description: The CPU that each aggregator should use on average.
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                    required:
                    - maxReplicas
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the aggregators' nodes must have.
                    type: object
                  podAnnotations:
                    additionalProperties:
                      type: string
                    description: Further annotations for the aggregator pods.
                    type: object
                  podLabels:
                    additionalProperties:
                      type: string
                    description: Further labels for the aggregator pods.
                    type: object
                  priorityClassName:
                    description: The aggregator pods' priority class.
                    nullable: true
                    type: string
                  queueSize:
                    default: 1Gi
                    description: The disk that each aggregator's queue may take. At least 1Mi.
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  replicas:
                    default: 2
                    description: The number of aggregator pods.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  resources:
                    description: Replaces the chart's requests and limits. Without `storage`, `ephemeral-storage` defaults to room for the queue.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: What the container may not exceed.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: 'What the container is guaranteed, such as `cpu: 10m` or `memory: 16Mi`.'
                        type: object
                    type: object
                  serviceAccountName:
                    description: The aggregator pods' ServiceAccount, for its identity in a cloud. They get no token for Kubernetes' API.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  storage:
                    description: Gives each aggregator a PersistentVolume, so that sidecars need not keep their files until delivery.
                    nullable: true
                    properties:
                      size:
                        description: The size of each volume. It must be at least `queueSize`.
                        pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                      storageClassName:
                        description: 'Default: the cluster''s default class.'
                        nullable: true
                        type: string
                    required:
                    - size
                    type: object
                    x-kubernetes-validations:
                    - message: cannot be changed in place; remove storage, wait until the pipeline is Ready, and add it again
                      rule: self == oldSelf
                  tolerations:
                    description: The aggregator pods' tolerations.
                    items:
                      description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              maxDelay:
                description: 'The longest that a collector holds a line to fill a batch, up to `1m`. `0s` sends at once. Default: `1s`.'
                pattern: ^([0-9]+(ms|s|m|h|d))+$
                type: string
              selector:
                description: The pods of this namespace that are collected. `{}` selects all of them. Ignored on plain hosts.
                nullable: true
                properties:
                  matchExpressions:
                    description: Further conditions on a pod's labels.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: '`In` and `NotIn` need `values`; `Exists` and `DoesNotExist` take none.'
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values that the label is compared with.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a pod must have, with these values.
                    type: object
                type: object
              sidecar:
                default: {}
                description: The container that is added to each selected pod.
                properties:
                  resources:
                    description: Merged over the chart's requests and limits, with up to 2 cores and 1Gi. A shared sidecar gets the largest.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: What the container may not exceed.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: 'What the container is guaranteed, such as `cpu: 10m` or `memory: 16Mi`.'
                        type: object
                    type: object
                type: object
              sinks:
                description: Where events go. Each sink moves at its own pace.
                items:
                  description: 'One destination: a name and exactly one kind.'
                  properties:
                    avro:
                      description: Sends to Flume agents, or to other pipelines' `avro` sources.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: Must be the same as the receivers' `compression-type`.
                          enum:
                          - none
                          - deflate
                          type: string
                        hosts:
                          description: Events are balanced over the live hosts of the highest priority.
                          items:
                            properties:
                              address:
                                description: '`host:port`'
                                type: string
                              priority:
                                default: 0
                                description: A host gets events only while all hosts of a higher priority are down.
                                format: int32
                                type: integer
                              weight:
                                default: 1
                                description: This host's share, against the others of its priority.
                                format: uint32
                                minimum: 1.0
                                type: integer
                            required:
                            - address
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        maxBackoff:
                          default: 5s
                          description: The longest that a failed host is left alone.
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        select:
                          default: roundRobin
                          description: How the next host is chosen.
                          enum:
                          - roundRobin
                          - random
                          type: string
                        tls:
                          description: Uses TLS, and trusts only these certificate authorities.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                      required:
                      - hosts
                      type: object
                    console:
                      description: Prints to the aggregator's standard output.
                      nullable: true
                      properties:
                        format:
                          default: json
                          description: |-
                            `json` prints each event as one document a line; `text` prints only its message; `flume` prints
                            what Flume's logger sink does.
                          enum:
                          - json
                          - text
                          - flume
                          type: string
                      type: object
                    elasticsearch:
                      description: Writes to Elasticsearch or OpenSearch, each event exactly once.
                      nullable: true
                      properties:
                        apiKey:
                          description: An API key, in the `encoded` form or as `id:key`.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        aws:
                          description: Signs requests, for Amazon OpenSearch Service.
                          nullable: true
                          properties:
                            credentials:
                              description: 'Default: the identity of the aggregator''s pod or process.'
                              nullable: true
                              properties:
                                accessKeyId:
                                  description: The key's id.
                                  properties:
                                    env:
                                      description: An environment variable. Plain hosts only.
                                      nullable: true
                                      type: string
                                    file:
                                      description: A file, which is read again when it changes. Plain hosts only.
                                      nullable: true
                                      type: string
                                    secretKeyRef:
                                      description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                      nullable: true
                                      properties:
                                        key:
                                          description: The key within the Secret.
                                          maxLength: 253
                                          pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                          type: string
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: 'needs exactly one of: secretKeyRef, file, env'
                                    rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                                secretAccessKey:
                                  description: The key's secret.
                                  properties:
                                    env:
                                      description: An environment variable. Plain hosts only.
                                      nullable: true
                                      type: string
                                    file:
                                      description: A file, which is read again when it changes. Plain hosts only.
                                      nullable: true
                                      type: string
                                    secretKeyRef:
                                      description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                      nullable: true
                                      properties:
                                        key:
                                          description: The key within the Secret.
                                          maxLength: 253
                                          pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                          type: string
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: 'needs exactly one of: secretKeyRef, file, env'
                                    rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                              required:
                              - accessKeyId
                              - secretAccessKey
                              type: object
                            region:
                              description: 'Such as `eu-west-1`. Default: the variable `AWS_REGION`, or else `us-east-1`.'
                              nullable: true
                              type: string
                          type: object
                        backfill:
                          description: |-
                            How old an event may be on arrival and still choose its index by its own time. An older one, or one from the
                            future, keeps its time and goes to the index of its arrival. Default: `7d`, or `1d` for hourly indices.
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        compression:
                          default: none
                          description: How requests are compressed.
                          enum:
                          - none
                          - gzip
                          type: string
                        dataStream:
                          default: false
                          description: Makes `index` a data stream.
                          type: boolean
                        hosts:
                          description: URLs of nodes of one cluster, such as `https://elasticsearch:9200`. Requests go to each live one in turn.
                          items:
                            maxLength: 2048
                            pattern: ^https?://
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        index:
                          description: |-
                            The index or data stream. A template: `${field}`, `${field:-fallback}` and strftime of the event's time in UTC.
                            Default: `millrace-%Y.%m.%d`, or `logs-millrace-default` for a data stream.
                          nullable: true
                          type: string
                        password:
                          description: The user's password.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        retention:
                          description: 'Deletes each index that this sink has made, this long after the time in its name has passed. Default: never.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        tls:
                          description: Settings for `https` hosts.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                        username:
                          description: The user, for basic authentication.
                          nullable: true
                          type: string
                      required:
                      - hosts
                      type: object
                      x-kubernetes-validations:
                      - message: username and password go together
                        rule: has(self.username) == has(self.password)
                      - message: takes password or apiKey, not both
                        rule: '!(has(self.password) && has(self.apiKey))'
                    file:
                      description: Writes rolling files to a local folder.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: How files are compressed. Parquet always has zstd.
                          enum:
                          - none
                          - gzip
                          - zstd
                          type: string
                        filePrefix:
                          default: events
                          description: How each file's name begins. A template.
                          type: string
                        fileSuffix:
                          description: 'How each file''s name ends, such as `.txt.gz`. Default: what suits its format and compression.'
                          nullable: true
                          type: string
                        format:
                          default: json
                          description: |-
                            `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
                            files, and `parquet` writes columns.
                          enum:
                          - json
                          - text
                          - avro
                          - parquet
                          type: string
                        path:
                          description: 'The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event''s time.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        roll:
                          default:
                            size: 128Mi
                            count: 0
                            interval: 10m
                          description: When a file is finished and gets its visible name.
                          properties:
                            count:
                              default: 0
                              description: The number of events in a file. 0 sets no limit.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            idle:
                              description: 'The time since a file''s last event. Default: an hour, or `interval` if that is longer.'
                              nullable: true
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            interval:
                              default: 10m
                              description: The age of a file. `0s` sets no limit.
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            size:
                              default: 128Mi
                              description: The size of a file, before compression. 0 sets no limit.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                              x-kubernetes-int-or-string: true
                          type: object
                        round:
                          description: 'Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        zone:
                          description: 'The zone of that time, such as `Europe/Berlin`. Default: UTC.'
                          nullable: true
                          type: string
                      required:
                      - path
                      type: object
                    hbase:
                      description: Writes a row to HBase for each event, exactly once.
                      nullable: true
                      properties:
                        columnFamily:
                          description: The family of every column.
                          type: string
                        columns:
                          additionalProperties:
                            type: string
                          description: 'Each column''s qualifier, and the field that goes in it. Default: each field, under its own name, and the host and pod.'
                          type: object
                        counter:
                          description: A cell that is increased by one for each event. It can count too high after an aggregator was killed.
                          nullable: true
                          properties:
                            column:
                              description: The counter's qualifier.
                              type: string
                            row:
                              description: The counter's row.
                              type: string
                          required:
                          - column
                          - row
                          type: object
                        createTable:
                          default: false
                          description: Creates the table if it is missing, with a region for each salt.
                          type: boolean
                        kerberos:
                          description: Logs in with Kerberos.
                          nullable: true
                          properties:
                            kdcs:
                              description: 'The realm''s KDCs, each `host` or `host:port`. Default: those in the host''s `krb5.conf`, or else in DNS.'
                              items:
                                type: string
                              maxItems: 16
                              type: array
                            keytab:
                              description: A keytab with that principal's keys.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            principal:
                              description: Whom to log in as, with the realm, such as `logs@EXAMPLE.COM`.
                              type: string
                            servicePrincipal:
                              description: |-
                                The servers' principal, where `_HOST` stands for each one's name. Default: `hbase/_HOST` or `HTTP/_HOST` in the same
                                realm, and for `hdfs://` the one that the namenode gives.
                              nullable: true
                              type: string
                          required:
                          - keytab
                          - principal
                          type: object
                        rowKey:
                          default: ${millrace.salt}:${millrace.id}
                          description: A template. `${millrace.salt}` is a hex digit that spreads rows evenly, and `${millrace.id}` keeps them apart.
                          type: string
                        table:
                          description: '`name` or `namespace:name`.'
                          type: string
                        user:
                          default: millrace
                          description: The user to write as, with simple authentication.
                          type: string
                        znode:
                          default: /hbase
                          description: The cluster's `zookeeper.znode.parent`.
                          type: string
                        zookeeper:
                          description: The cluster's ZooKeeper servers, each `host` or `host:port`.
                          items:
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                      required:
                      - columnFamily
                      - table
                      - zookeeper
                      type: object
                    hdfs:
                      description: Writes rolling files to HDFS, by its own protocol or through WebHDFS.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: How files are compressed. Parquet always has zstd.
                          enum:
                          - none
                          - gzip
                          - zstd
                          type: string
                        filePrefix:
                          default: events
                          description: How each file's name begins. A template.
                          type: string
                        fileSuffix:
                          description: 'How each file''s name ends, such as `.txt.gz`. Default: what suits its format and compression.'
                          nullable: true
                          type: string
                        format:
                          default: json
                          description: |-
                            `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
                            files, and `parquet` writes columns.
                          enum:
                          - json
                          - text
                          - avro
                          - parquet
                          type: string
                        kerberos:
                          description: Logs in with Kerberos.
                          nullable: true
                          properties:
                            kdcs:
                              description: 'The realm''s KDCs, each `host` or `host:port`. Default: those in the host''s `krb5.conf`, or else in DNS.'
                              items:
                                type: string
                              maxItems: 16
                              type: array
                            keytab:
                              description: A keytab with that principal's keys.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            principal:
                              description: Whom to log in as, with the realm, such as `logs@EXAMPLE.COM`.
                              type: string
                            servicePrincipal:
                              description: |-
                                The servers' principal, where `_HOST` stands for each one's name. Default: `hbase/_HOST` or `HTTP/_HOST` in the same
                                realm, and for `hdfs://` the one that the namenode gives.
                              nullable: true
                              type: string
                          required:
                          - keytab
                          - principal
                          type: object
                        password:
                          description: The user's password, for a gateway with basic authentication.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        path:
                          description: 'The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event''s time.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        roll:
                          default:
                            size: 128Mi
                            count: 0
                            interval: 10m
                          description: When a file is finished and gets its visible name.
                          properties:
                            count:
                              default: 0
                              description: The number of events in a file. 0 sets no limit.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            idle:
                              description: 'The time since a file''s last event. Default: an hour, or `interval` if that is longer.'
                              nullable: true
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            interval:
                              default: 10m
                              description: The age of a file. `0s` sets no limit.
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            size:
                              default: 128Mi
                              description: The size of a file, before compression. 0 sets no limit.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                              x-kubernetes-int-or-string: true
                          type: object
                        round:
                          description: 'Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        tls:
                          description: Settings for `https` URLs.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                        urls:
                          description: The active and standby namenodes, such as `hdfs://namenode:8020`, or for WebHDFS and HttpFS `http://namenode:9870`.
                          items:
                            maxLength: 2048
                            pattern: ^(https?|hdfs)://
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        user:
                          description: The user to write as. With `kerberos`, one whom the principal may act for.
                          nullable: true
                          type: string
                        zone:
                          description: 'The zone of that time, such as `Europe/Berlin`. Default: UTC.'
                          nullable: true
                          type: string
                      required:
                      - path
                      - urls
                      type: object
                    kafka:
                      description: Writes a record to Kafka for each event.
                      nullable: true
                      properties:
                        brokers:
                          description: '`host:port` of some brokers of one cluster, from which the others are found.'
                          items:
                            maxLength: 300
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        compression:
                          default: none
                          description: How batches of records are compressed.
                          enum:
                          - none
                          - gzip
                          - snappy
                          - lz4
                          - zstd
                          type: string
                        format:
                          default: json
                          description: '`json` writes the whole event, `text` only its message, and `flume` what Flume''s Kafka source and channel read.'
                          enum:
                          - json
                          - text
                          - flume
                          type: string
                        key:
                          description: 'A template for each record''s key, which chooses its partition. Default: none, so that all partitions are used.'
                          nullable: true
                          type: string
                        sasl:
                          description: Logs in with a user and a password.
                          nullable: true
                          properties:
                            mechanism:
                              description: One that the brokers have enabled.
                              enum:
                              - PLAIN
                              - SCRAM-SHA-256
                              - SCRAM-SHA-512
                              type: string
                            password:
                              description: The user's password.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            username:
                              description: The user's name.
                              type: string
                          required:
                          - mechanism
                          - password
                          - username
                          type: object
                        tls:
                          description: Uses TLS. `{}` trusts the public certificate authorities.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the certificate authorities to trust, in place of the public ones.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            cert:
                              description: A client certificate and its chain, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The client certificate's private key, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          type: object
                        topic:
                          description: 'A template: `${field}`, `${field:-fallback}` and strftime of the event''s time in UTC.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                      required:
                      - brokers
                      - topic
                      type: object
                    metrics:
                      description: Makes counters and histograms of events, which each aggregator serves with its own metrics.
                      nullable: true
                      properties:
                        counters:
                          description: Each counts events, or adds up a field.
                          items:
                            properties:
                              buckets:
                                description: 'For a histogram, the upper bounds in rising order. Default: Prometheus''s, from 0.005 to 10.'
                                items:
                                  format: double
                                  type: number
                                maxItems: 64
                                type: array
                              field:
                                description: The field that has the number. A counter without it counts events.
                                nullable: true
                                type: string
                              help:
                                description: What it tells.
                                nullable: true
                                type: string
                              labels:
                                additionalProperties:
                                  type: string
                                description: For each label, the field that gives its value.
                                type: object
                              name:
                                description: Its name in Prometheus, such as `shop_errors_total`.
                                maxLength: 200
                                minLength: 1
                                type: string
                              when:
                                description: Limits the metric to the events that pass this test.
                                nullable: true
                                properties:
                                  all:
                                    description: Holds if all of these tests do.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  any:
                                    description: Holds if any of these tests does.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  equals:
                                    description: Holds if the field's text is this.
                                    x-kubernetes-preserve-unknown-fields: true
                                  exists:
                                    description: Holds if the field is there and not null; with `false`, if it is not.
                                    nullable: true
                                    type: boolean
                                  field:
                                    description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                                    nullable: true
                                    type: string
                                  glob:
                                    description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                                    nullable: true
                                    type: string
                                  in:
                                    description: Holds if the field's text is one of these.
                                    items:
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  matches:
                                    description: Holds if this regular expression is found in the field.
                                    nullable: true
                                    type: string
                                  not:
                                    description: Holds if this test does not.
                                    nullable: true
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                            required:
                            - name
                            type: object
                          maxItems: 64
                          type: array
                        histograms:
                          description: Each shows how the values of a field are spread.
                          items:
                            properties:
                              buckets:
                                description: 'For a histogram, the upper bounds in rising order. Default: Prometheus''s, from 0.005 to 10.'
                                items:
                                  format: double
                                  type: number
                                maxItems: 64
                                type: array
                              field:
                                description: The field that has the number. A counter without it counts events.
                                nullable: true
                                type: string
                              help:
                                description: What it tells.
                                nullable: true
                                type: string
                              labels:
                                additionalProperties:
                                  type: string
                                description: For each label, the field that gives its value.
                                type: object
                              name:
                                description: Its name in Prometheus, such as `shop_errors_total`.
                                maxLength: 200
                                minLength: 1
                                type: string
                              when:
                                description: Limits the metric to the events that pass this test.
                                nullable: true
                                properties:
                                  all:
                                    description: Holds if all of these tests do.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  any:
                                    description: Holds if any of these tests does.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  equals:
                                    description: Holds if the field's text is this.
                                    x-kubernetes-preserve-unknown-fields: true
                                  exists:
                                    description: Holds if the field is there and not null; with `false`, if it is not.
                                    nullable: true
                                    type: boolean
                                  field:
                                    description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                                    nullable: true
                                    type: string
                                  glob:
                                    description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                                    nullable: true
                                    type: string
                                  in:
                                    description: Holds if the field's text is one of these.
                                    items:
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  matches:
                                    description: Holds if this regular expression is found in the field.
                                    nullable: true
                                    type: string
                                  not:
                                    description: Holds if this test does not.
                                    nullable: true
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                            required:
                            - name
                            type: object
                          maxItems: 64
                          type: array
                        maxSeries:
                          default: 1000
                          description: The sets of label values that each metric may have on an aggregator. Further ones are folded into one.
                          format: uint32
                          maximum: 100000.0
                          minimum: 1.0
                          type: integer
                      type: object
                    name:
                      description: Unique among the sinks. The sink's place in the queue is kept under this name.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    otlp:
                      description: Sends OpenTelemetry's logs, as to a Collector, Loki, VictoriaLogs or a vendor.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: How requests are compressed.
                          enum:
                          - none
                          - gzip
                          type: string
                        endpoint:
                          description: Such as `http://collector:4318`. Over HTTP, `/v1/logs` is added unless it ends with that.
                          maxLength: 2048
                          pattern: ^https?://
                          type: string
                        headers:
                          additionalProperties:
                            title: text or credential
                            x-kubernetes-preserve-unknown-fields: true
                          description: Sent with each request. Each value is text, or a credential.
                          type: object
                        protocol:
                          default: http
                          description: Both send protobuf.
                          enum:
                          - http
                          - grpc
                          type: string
                        tls:
                          description: Settings for an `https` endpoint.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                      required:
                      - endpoint
                      type: object
                    s3:
                      description: Writes rolling objects to Amazon S3, or to a store with its API.
                      nullable: true
                      properties:
                        bucket:
                          description: It must exist.
                          maxLength: 63
                          minLength: 3
                          type: string
                        compression:
                          default: none
                          description: How files are compressed. Parquet always has zstd.
                          enum:
                          - none
                          - gzip
                          - zstd
                          type: string
                        credentials:
                          description: 'Default: the identity of the aggregator''s pod or process.'
                          nullable: true
                          properties:
                            accessKeyId:
                              description: The key's id.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            secretAccessKey:
                              description: The key's secret.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - accessKeyId
                          - secretAccessKey
                          type: object
                        endpoint:
                          description: For a store other than Amazon's, such as `http://minio:9000`.
                          maxLength: 2048
                          nullable: true
                          pattern: ^https?://
                          type: string
                        filePrefix:
                          default: events
                          description: How each file's name begins. A template.
                          type: string
                        fileSuffix:
                          description: 'How each file''s name ends, such as `.txt.gz`. Default: what suits its format and compression.'
                          nullable: true
                          type: string
                        format:
                          default: json
                          description: |-
                            `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
                            files, and `parquet` writes columns.
                          enum:
                          - json
                          - text
                          - avro
                          - parquet
                          type: string
                        path:
                          description: 'The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event''s time.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        region:
                          description: 'The bucket''s region. Default: the variable `AWS_REGION`, or else `us-east-1`.'
                          nullable: true
                          type: string
                        roll:
                          default:
                            size: 128Mi
                            count: 0
                            interval: 10m
                          description: When a file is finished and gets its visible name.
                          properties:
                            count:
                              default: 0
                              description: The number of events in a file. 0 sets no limit.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            idle:
                              description: 'The time since a file''s last event. Default: an hour, or `interval` if that is longer.'
                              nullable: true
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            interval:
                              default: 10m
                              description: The age of a file. `0s` sets no limit.
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            size:
                              default: 128Mi
                              description: The size of a file, before compression. 0 sets no limit.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                              x-kubernetes-int-or-string: true
                          type: object
                        round:
                          description: 'Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        tls:
                          description: Settings for an `https` endpoint.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                        zone:
                          description: 'The zone of that time, such as `Europe/Berlin`. Default: UTC.'
                          nullable: true
                          type: string
                      required:
                      - bucket
                      - path
                      type: object
                    when:
                      description: Limits the sink to the events that pass this test, after the transforms.
                      nullable: true
                      properties:
                        all:
                          description: Holds if all of these tests do.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        any:
                          description: Holds if any of these tests does.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        equals:
                          description: Holds if the field's text is this.
                          x-kubernetes-preserve-unknown-fields: true
                        exists:
                          description: Holds if the field is there and not null; with `false`, if it is not.
                          nullable: true
                          type: boolean
                        field:
                          description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                          nullable: true
                          type: string
                        glob:
                          description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                          nullable: true
                          type: string
                        in:
                          description: Holds if the field's text is one of these.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        matches:
                          description: Holds if this regular expression is found in the field.
                          nullable: true
                          type: string
                        not:
                          description: Holds if this test does not.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    whenFull:
                      default: block
                      description: |-
                        What happens when this sink's backlog fills the queue: `block` stops intake, and `drop`
                        discards the sink's oldest events and counts them as lost.
                      enum:
                      - block
                      - drop
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one of: elasticsearch, hbase, hdfs, s3, kafka, otlp, avro, file, console, metrics'
                    rule: '[has(self.elasticsearch), has(self.hbase), has(self.hdfs), has(self.s3), has(self.kafka), has(self.otlp), has(self.avro), has(self.file), has(self.console), has(self.metrics)].exists_one(isSet, isSet)'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              sources:
                description: Where events come from.
                items:
                  description: 'One source of events: a name and exactly one kind.'
                  properties:
                    avro:
                      description: 'Listens for Flume''s Avro RPC: Flume agents, `flume-ng avro-client` and the Log4j appenders.'
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        compression:
                          default: none
                          description: Must be the same as the senders' `compression-type`.
                          enum:
                          - none
                          - deflate
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    events:
                      additionalProperties: false
                      description: Reads the Kubernetes events and OOM kills of the pipeline's namespace, or of a cluster pipeline's namespaces.
                      nullable: true
                      type: object
                    exec:
                      description: Runs a command and reads its standard output. Plain hosts only.
                      nullable: true
                      properties:
                        command:
                          description: The program and its arguments. No shell is involved.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        multiline:
                          default: {}
                          description: How lines are joined into events.
                          properties:
                            mode:
                              description: |-
                                `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
                                `none` makes each line an event.
                              enum:
                              - auto
                              - none
                              - null
                              nullable: true
                              type: string
                            start:
                              description: A regular expression that the first line of each event matches.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: takes mode or start, not both
                            rule: '!(has(self.mode) && has(self.start))'
                        restart:
                          default: false
                          description: Starts the command again whenever it ends.
                          type: boolean
                      required:
                      - command
                      type: object
                    file:
                      description: Follows log files through rotation, truncation and compression.
                      nullable: true
                      properties:
                        encoding:
                          default: utf-8
                          description: The files' encoding, such as `utf-8`, `utf-16le`, `gbk` or `latin1`. A byte order mark overrides it.
                          type: string
                        exclude:
                          description: Globs of files to leave out. One without a `/` is compared with the file's name.
                          items:
                            maxLength: 4096
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        multiline:
                          default: {}
                          description: How lines are joined into events.
                          properties:
                            mode:
                              description: |-
                                `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
                                `none` makes each line an event.
                              enum:
                              - auto
                              - none
                              - null
                              nullable: true
                              type: string
                            start:
                              description: A regular expression that the first line of each event matches.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: takes mode or start, not both
                            rule: '!(has(self.mode) && has(self.start))'
                        partialLineTimeout:
                          default: 30s
                          description: How long a last line without a line end is left for its writer to finish.
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        paths:
                          description: 'Globs of the files to read: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for any depth.'
                          items:
                            maxLength: 4096
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        start:
                          default: beginning
                          description: Where to begin in the files that exist at the very first start. Later files are always read whole.
                          enum:
                          - beginning
                          - end
                          type: string
                        whenDone:
                          default: keep
                          description: |-
                            For a spool folder, in which files are put whole: `rename` adds `.COMPLETED` to the name of a file that has
                            been delivered, and `delete` deletes it. Plain hosts only.
                          enum:
                          - keep
                          - rename
                          - delete
                          type: string
                      required:
                      - paths
                      type: object
                    forward:
                      description: 'Listens for Fluentd''s forward protocol: Fluentd, Fluent Bit and the fluent-logger libraries.'
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        sharedKey:
                          description: The `shared_key` of the senders' `<security>` section.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                        users:
                          description: Senders must also be one of these users. Needs `sharedKey`.
                          items:
                            properties:
                              password:
                                description: The user's password.
                                properties:
                                  env:
                                    description: An environment variable. Plain hosts only.
                                    nullable: true
                                    type: string
                                  file:
                                    description: A file, which is read again when it changes. Plain hosts only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: 'needs exactly one of: secretKeyRef, file, env'
                                  rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                              username:
                                description: The user's name.
                                type: string
                            required:
                            - password
                            - username
                            type: object
                          maxItems: 64
                          type: array
                      required:
                      - port
                      type: object
                    http:
                      description: Listens for JSON, NDJSON, text and Fluentd's forms over HTTP. The path becomes `tag`.
                      nullable: true
                      properties:
                        alwaysJson:
                          description: Takes a `text/plain` body as JSON too, as Flume's JSON handler and Fluentd's `json` parser do.
                          type: boolean
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    kafka:
                      description: Reads Kafka's topics. The aggregators share their partitions.
                      nullable: true
                      properties:
                        brokers:
                          description: '`host:port` of some brokers of one cluster, from which the others are found.'
                          items:
                            maxLength: 300
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        format:
                          default: text
                          description: |-
                            `text` makes each record a message, `json` takes an object's members as fields, and `flume` reads what Flume
                            writes with `useFlumeEventFormat` or `parseAsFlumeEvent`.
                          enum:
                          - json
                          - text
                          - flume
                          type: string
                        group:
                          description: 'The consumer group, which keeps the offsets. Default: `millrace.NAMESPACE.PIPELINE.SOURCE`.'
                          nullable: true
                          type: string
                        sasl:
                          description: Logs in with a user and a password.
                          nullable: true
                          properties:
                            mechanism:
                              description: One that the brokers have enabled.
                              enum:
                              - PLAIN
                              - SCRAM-SHA-256
                              - SCRAM-SHA-512
                              type: string
                            password:
                              description: The user's password.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            username:
                              description: The user's name.
                              type: string
                          required:
                          - mechanism
                          - password
                          - username
                          type: object
                        start:
                          default: beginning
                          description: Where to begin at the group's very first start. Later topics and partitions are always read whole.
                          enum:
                          - beginning
                          - end
                          type: string
                        tls:
                          description: Uses TLS. `{}` trusts the public certificate authorities.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the certificate authorities to trust, in place of the public ones.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            cert:
                              description: A client certificate and its chain, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The client certificate's private key, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          type: object
                        topics:
                          description: The topics to read.
                          items:
                            maxLength: 249
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                      required:
                      - brokers
                      - topics
                      type: object
                    name:
                      description: Unique among the sources. Events carry it as `millrace.source`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    netcat:
                      description: Listens for lines of text over TCP.
                      nullable: true
                      properties:
                        acknowledge:
                          default: false
                          description: Answers each line with `OK` once it is safe, as Flume does. The client must then read the answers.
                          type: boolean
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    otlp:
                      description: 'Listens for OpenTelemetry''s logs: gRPC, and HTTP with protobuf or JSON, on one port.'
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    stdout:
                      description: Reads the standard output and standard error of the pod's containers.
                      nullable: true
                      properties:
                        collector:
                          description: |-
                            Who reads it. `auto`, the default: a sidecar where that can read its pod's log folder, and otherwise the node
                            agent. `node`: the agent alone. `sidecar`: a sidecar alone, by the log folder or else the pod log API.
                          enum:
                          - auto
                          - node
                          - sidecar
                          type: string
                        containers:
                          description: 'The containers to read. Default: all of them, init containers included.'
                          items:
                            maxLength: 63
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        multiline:
                          default: {}
                          description: How lines are joined into events.
                          properties:
                            mode:
                              description: |-
                                `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
                                `none` makes each line an event.
                              enum:
                              - auto
                              - none
                              - null
                              nullable: true
                              type: string
                            start:
                              description: A regular expression that the first line of each event matches.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: takes mode or start, not both
                            rule: '!(has(self.mode) && has(self.start))'
                      type: object
                    syslog:
                      description: Listens for syslog, as in RFC 5424 and RFC 3164.
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        protocol:
                          default: tcp
                          description: '`udp` loses what comes faster than it can be stored, and cannot have `tls`.'
                          enum:
                          - tcp
                          - udp
                          type: string
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one of: file, stdout, exec, avro, forward, http, netcat, otlp, syslog, kafka, events'
                    rule: '[has(self.file), has(self.stdout), has(self.exec), has(self.avro), has(self.forward), has(self.http), has(self.netcat), has(self.otlp), has(self.syslog), has(self.kafka), has(self.events)].exists_one(isSet, isSet)'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              transforms:
                description: What the aggregators do to each event, in order.
                items:
                  description: |-
                    One step that events go through: exactly one kind. An event that a step cannot handle goes on unchanged, with
                    the reason in `millrace.error`.
                  properties:
                    convert:
                      description: Turns text into numbers and booleans.
                      nullable: true
                      properties:
                        fields:
                          additionalProperties:
                            enum:
                            - int
                            - float
                            - bool
                            type: string
                          description: Each field's type. An empty value or `-` becomes null.
                          type: object
                      required:
                      - fields
                      type: object
                    drop:
                      additionalProperties: false
                      description: Discards the events that pass `when`.
                      nullable: true
                      type: object
                    json:
                      description: Parses a JSON object into fields.
                      nullable: true
                      properties:
                        field:
                          default: message
                          description: The field to parse.
                          type: string
                        keep:
                          default: false
                          description: Keeps the field after a successful parse.
                          type: boolean
                      type: object
                    logfmt:
                      description: Parses `key=value` pairs into fields.
                      nullable: true
                      properties:
                        field:
                          default: message
                          description: The field to parse.
                          type: string
                        keep:
                          default: false
                          description: Keeps the field after a successful parse.
                          type: boolean
                      type: object
                    parse:
                      description: Works out each line's form, and gives the events of every logger `message`, `level` and their own time.
                      nullable: true
                      properties:
                        zone:
                          description: |-
                            The zone of times that state no offset, such as `Europe/Berlin`. Without it they yield to the container runtime's
                            time, and are in UTC where there is none.
                          nullable: true
                          type: string
                      type: object
                    redact:
                      description: Replaces secrets wherever they occur.
                      nullable: true
                      properties:
                        field:
                          description: 'The one field to redact. Default: every field, at any depth.'
                          nullable: true
                          type: string
                        pattern:
                          description: A regular expression for what must not leave.
                          nullable: true
                          type: string
                        preset:
                          description: A built-in pattern.
                          enum:
                          - email
                          - card
                          - bearer
                          - null
                          nullable: true
                          type: string
                        with:
                          default: '[redacted]'
                          description: What each match becomes. `$1` to `$9` stand for the pattern's groups, and `$$` for `$`.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'needs exactly one of: pattern, preset'
                        rule: has(self.pattern) != has(self.preset)
                    regex:
                      description: Makes a field of each group of a regular expression.
                      nullable: true
                      properties:
                        field:
                          default: message
                          description: The field to parse.
                          type: string
                        fields:
                          description: Names for the pattern's unnamed groups, in order. `""` leaves one out.
                          items:
                            type: string
                          type: array
                        keep:
                          default: false
                          description: Keeps the field after a successful parse.
                          type: boolean
                        pattern:
                          description: A regular expression in Perl's, Java's or Ruby's syntax. `(?<name>...)` becomes the field `name`.
                          nullable: true
                          type: string
                        preset:
                          description: A built-in pattern. Each captures the time as `time`, for a `timestamp` step.
                          enum:
                          - haproxy
                          - nginx
                          - apache
                          - log4j
                          - logback
                          - springBoot
                          - syslog
                          - klog
                          - null
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'needs exactly one of: pattern, preset'
                        rule: has(self.pattern) != has(self.preset)
                    remove:
                      description: Removes fields.
                      nullable: true
                      properties:
                        fields:
                          description: The fields to remove. `a.b` also reaches into an object.
                          items:
                            type: string
                          type: array
                      required:
                      - fields
                      type: object
                    rename:
                      description: Renames fields.
                      nullable: true
                      properties:
                        fields:
                          additionalProperties:
                            type: string
                          description: Each field's new name.
                          type: object
                        keep:
                          description: Keeps the fields under their old names too. Unlike `set`, that copies numbers and objects as they are.
                          type: boolean
                      required:
                      - fields
                      type: object
                    sample:
                      description: Keeps one event in so many.
                      nullable: true
                      properties:
                        by:
                          description: |-
                            Events with the same value of this field, such as `trace_id`, are kept or dropped together. Default, and for
                            events without it: the id.
                          nullable: true
                          type: string
                        oneIn:
                          description: One event in this many is kept.
                          format: uint32
                          minimum: 1.0
                          type: integer
                      required:
                      - oneIn
                      type: object
                    set:
                      description: Adds or replaces fields.
                      nullable: true
                      properties:
                        fields:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Each field's template, number or boolean. Templates see the event as it was before this step.
                          type: object
                      required:
                      - fields
                      type: object
                    throttle:
                      description: Discards the events that a pod writes beyond a rate.
                      nullable: true
                      properties:
                        burst:
                          description: 'The events that may pass at once after a pause. Default: those of one second.'
                          format: uint32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        by:
                          description: 'Each value of this field has the rate to itself. Default, and for events without it: the pod, or the host.'
                          nullable: true
                          type: string
                        perSecond:
                          description: The events that pass in a second, on each aggregator. It may be a fraction.
                          format: double
                          type: number
                      required:
                      - perSecond
                      type: object
                    timestamp:
                      description: Takes the event's time from a field.
                      nullable: true
                      properties:
                        field:
                          default: time
                          description: The field that holds the time. It is removed after a successful parse.
                          type: string
                        format:
                          description: 'A strftime format. Default: the common spellings, and seconds to nanoseconds since 1970.'
                          nullable: true
                          type: string
                        zone:
                          default: UTC
                          description: 'The zone of times that state no offset: a name such as `Europe/Berlin`, or an offset such as `+08:00`.'
                          type: string
                      type: object
                    when:
                      description: Limits the step to the events that pass this test.
                      nullable: true
                      properties:
                        all:
                          description: Holds if all of these tests do.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        any:
                          description: Holds if any of these tests does.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        equals:
                          description: Holds if the field's text is this.
                          x-kubernetes-preserve-unknown-fields: true
                        exists:
                          description: Holds if the field is there and not null; with `false`, if it is not.
                          nullable: true
                          type: boolean
                        field:
                          description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                          nullable: true
                          type: string
                        glob:
                          description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                          nullable: true
                          type: string
                        in:
                          description: Holds if the field's text is one of these.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        matches:
                          description: Holds if this regular expression is found in the field.
                          nullable: true
                          type: string
                        not:
                          description: Holds if this test does not.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one of: parse, json, logfmt, regex, timestamp, set, rename, convert, remove, redact, drop, sample, throttle'
                    rule: '[has(self.parse), has(self.json), has(self.logfmt), has(self.regex), has(self.timestamp), has(self.set), has(self.rename), has(self.convert), has(self.remove), has(self.redact), has(self.drop), has(self.sample), has(self.throttle)].exists_one(isSet, isSet)'
                maxItems: 128
                type: array
            required:
            - sinks
            - sources
            type: object
          status:
            description: What the operator last saw. Rates and lags are updated only when they change by a good part.
            nullable: true
            properties:
              aggregatorNamespace:
                description: Where the aggregators of a `ClusterLogPipeline` are, with the Secrets that it names.
                nullable: true
                type: string
              conditions:
                default: []
                description: |-
                  `Ready`: the pipeline is valid, all of its aggregators run this generation, and a node agent reports wherever
                  one is needed. `Delivering`: no sink is failing. `Collecting`: every matching pod has a sidecar or an agent that
                  can do what this generation asks. A loss makes one of the last two false for an hour.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              eventsPerSecond:
                default: 0
                description: Events arriving at the aggregators.
                format: int64
                type: integer
              lagSeconds:
                default: 0
                description: How long the oldest undelivered event has been queued.
                format: int64
                type: integer
              lostBytes:
                default: 0
                description: Bytes of files that were gone before those sidecars could read them.
                format: int64
                type: integer
              lostEvents:
                default: 0
                description: Events that the running aggregators, and the sidecars that reported to them, have counted as lost.
                format: int64
                type: integer
              nodesWithoutAgent:
                default: []
                description: The first few nodes with pods for the node agent, from which no agent reports.
                items:
                  type: string
                type: array
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              pods:
                default: ''
                description: Pods that a sidecar or the node agent reads, out of those that match and have not opted out, as in `3/4`.
                type: string
              podsToRestart:
                default: []
                description: The first few pods whose sidecars lack a folder, a Secret or a setting that the pipeline now needs.
                items:
                  type: string
                type: array
              podsWithoutSidecar:
                default: []
                description: The first few pods that need a sidecar and have none.
                items:
                  type: string
                type: array
              readyAggregators:
                default: 0
                description: The number of aggregators that accept events.
                format: int32
                type: integer
              replicas:
                default: 0
                description: The number of aggregator pods.
                format: int32
                type: integer
              selector:
                default: ''
                description: The aggregator pods' label selector, for autoscalers.
                type: string
              sinks:
                default: []
                description: Each sink's state.
                items:
                  properties:
                    deadLetters:
                      default: 0
                      description: Events that it refused, and that `millrace replay` can send again.
                      format: int64
                      type: integer
                    error:
                      description: Why it is failing.
                      nullable: true
                      type: string
                    held:
                      default: 0
                      description: Events that are set aside until their destination takes them, as while an index is blocked.
                      format: int64
                      type: integer
                    lagSeconds:
                      default: 0
                      description: How long its oldest undelivered event has been queued.
                      format: int64
                      type: integer
                    name:
                      default: ''
                      description: The sink's name.
                      type: string
                  type: object
                type: array
              stdout:
                default: ''
                description: |-
                  How the pods' output is read: by the `Agent`, or by sidecars from the `NodeFolder` or the `LogApi` (which can
                  miss lines).
                type: string
            type: object
        required:
        - spec
        title: LogPipeline
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.aggregator.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterlogpipelines.millrace.dev
spec:
  group: millrace.dev
  names:
    kind: ClusterLogPipeline
    plural: clusterlogpipelines
    shortNames:
    - clp
    singular: clusterlogpipeline
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Delivering")].status
      name: Delivering
      type: string
    - jsonPath: .status.pods
      name: Pods
      type: string
    - jsonPath: .status.eventsPerSecond
      name: Events/s
      type: integer
    - jsonPath: .status.lagSeconds
      name: Lag(s)
      type: integer
    - jsonPath: .status.lostEvents
      name: Lost
      type: integer
    - jsonPath: .status.lostBytes
      name: Lost(B)
      type: integer
    - jsonPath: .status.readyAggregators
      name: Aggregators
      priority: 1
      type: integer
    - jsonPath: .status.stdout
      name: Stdout
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Collects the output of pods in all namespaces and delivers it to its sinks.
        properties:
          spec:
            description: Where logs come from, what happens to them, and where they go.
            properties:
              aggregator:
                default:
                  replicas: 2
                  queueSize: 1Gi
                description: The aggregators, which queue, transform and deliver.
                properties:
                  autoscaling:
                    description: Lets a HorizontalPodAutoscaler set `replicas`, by the aggregators' CPU.
                    nullable: true
                    properties:
                      maxReplicas:
                        description: The most aggregators.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                      minReplicas:
                        default: 2
                        description: The fewest aggregators.
                        format: int32
                        maximum: 1000.0
                        minimum: 1.0
                        type: integer
                      targetCpu:
                        default: 500m
                        description: The CPU that each aggregator should use on average.
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                    required:
                    - maxReplicas
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: Labels that the aggregators' nodes must have.
                    type: object
                  podAnnotations:
                    additionalProperties:
                      type: string
                    description: Further annotations for the aggregator pods.
                    type: object
                  podLabels:
                    additionalProperties:
                      type: string
                    description: Further labels for the aggregator pods.
                    type: object
                  priorityClassName:
                    description: The aggregator pods' priority class.
                    nullable: true
                    type: string
                  queueSize:
                    default: 1Gi
                    description: The disk that each aggregator's queue may take. At least 1Mi.
                    nullable: true
                    pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                    x-kubernetes-int-or-string: true
                  replicas:
                    default: 2
                    description: The number of aggregator pods.
                    format: int32
                    maximum: 1000.0
                    minimum: 1.0
                    type: integer
                  resources:
                    description: Replaces the chart's requests and limits. Without `storage`, `ephemeral-storage` defaults to room for the queue.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: What the container may not exceed.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: 'What the container is guaranteed, such as `cpu: 10m` or `memory: 16Mi`.'
                        type: object
                    type: object
                  serviceAccountName:
                    description: The aggregator pods' ServiceAccount, for its identity in a cloud. They get no token for Kubernetes' API.
                    maxLength: 253
                    nullable: true
                    pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                    type: string
                  storage:
                    description: Gives each aggregator a PersistentVolume, so that sidecars need not keep their files until delivery.
                    nullable: true
                    properties:
                      size:
                        description: The size of each volume. It must be at least `queueSize`.
                        pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                        x-kubernetes-int-or-string: true
                      storageClassName:
                        description: 'Default: the cluster''s default class.'
                        nullable: true
                        type: string
                    required:
                    - size
                    type: object
                    x-kubernetes-validations:
                    - message: cannot be changed in place; remove storage, wait until the pipeline is Ready, and add it again
                      rule: self == oldSelf
                  tolerations:
                    description: The aggregator pods' tolerations.
                    items:
                      description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                          type: string
                        tolerationSeconds:
                          description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              allowOptOut:
                default: false
                description: 'Lets a pod keep itself out, with the label or annotation `millrace.dev/inject: "false"`.'
                type: boolean
              maxDelay:
                description: 'The longest that a collector holds a line to fill a batch, up to `1m`. `0s` sends at once. Default: `1s`.'
                pattern: ^([0-9]+(ms|s|m|h|d))+$
                type: string
              namespaceSelector:
                description: 'The namespaces whose pods are read. Default: all of them.'
                nullable: true
                properties:
                  matchExpressions:
                    description: Further conditions on a pod's labels.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: '`In` and `NotIn` need `values`; `Exists` and `DoesNotExist` take none.'
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values that the label is compared with.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a pod must have, with these values.
                    type: object
                type: object
              selector:
                description: 'The pods that are read in those namespaces. Default: all of them.'
                nullable: true
                properties:
                  matchExpressions:
                    description: Further conditions on a pod's labels.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's name.
                          type: string
                        operator:
                          description: '`In` and `NotIn` need `values`; `Exists` and `DoesNotExist` take none.'
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values that the label is compared with.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a pod must have, with these values.
                    type: object
                type: object
              sidecar:
                default: {}
                description: The container that is added to each selected pod.
                properties:
                  resources:
                    description: Merged over the chart's requests and limits, with up to 2 cores and 1Gi. A shared sidecar gets the largest.
                    nullable: true
                    properties:
                      limits:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: What the container may not exceed.
                        type: object
                      requests:
                        additionalProperties:
                          pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                          x-kubernetes-int-or-string: true
                        description: 'What the container is guaranteed, such as `cpu: 10m` or `memory: 16Mi`.'
                        type: object
                    type: object
                type: object
              sinks:
                description: Where events go. Each sink moves at its own pace.
                items:
                  description: 'One destination: a name and exactly one kind.'
                  properties:
                    avro:
                      description: Sends to Flume agents, or to other pipelines' `avro` sources.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: Must be the same as the receivers' `compression-type`.
                          enum:
                          - none
                          - deflate
                          type: string
                        hosts:
                          description: Events are balanced over the live hosts of the highest priority.
                          items:
                            properties:
                              address:
                                description: '`host:port`'
                                type: string
                              priority:
                                default: 0
                                description: A host gets events only while all hosts of a higher priority are down.
                                format: int32
                                type: integer
                              weight:
                                default: 1
                                description: This host's share, against the others of its priority.
                                format: uint32
                                minimum: 1.0
                                type: integer
                            required:
                            - address
                            type: object
                          maxItems: 64
                          minItems: 1
                          type: array
                        maxBackoff:
                          default: 5s
                          description: The longest that a failed host is left alone.
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        select:
                          default: roundRobin
                          description: How the next host is chosen.
                          enum:
                          - roundRobin
                          - random
                          type: string
                        tls:
                          description: Uses TLS, and trusts only these certificate authorities.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                      required:
                      - hosts
                      type: object
                    console:
                      description: Prints to the aggregator's standard output.
                      nullable: true
                      properties:
                        format:
                          default: json
                          description: |-
                            `json` prints each event as one document a line; `text` prints only its message; `flume` prints
                            what Flume's logger sink does.
                          enum:
                          - json
                          - text
                          - flume
                          type: string
                      type: object
                    elasticsearch:
                      description: Writes to Elasticsearch or OpenSearch, each event exactly once.
                      nullable: true
                      properties:
                        apiKey:
                          description: An API key, in the `encoded` form or as `id:key`.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        aws:
                          description: Signs requests, for Amazon OpenSearch Service.
                          nullable: true
                          properties:
                            credentials:
                              description: 'Default: the identity of the aggregator''s pod or process.'
                              nullable: true
                              properties:
                                accessKeyId:
                                  description: The key's id.
                                  properties:
                                    env:
                                      description: An environment variable. Plain hosts only.
                                      nullable: true
                                      type: string
                                    file:
                                      description: A file, which is read again when it changes. Plain hosts only.
                                      nullable: true
                                      type: string
                                    secretKeyRef:
                                      description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                      nullable: true
                                      properties:
                                        key:
                                          description: The key within the Secret.
                                          maxLength: 253
                                          pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                          type: string
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: 'needs exactly one of: secretKeyRef, file, env'
                                    rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                                secretAccessKey:
                                  description: The key's secret.
                                  properties:
                                    env:
                                      description: An environment variable. Plain hosts only.
                                      nullable: true
                                      type: string
                                    file:
                                      description: A file, which is read again when it changes. Plain hosts only.
                                      nullable: true
                                      type: string
                                    secretKeyRef:
                                      description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                      nullable: true
                                      properties:
                                        key:
                                          description: The key within the Secret.
                                          maxLength: 253
                                          pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                          type: string
                                        name:
                                          description: The Secret's name.
                                          maxLength: 253
                                          pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                          type: string
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                                  x-kubernetes-validations:
                                  - message: 'needs exactly one of: secretKeyRef, file, env'
                                    rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                              required:
                              - accessKeyId
                              - secretAccessKey
                              type: object
                            region:
                              description: 'Such as `eu-west-1`. Default: the variable `AWS_REGION`, or else `us-east-1`.'
                              nullable: true
                              type: string
                          type: object
                        backfill:
                          description: |-
                            How old an event may be on arrival and still choose its index by its own time. An older one, or one from the
                            future, keeps its time and goes to the index of its arrival. Default: `7d`, or `1d` for hourly indices.
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        compression:
                          default: none
                          description: How requests are compressed.
                          enum:
                          - none
                          - gzip
                          type: string
                        dataStream:
                          default: false
                          description: Makes `index` a data stream.
                          type: boolean
                        hosts:
                          description: URLs of nodes of one cluster, such as `https://elasticsearch:9200`. Requests go to each live one in turn.
                          items:
                            maxLength: 2048
                            pattern: ^https?://
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        index:
                          description: |-
                            The index or data stream. A template: `${field}`, `${field:-fallback}` and strftime of the event's time in UTC.
                            Default: `millrace-%Y.%m.%d`, or `logs-millrace-default` for a data stream.
                          nullable: true
                          type: string
                        password:
                          description: The user's password.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        retention:
                          description: 'Deletes each index that this sink has made, this long after the time in its name has passed. Default: never.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        tls:
                          description: Settings for `https` hosts.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                        username:
                          description: The user, for basic authentication.
                          nullable: true
                          type: string
                      required:
                      - hosts
                      type: object
                      x-kubernetes-validations:
                      - message: username and password go together
                        rule: has(self.username) == has(self.password)
                      - message: takes password or apiKey, not both
                        rule: '!(has(self.password) && has(self.apiKey))'
                    file:
                      description: Writes rolling files to a local folder.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: How files are compressed. Parquet always has zstd.
                          enum:
                          - none
                          - gzip
                          - zstd
                          type: string
                        filePrefix:
                          default: events
                          description: How each file's name begins. A template.
                          type: string
                        fileSuffix:
                          description: 'How each file''s name ends, such as `.txt.gz`. Default: what suits its format and compression.'
                          nullable: true
                          type: string
                        format:
                          default: json
                          description: |-
                            `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
                            files, and `parquet` writes columns.
                          enum:
                          - json
                          - text
                          - avro
                          - parquet
                          type: string
                        path:
                          description: 'The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event''s time.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        roll:
                          default:
                            size: 128Mi
                            count: 0
                            interval: 10m
                          description: When a file is finished and gets its visible name.
                          properties:
                            count:
                              default: 0
                              description: The number of events in a file. 0 sets no limit.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            idle:
                              description: 'The time since a file''s last event. Default: an hour, or `interval` if that is longer.'
                              nullable: true
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            interval:
                              default: 10m
                              description: The age of a file. `0s` sets no limit.
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            size:
                              default: 128Mi
                              description: The size of a file, before compression. 0 sets no limit.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                              x-kubernetes-int-or-string: true
                          type: object
                        round:
                          description: 'Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        zone:
                          description: 'The zone of that time, such as `Europe/Berlin`. Default: UTC.'
                          nullable: true
                          type: string
                      required:
                      - path
                      type: object
                    hbase:
                      description: Writes a row to HBase for each event, exactly once.
                      nullable: true
                      properties:
                        columnFamily:
                          description: The family of every column.
                          type: string
                        columns:
                          additionalProperties:
                            type: string
                          description: 'Each column''s qualifier, and the field that goes in it. Default: each field, under its own name, and the host and pod.'
                          type: object
                        counter:
                          description: A cell that is increased by one for each event. It can count too high after an aggregator was killed.
                          nullable: true
                          properties:
                            column:
                              description: The counter's qualifier.
                              type: string
                            row:
                              description: The counter's row.
                              type: string
                          required:
                          - column
                          - row
                          type: object
                        createTable:
                          default: false
                          description: Creates the table if it is missing, with a region for each salt.
                          type: boolean
                        kerberos:
                          description: Logs in with Kerberos.
                          nullable: true
                          properties:
                            kdcs:
                              description: 'The realm''s KDCs, each `host` or `host:port`. Default: those in the host''s `krb5.conf`, or else in DNS.'
                              items:
                                type: string
                              maxItems: 16
                              type: array
                            keytab:
                              description: A keytab with that principal's keys.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            principal:
                              description: Whom to log in as, with the realm, such as `logs@EXAMPLE.COM`.
                              type: string
                            servicePrincipal:
                              description: |-
                                The servers' principal, where `_HOST` stands for each one's name. Default: `hbase/_HOST` or `HTTP/_HOST` in the same
                                realm, and for `hdfs://` the one that the namenode gives.
                              nullable: true
                              type: string
                          required:
                          - keytab
                          - principal
                          type: object
                        rowKey:
                          default: ${millrace.salt}:${millrace.id}
                          description: A template. `${millrace.salt}` is a hex digit that spreads rows evenly, and `${millrace.id}` keeps them apart.
                          type: string
                        table:
                          description: '`name` or `namespace:name`.'
                          type: string
                        user:
                          default: millrace
                          description: The user to write as, with simple authentication.
                          type: string
                        znode:
                          default: /hbase
                          description: The cluster's `zookeeper.znode.parent`.
                          type: string
                        zookeeper:
                          description: The cluster's ZooKeeper servers, each `host` or `host:port`.
                          items:
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                      required:
                      - columnFamily
                      - table
                      - zookeeper
                      type: object
                    hdfs:
                      description: Writes rolling files to HDFS, by its own protocol or through WebHDFS.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: How files are compressed. Parquet always has zstd.
                          enum:
                          - none
                          - gzip
                          - zstd
                          type: string
                        filePrefix:
                          default: events
                          description: How each file's name begins. A template.
                          type: string
                        fileSuffix:
                          description: 'How each file''s name ends, such as `.txt.gz`. Default: what suits its format and compression.'
                          nullable: true
                          type: string
                        format:
                          default: json
                          description: |-
                            `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
                            files, and `parquet` writes columns.
                          enum:
                          - json
                          - text
                          - avro
                          - parquet
                          type: string
                        kerberos:
                          description: Logs in with Kerberos.
                          nullable: true
                          properties:
                            kdcs:
                              description: 'The realm''s KDCs, each `host` or `host:port`. Default: those in the host''s `krb5.conf`, or else in DNS.'
                              items:
                                type: string
                              maxItems: 16
                              type: array
                            keytab:
                              description: A keytab with that principal's keys.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            principal:
                              description: Whom to log in as, with the realm, such as `logs@EXAMPLE.COM`.
                              type: string
                            servicePrincipal:
                              description: |-
                                The servers' principal, where `_HOST` stands for each one's name. Default: `hbase/_HOST` or `HTTP/_HOST` in the same
                                realm, and for `hdfs://` the one that the namenode gives.
                              nullable: true
                              type: string
                          required:
                          - keytab
                          - principal
                          type: object
                        password:
                          description: The user's password, for a gateway with basic authentication.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        path:
                          description: 'The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event''s time.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        roll:
                          default:
                            size: 128Mi
                            count: 0
                            interval: 10m
                          description: When a file is finished and gets its visible name.
                          properties:
                            count:
                              default: 0
                              description: The number of events in a file. 0 sets no limit.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            idle:
                              description: 'The time since a file''s last event. Default: an hour, or `interval` if that is longer.'
                              nullable: true
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            interval:
                              default: 10m
                              description: The age of a file. `0s` sets no limit.
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            size:
                              default: 128Mi
                              description: The size of a file, before compression. 0 sets no limit.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                              x-kubernetes-int-or-string: true
                          type: object
                        round:
                          description: 'Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        tls:
                          description: Settings for `https` URLs.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                        urls:
                          description: The active and standby namenodes, such as `hdfs://namenode:8020`, or for WebHDFS and HttpFS `http://namenode:9870`.
                          items:
                            maxLength: 2048
                            pattern: ^(https?|hdfs)://
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        user:
                          description: The user to write as. With `kerberos`, one whom the principal may act for.
                          nullable: true
                          type: string
                        zone:
                          description: 'The zone of that time, such as `Europe/Berlin`. Default: UTC.'
                          nullable: true
                          type: string
                      required:
                      - path
                      - urls
                      type: object
                    kafka:
                      description: Writes a record to Kafka for each event.
                      nullable: true
                      properties:
                        brokers:
                          description: '`host:port` of some brokers of one cluster, from which the others are found.'
                          items:
                            maxLength: 300
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        compression:
                          default: none
                          description: How batches of records are compressed.
                          enum:
                          - none
                          - gzip
                          - snappy
                          - lz4
                          - zstd
                          type: string
                        format:
                          default: json
                          description: '`json` writes the whole event, `text` only its message, and `flume` what Flume''s Kafka source and channel read.'
                          enum:
                          - json
                          - text
                          - flume
                          type: string
                        key:
                          description: 'A template for each record''s key, which chooses its partition. Default: none, so that all partitions are used.'
                          nullable: true
                          type: string
                        sasl:
                          description: Logs in with a user and a password.
                          nullable: true
                          properties:
                            mechanism:
                              description: One that the brokers have enabled.
                              enum:
                              - PLAIN
                              - SCRAM-SHA-256
                              - SCRAM-SHA-512
                              type: string
                            password:
                              description: The user's password.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            username:
                              description: The user's name.
                              type: string
                          required:
                          - mechanism
                          - password
                          - username
                          type: object
                        tls:
                          description: Uses TLS. `{}` trusts the public certificate authorities.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the certificate authorities to trust, in place of the public ones.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            cert:
                              description: A client certificate and its chain, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The client certificate's private key, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          type: object
                        topic:
                          description: 'A template: `${field}`, `${field:-fallback}` and strftime of the event''s time in UTC.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                      required:
                      - brokers
                      - topic
                      type: object
                    metrics:
                      description: Makes counters and histograms of events, which each aggregator serves with its own metrics.
                      nullable: true
                      properties:
                        counters:
                          description: Each counts events, or adds up a field.
                          items:
                            properties:
                              buckets:
                                description: 'For a histogram, the upper bounds in rising order. Default: Prometheus''s, from 0.005 to 10.'
                                items:
                                  format: double
                                  type: number
                                maxItems: 64
                                type: array
                              field:
                                description: The field that has the number. A counter without it counts events.
                                nullable: true
                                type: string
                              help:
                                description: What it tells.
                                nullable: true
                                type: string
                              labels:
                                additionalProperties:
                                  type: string
                                description: For each label, the field that gives its value.
                                type: object
                              name:
                                description: Its name in Prometheus, such as `shop_errors_total`.
                                maxLength: 200
                                minLength: 1
                                type: string
                              when:
                                description: Limits the metric to the events that pass this test.
                                nullable: true
                                properties:
                                  all:
                                    description: Holds if all of these tests do.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  any:
                                    description: Holds if any of these tests does.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  equals:
                                    description: Holds if the field's text is this.
                                    x-kubernetes-preserve-unknown-fields: true
                                  exists:
                                    description: Holds if the field is there and not null; with `false`, if it is not.
                                    nullable: true
                                    type: boolean
                                  field:
                                    description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                                    nullable: true
                                    type: string
                                  glob:
                                    description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                                    nullable: true
                                    type: string
                                  in:
                                    description: Holds if the field's text is one of these.
                                    items:
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  matches:
                                    description: Holds if this regular expression is found in the field.
                                    nullable: true
                                    type: string
                                  not:
                                    description: Holds if this test does not.
                                    nullable: true
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                            required:
                            - name
                            type: object
                          maxItems: 64
                          type: array
                        histograms:
                          description: Each shows how the values of a field are spread.
                          items:
                            properties:
                              buckets:
                                description: 'For a histogram, the upper bounds in rising order. Default: Prometheus''s, from 0.005 to 10.'
                                items:
                                  format: double
                                  type: number
                                maxItems: 64
                                type: array
                              field:
                                description: The field that has the number. A counter without it counts events.
                                nullable: true
                                type: string
                              help:
                                description: What it tells.
                                nullable: true
                                type: string
                              labels:
                                additionalProperties:
                                  type: string
                                description: For each label, the field that gives its value.
                                type: object
                              name:
                                description: Its name in Prometheus, such as `shop_errors_total`.
                                maxLength: 200
                                minLength: 1
                                type: string
                              when:
                                description: Limits the metric to the events that pass this test.
                                nullable: true
                                properties:
                                  all:
                                    description: Holds if all of these tests do.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  any:
                                    description: Holds if any of these tests does.
                                    items:
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  equals:
                                    description: Holds if the field's text is this.
                                    x-kubernetes-preserve-unknown-fields: true
                                  exists:
                                    description: Holds if the field is there and not null; with `false`, if it is not.
                                    nullable: true
                                    type: boolean
                                  field:
                                    description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                                    nullable: true
                                    type: string
                                  glob:
                                    description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                                    nullable: true
                                    type: string
                                  in:
                                    description: Holds if the field's text is one of these.
                                    items:
                                      x-kubernetes-preserve-unknown-fields: true
                                    nullable: true
                                    type: array
                                  matches:
                                    description: Holds if this regular expression is found in the field.
                                    nullable: true
                                    type: string
                                  not:
                                    description: Holds if this test does not.
                                    nullable: true
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                            required:
                            - name
                            type: object
                          maxItems: 64
                          type: array
                        maxSeries:
                          default: 1000
                          description: The sets of label values that each metric may have on an aggregator. Further ones are folded into one.
                          format: uint32
                          maximum: 100000.0
                          minimum: 1.0
                          type: integer
                      type: object
                    name:
                      description: Unique among the sinks. The sink's place in the queue is kept under this name.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    otlp:
                      description: Sends OpenTelemetry's logs, as to a Collector, Loki, VictoriaLogs or a vendor.
                      nullable: true
                      properties:
                        compression:
                          default: none
                          description: How requests are compressed.
                          enum:
                          - none
                          - gzip
                          type: string
                        endpoint:
                          description: Such as `http://collector:4318`. Over HTTP, `/v1/logs` is added unless it ends with that.
                          maxLength: 2048
                          pattern: ^https?://
                          type: string
                        headers:
                          additionalProperties:
                            title: text or credential
                            x-kubernetes-preserve-unknown-fields: true
                          description: Sent with each request. Each value is text, or a credential.
                          type: object
                        protocol:
                          default: http
                          description: Both send protobuf.
                          enum:
                          - http
                          - grpc
                          type: string
                        tls:
                          description: Settings for an `https` endpoint.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                      required:
                      - endpoint
                      type: object
                    s3:
                      description: Writes rolling objects to Amazon S3, or to a store with its API.
                      nullable: true
                      properties:
                        bucket:
                          description: It must exist.
                          maxLength: 63
                          minLength: 3
                          type: string
                        compression:
                          default: none
                          description: How files are compressed. Parquet always has zstd.
                          enum:
                          - none
                          - gzip
                          - zstd
                          type: string
                        credentials:
                          description: 'Default: the identity of the aggregator''s pod or process.'
                          nullable: true
                          properties:
                            accessKeyId:
                              description: The key's id.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            secretAccessKey:
                              description: The key's secret.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - accessKeyId
                          - secretAccessKey
                          type: object
                        endpoint:
                          description: For a store other than Amazon's, such as `http://minio:9000`.
                          maxLength: 2048
                          nullable: true
                          pattern: ^https?://
                          type: string
                        filePrefix:
                          default: events
                          description: How each file's name begins. A template.
                          type: string
                        fileSuffix:
                          description: 'How each file''s name ends, such as `.txt.gz`. Default: what suits its format and compression.'
                          nullable: true
                          type: string
                        format:
                          default: json
                          description: |-
                            `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
                            files, and `parquet` writes columns.
                          enum:
                          - json
                          - text
                          - avro
                          - parquet
                          type: string
                        path:
                          description: 'The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event''s time.'
                          maxLength: 2048
                          minLength: 1
                          type: string
                        region:
                          description: 'The bucket''s region. Default: the variable `AWS_REGION`, or else `us-east-1`.'
                          nullable: true
                          type: string
                        roll:
                          default:
                            size: 128Mi
                            count: 0
                            interval: 10m
                          description: When a file is finished and gets its visible name.
                          properties:
                            count:
                              default: 0
                              description: The number of events in a file. 0 sets no limit.
                              format: uint32
                              minimum: 0.0
                              type: integer
                            idle:
                              description: 'The time since a file''s last event. Default: an hour, or `interval` if that is longer.'
                              nullable: true
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            interval:
                              default: 10m
                              description: The age of a file. `0s` sets no limit.
                              pattern: ^([0-9]+(ms|s|m|h|d))+$
                              type: string
                            size:
                              default: 128Mi
                              description: The size of a file, before compression. 0 sets no limit.
                              nullable: true
                              pattern: ^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$
                              x-kubernetes-int-or-string: true
                          type: object
                        round:
                          description: 'Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.'
                          nullable: true
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        tls:
                          description: Settings for an `https` endpoint.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the private certificate authorities to trust.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - ca
                          type: object
                        zone:
                          description: 'The zone of that time, such as `Europe/Berlin`. Default: UTC.'
                          nullable: true
                          type: string
                      required:
                      - bucket
                      - path
                      type: object
                    when:
                      description: Limits the sink to the events that pass this test, after the transforms.
                      nullable: true
                      properties:
                        all:
                          description: Holds if all of these tests do.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        any:
                          description: Holds if any of these tests does.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        equals:
                          description: Holds if the field's text is this.
                          x-kubernetes-preserve-unknown-fields: true
                        exists:
                          description: Holds if the field is there and not null; with `false`, if it is not.
                          nullable: true
                          type: boolean
                        field:
                          description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                          nullable: true
                          type: string
                        glob:
                          description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                          nullable: true
                          type: string
                        in:
                          description: Holds if the field's text is one of these.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        matches:
                          description: Holds if this regular expression is found in the field.
                          nullable: true
                          type: string
                        not:
                          description: Holds if this test does not.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                    whenFull:
                      default: block
                      description: |-
                        What happens when this sink's backlog fills the queue: `block` stops intake, and `drop`
                        discards the sink's oldest events and counts them as lost.
                      enum:
                      - block
                      - drop
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one of: elasticsearch, hbase, hdfs, s3, kafka, otlp, avro, file, console, metrics'
                    rule: '[has(self.elasticsearch), has(self.hbase), has(self.hdfs), has(self.s3), has(self.kafka), has(self.otlp), has(self.avro), has(self.file), has(self.console), has(self.metrics)].exists_one(isSet, isSet)'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              sources:
                description: Where events come from.
                items:
                  description: 'One source of events: a name and exactly one kind.'
                  properties:
                    avro:
                      description: 'Listens for Flume''s Avro RPC: Flume agents, `flume-ng avro-client` and the Log4j appenders.'
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        compression:
                          default: none
                          description: Must be the same as the senders' `compression-type`.
                          enum:
                          - none
                          - deflate
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    events:
                      additionalProperties: false
                      description: Reads the Kubernetes events and OOM kills of the pipeline's namespace, or of a cluster pipeline's namespaces.
                      nullable: true
                      type: object
                    exec:
                      description: Runs a command and reads its standard output. Plain hosts only.
                      nullable: true
                      properties:
                        command:
                          description: The program and its arguments. No shell is involved.
                          items:
                            type: string
                          minItems: 1
                          type: array
                        multiline:
                          default: {}
                          description: How lines are joined into events.
                          properties:
                            mode:
                              description: |-
                                `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
                                `none` makes each line an event.
                              enum:
                              - auto
                              - none
                              - null
                              nullable: true
                              type: string
                            start:
                              description: A regular expression that the first line of each event matches.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: takes mode or start, not both
                            rule: '!(has(self.mode) && has(self.start))'
                        restart:
                          default: false
                          description: Starts the command again whenever it ends.
                          type: boolean
                      required:
                      - command
                      type: object
                    file:
                      description: Follows log files through rotation, truncation and compression.
                      nullable: true
                      properties:
                        encoding:
                          default: utf-8
                          description: The files' encoding, such as `utf-8`, `utf-16le`, `gbk` or `latin1`. A byte order mark overrides it.
                          type: string
                        exclude:
                          description: Globs of files to leave out. One without a `/` is compared with the file's name.
                          items:
                            maxLength: 4096
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        multiline:
                          default: {}
                          description: How lines are joined into events.
                          properties:
                            mode:
                              description: |-
                                `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
                                `none` makes each line an event.
                              enum:
                              - auto
                              - none
                              - null
                              nullable: true
                              type: string
                            start:
                              description: A regular expression that the first line of each event matches.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: takes mode or start, not both
                            rule: '!(has(self.mode) && has(self.start))'
                        partialLineTimeout:
                          default: 30s
                          description: How long a last line without a line end is left for its writer to finish.
                          pattern: ^([0-9]+(ms|s|m|h|d))+$
                          type: string
                        paths:
                          description: 'Globs of the files to read: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for any depth.'
                          items:
                            maxLength: 4096
                            minLength: 1
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        start:
                          default: beginning
                          description: Where to begin in the files that exist at the very first start. Later files are always read whole.
                          enum:
                          - beginning
                          - end
                          type: string
                        whenDone:
                          default: keep
                          description: |-
                            For a spool folder, in which files are put whole: `rename` adds `.COMPLETED` to the name of a file that has
                            been delivered, and `delete` deletes it. Plain hosts only.
                          enum:
                          - keep
                          - rename
                          - delete
                          type: string
                      required:
                      - paths
                      type: object
                    forward:
                      description: 'Listens for Fluentd''s forward protocol: Fluentd, Fluent Bit and the fluent-logger libraries.'
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        sharedKey:
                          description: The `shared_key` of the senders' `<security>` section.
                          nullable: true
                          properties:
                            env:
                              description: An environment variable. Plain hosts only.
                              nullable: true
                              type: string
                            file:
                              description: A file, which is read again when it changes. Plain hosts only.
                              nullable: true
                              type: string
                            secretKeyRef:
                              description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                              nullable: true
                              properties:
                                key:
                                  description: The key within the Secret.
                                  maxLength: 253
                                  pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                  type: string
                                name:
                                  description: The Secret's name.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                  type: string
                              required:
                              - key
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: 'needs exactly one of: secretKeyRef, file, env'
                            rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                        users:
                          description: Senders must also be one of these users. Needs `sharedKey`.
                          items:
                            properties:
                              password:
                                description: The user's password.
                                properties:
                                  env:
                                    description: An environment variable. Plain hosts only.
                                    nullable: true
                                    type: string
                                  file:
                                    description: A file, which is read again when it changes. Plain hosts only.
                                    nullable: true
                                    type: string
                                  secretKeyRef:
                                    description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                    nullable: true
                                    properties:
                                      key:
                                        description: The key within the Secret.
                                        maxLength: 253
                                        pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                        type: string
                                      name:
                                        description: The Secret's name.
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                        type: string
                                    required:
                                    - key
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: 'needs exactly one of: secretKeyRef, file, env'
                                  rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                              username:
                                description: The user's name.
                                type: string
                            required:
                            - password
                            - username
                            type: object
                          maxItems: 64
                          type: array
                      required:
                      - port
                      type: object
                    http:
                      description: Listens for JSON, NDJSON, text and Fluentd's forms over HTTP. The path becomes `tag`.
                      nullable: true
                      properties:
                        alwaysJson:
                          description: Takes a `text/plain` body as JSON too, as Flume's JSON handler and Fluentd's `json` parser do.
                          type: boolean
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    kafka:
                      description: Reads Kafka's topics. The aggregators share their partitions.
                      nullable: true
                      properties:
                        brokers:
                          description: '`host:port` of some brokers of one cluster, from which the others are found.'
                          items:
                            maxLength: 300
                            type: string
                          maxItems: 64
                          minItems: 1
                          type: array
                        format:
                          default: text
                          description: |-
                            `text` makes each record a message, `json` takes an object's members as fields, and `flume` reads what Flume
                            writes with `useFlumeEventFormat` or `parseAsFlumeEvent`.
                          enum:
                          - json
                          - text
                          - flume
                          type: string
                        group:
                          description: 'The consumer group, which keeps the offsets. Default: `millrace.NAMESPACE.PIPELINE.SOURCE`.'
                          nullable: true
                          type: string
                        sasl:
                          description: Logs in with a user and a password.
                          nullable: true
                          properties:
                            mechanism:
                              description: One that the brokers have enabled.
                              enum:
                              - PLAIN
                              - SCRAM-SHA-256
                              - SCRAM-SHA-512
                              type: string
                            password:
                              description: The user's password.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            username:
                              description: The user's name.
                              type: string
                          required:
                          - mechanism
                          - password
                          - username
                          type: object
                        start:
                          default: beginning
                          description: Where to begin at the group's very first start. Later topics and partitions are always read whole.
                          enum:
                          - beginning
                          - end
                          type: string
                        tls:
                          description: Uses TLS. `{}` trusts the public certificate authorities.
                          nullable: true
                          properties:
                            ca:
                              description: PEM certificates of the certificate authorities to trust, in place of the public ones.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            cert:
                              description: A client certificate and its chain, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The client certificate's private key, as PEM.
                              nullable: true
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          type: object
                        topics:
                          description: The topics to read.
                          items:
                            maxLength: 249
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                      required:
                      - brokers
                      - topics
                      type: object
                    name:
                      description: Unique among the sources. Events carry it as `millrace.source`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
                      type: string
                    netcat:
                      description: Listens for lines of text over TCP.
                      nullable: true
                      properties:
                        acknowledge:
                          default: false
                          description: Answers each line with `OK` once it is safe, as Flume does. The client must then read the answers.
                          type: boolean
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    otlp:
                      description: 'Listens for OpenTelemetry''s logs: gRPC, and HTTP with protobuf or JSON, on one port.'
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                    stdout:
                      description: Reads the standard output and standard error of the pod's containers.
                      nullable: true
                      properties:
                        collector:
                          description: |-
                            Who reads it. `auto`, the default: a sidecar where that can read its pod's log folder, and otherwise the node
                            agent. `node`: the agent alone. `sidecar`: a sidecar alone, by the log folder or else the pod log API.
                          enum:
                          - auto
                          - node
                          - sidecar
                          type: string
                        containers:
                          description: 'The containers to read. Default: all of them, init containers included.'
                          items:
                            maxLength: 63
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        multiline:
                          default: {}
                          description: How lines are joined into events.
                          properties:
                            mode:
                              description: |-
                                `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
                                `none` makes each line an event.
                              enum:
                              - auto
                              - none
                              - null
                              nullable: true
                              type: string
                            start:
                              description: A regular expression that the first line of each event matches.
                              nullable: true
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: takes mode or start, not both
                            rule: '!(has(self.mode) && has(self.start))'
                      type: object
                    syslog:
                      description: Listens for syslog, as in RFC 5424 and RFC 3164.
                      nullable: true
                      properties:
                        bind:
                          description: 'The address to listen on. Plain hosts only. Default: `127.0.0.1`.'
                          format: ip
                          nullable: true
                          type: string
                        listenOn:
                          default: sidecar
                          description: |-
                            `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
                            `aggregator` listens behind the pipeline's Service.
                          enum:
                          - sidecar
                          - aggregator
                          type: string
                        port:
                          description: The port.
                          format: uint16
                          maximum: 65535.0
                          minimum: 1.0
                          type: integer
                        protocol:
                          default: tcp
                          description: '`udp` loses what comes faster than it can be stored, and cannot have `tls`.'
                          enum:
                          - tcp
                          - udp
                          type: string
                        tls:
                          description: Makes clients use TLS.
                          nullable: true
                          properties:
                            cert:
                              description: The certificate and its chain, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                            key:
                              description: The certificate's private key, as PEM.
                              properties:
                                env:
                                  description: An environment variable. Plain hosts only.
                                  nullable: true
                                  type: string
                                file:
                                  description: A file, which is read again when it changes. Plain hosts only.
                                  nullable: true
                                  type: string
                                secretKeyRef:
                                  description: A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
                                  nullable: true
                                  properties:
                                    key:
                                      description: The key within the Secret.
                                      maxLength: 253
                                      pattern: ^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$
                                      type: string
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                              x-kubernetes-validations:
                              - message: 'needs exactly one of: secretKeyRef, file, env'
                                rule: '[has(self.secretKeyRef), has(self.file), has(self.env)].exists_one(isSet, isSet)'
                          required:
                          - cert
                          - key
                          type: object
                      required:
                      - port
                      type: object
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one of: file, stdout, exec, avro, forward, http, netcat, otlp, syslog, kafka, events'
                    rule: '[has(self.file), has(self.stdout), has(self.exec), has(self.avro), has(self.forward), has(self.http), has(self.netcat), has(self.otlp), has(self.syslog), has(self.kafka), has(self.events)].exists_one(isSet, isSet)'
                maxItems: 64
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              transforms:
                description: What the aggregators do to each event, in order.
                items:
                  description: |-
                    One step that events go through: exactly one kind. An event that a step cannot handle goes on unchanged, with
                    the reason in `millrace.error`.
                  properties:
                    convert:
                      description: Turns text into numbers and booleans.
                      nullable: true
                      properties:
                        fields:
                          additionalProperties:
                            enum:
                            - int
                            - float
                            - bool
                            type: string
                          description: Each field's type. An empty value or `-` becomes null.
                          type: object
                      required:
                      - fields
                      type: object
                    drop:
                      additionalProperties: false
                      description: Discards the events that pass `when`.
                      nullable: true
                      type: object
                    json:
                      description: Parses a JSON object into fields.
                      nullable: true
                      properties:
                        field:
                          default: message
                          description: The field to parse.
                          type: string
                        keep:
                          default: false
                          description: Keeps the field after a successful parse.
                          type: boolean
                      type: object
                    logfmt:
                      description: Parses `key=value` pairs into fields.
                      nullable: true
                      properties:
                        field:
                          default: message
                          description: The field to parse.
                          type: string
                        keep:
                          default: false
                          description: Keeps the field after a successful parse.
                          type: boolean
                      type: object
                    parse:
                      description: Works out each line's form, and gives the events of every logger `message`, `level` and their own time.
                      nullable: true
                      properties:
                        zone:
                          description: |-
                            The zone of times that state no offset, such as `Europe/Berlin`. Without it they yield to the container runtime's
                            time, and are in UTC where there is none.
                          nullable: true
                          type: string
                      type: object
                    redact:
                      description: Replaces secrets wherever they occur.
                      nullable: true
                      properties:
                        field:
                          description: 'The one field to redact. Default: every field, at any depth.'
                          nullable: true
                          type: string
                        pattern:
                          description: A regular expression for what must not leave.
                          nullable: true
                          type: string
                        preset:
                          description: A built-in pattern.
                          enum:
                          - email
                          - card
                          - bearer
                          - null
                          nullable: true
                          type: string
                        with:
                          default: '[redacted]'
                          description: What each match becomes. `$1` to `$9` stand for the pattern's groups, and `$$` for `$`.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'needs exactly one of: pattern, preset'
                        rule: has(self.pattern) != has(self.preset)
                    regex:
                      description: Makes a field of each group of a regular expression.
                      nullable: true
                      properties:
                        field:
                          default: message
                          description: The field to parse.
                          type: string
                        fields:
                          description: Names for the pattern's unnamed groups, in order. `""` leaves one out.
                          items:
                            type: string
                          type: array
                        keep:
                          default: false
                          description: Keeps the field after a successful parse.
                          type: boolean
                        pattern:
                          description: A regular expression in Perl's, Java's or Ruby's syntax. `(?<name>...)` becomes the field `name`.
                          nullable: true
                          type: string
                        preset:
                          description: A built-in pattern. Each captures the time as `time`, for a `timestamp` step.
                          enum:
                          - haproxy
                          - nginx
                          - apache
                          - log4j
                          - logback
                          - springBoot
                          - syslog
                          - klog
                          - null
                          nullable: true
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: 'needs exactly one of: pattern, preset'
                        rule: has(self.pattern) != has(self.preset)
                    remove:
                      description: Removes fields.
                      nullable: true
                      properties:
                        fields:
                          description: The fields to remove. `a.b` also reaches into an object.
                          items:
                            type: string
                          type: array
                      required:
                      - fields
                      type: object
                    rename:
                      description: Renames fields.
                      nullable: true
                      properties:
                        fields:
                          additionalProperties:
                            type: string
                          description: Each field's new name.
                          type: object
                        keep:
                          description: Keeps the fields under their old names too. Unlike `set`, that copies numbers and objects as they are.
                          type: boolean
                      required:
                      - fields
                      type: object
                    sample:
                      description: Keeps one event in so many.
                      nullable: true
                      properties:
                        by:
                          description: |-
                            Events with the same value of this field, such as `trace_id`, are kept or dropped together. Default, and for
                            events without it: the id.
                          nullable: true
                          type: string
                        oneIn:
                          description: One event in this many is kept.
                          format: uint32
                          minimum: 1.0
                          type: integer
                      required:
                      - oneIn
                      type: object
                    set:
                      description: Adds or replaces fields.
                      nullable: true
                      properties:
                        fields:
                          additionalProperties:
                            x-kubernetes-preserve-unknown-fields: true
                          description: Each field's template, number or boolean. Templates see the event as it was before this step.
                          type: object
                      required:
                      - fields
                      type: object
                    throttle:
                      description: Discards the events that a pod writes beyond a rate.
                      nullable: true
                      properties:
                        burst:
                          description: 'The events that may pass at once after a pause. Default: those of one second.'
                          format: uint32
                          minimum: 1.0
                          nullable: true
                          type: integer
                        by:
                          description: 'Each value of this field has the rate to itself. Default, and for events without it: the pod, or the host.'
                          nullable: true
                          type: string
                        perSecond:
                          description: The events that pass in a second, on each aggregator. It may be a fraction.
                          format: double
                          type: number
                      required:
                      - perSecond
                      type: object
                    timestamp:
                      description: Takes the event's time from a field.
                      nullable: true
                      properties:
                        field:
                          default: time
                          description: The field that holds the time. It is removed after a successful parse.
                          type: string
                        format:
                          description: 'A strftime format. Default: the common spellings, and seconds to nanoseconds since 1970.'
                          nullable: true
                          type: string
                        zone:
                          default: UTC
                          description: 'The zone of times that state no offset: a name such as `Europe/Berlin`, or an offset such as `+08:00`.'
                          type: string
                      type: object
                    when:
                      description: Limits the step to the events that pass this test.
                      nullable: true
                      properties:
                        all:
                          description: Holds if all of these tests do.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        any:
                          description: Holds if any of these tests does.
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        equals:
                          description: Holds if the field's text is this.
                          x-kubernetes-preserve-unknown-fields: true
                        exists:
                          description: Holds if the field is there and not null; with `false`, if it is not.
                          nullable: true
                          type: boolean
                        field:
                          description: The field to test, such as `level`, `user.id` or `kubernetes.container_name`.
                          nullable: true
                          type: string
                        glob:
                          description: 'Fluentd''s tag match: `*` is one dotted part, `**` any number of parts, and `{a,b}` either.'
                          nullable: true
                          type: string
                        in:
                          description: Holds if the field's text is one of these.
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                        matches:
                          description: Holds if this regular expression is found in the field.
                          nullable: true
                          type: string
                        not:
                          description: Holds if this test does not.
                          nullable: true
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: 'needs exactly one of: parse, json, logfmt, regex, timestamp, set, rename, convert, remove, redact, drop, sample, throttle'
                    rule: '[has(self.parse), has(self.json), has(self.logfmt), has(self.regex), has(self.timestamp), has(self.set), has(self.rename), has(self.convert), has(self.remove), has(self.redact), has(self.drop), has(self.sample), has(self.throttle)].exists_one(isSet, isSet)'
                maxItems: 128
                type: array
            required:
            - sinks
            - sources
            type: object
          status:
            description: What the operator last saw. Rates and lags are updated only when they change by a good part.
            nullable: true
            properties:
              aggregatorNamespace:
                description: Where the aggregators of a `ClusterLogPipeline` are, with the Secrets that it names.
                nullable: true
                type: string
              conditions:
                default: []
                description: |-
                  `Ready`: the pipeline is valid, all of its aggregators run this generation, and a node agent reports wherever
                  one is needed. `Delivering`: no sink is failing. `Collecting`: every matching pod has a sidecar or an agent that
                  can do what this generation asks. A loss makes one of the last two false for an hour.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              eventsPerSecond:
                default: 0
                description: Events arriving at the aggregators.
                format: int64
                type: integer
              lagSeconds:
                default: 0
                description: How long the oldest undelivered event has been queued.
                format: int64
                type: integer
              lostBytes:
                default: 0
                description: Bytes of files that were gone before those sidecars could read them.
                format: int64
                type: integer
              lostEvents:
                default: 0
                description: Events that the running aggregators, and the sidecars that reported to them, have counted as lost.
                format: int64
                type: integer
              nodesWithoutAgent:
                default: []
                description: The first few nodes with pods for the node agent, from which no agent reports.
                items:
                  type: string
                type: array
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              pods:
                default: ''
                description: Pods that a sidecar or the node agent reads, out of those that match and have not opted out, as in `3/4`.
                type: string
              podsToRestart:
                default: []
                description: The first few pods whose sidecars lack a folder, a Secret or a setting that the pipeline now needs.
                items:
                  type: string
                type: array
              podsWithoutSidecar:
                default: []
                description: The first few pods that need a sidecar and have none.
                items:
                  type: string
                type: array
              readyAggregators:
                default: 0
                description: The number of aggregators that accept events.
                format: int32
                type: integer
              replicas:
                default: 0
                description: The number of aggregator pods.
                format: int32
                type: integer
              selector:
                default: ''
                description: The aggregator pods' label selector, for autoscalers.
                type: string
              sinks:
                default: []
                description: Each sink's state.
                items:
                  properties:
                    deadLetters:
                      default: 0
                      description: Events that it refused, and that `millrace replay` can send again.
                      format: int64
                      type: integer
                    error:
                      description: Why it is failing.
                      nullable: true
                      type: string
                    held:
                      default: 0
                      description: Events that are set aside until their destination takes them, as while an index is blocked.
                      format: int64
                      type: integer
                    lagSeconds:
                      default: 0
                      description: How long its oldest undelivered event has been queued.
                      format: int64
                      type: integer
                    name:
                      default: ''
                      description: The sink's name.
                      type: string
                  type: object
                type: array
              stdout:
                default: ''
                description: |-
                  How the pods' output is read: by the `Agent`, or by sidecars from the `NodeFolder` or the `LogApi` (which can
                  miss lines).
                type: string
            type: object
        required:
        - spec
        title: ClusterLogPipeline
        type: object
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.aggregator.replicas
        statusReplicasPath: .status.replicas
      status: {}
