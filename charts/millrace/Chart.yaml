apiVersion: v2
name: millrace
description: Collects the logs of Kubernetes pods, parses them, and delivers them through restarts and outages
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars and ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
keywords: [logging, elasticsearch, opensearch, hbase, hdfs, flume, fluentd]
