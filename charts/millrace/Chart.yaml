apiVersion: v2
name: millrace
description: A log pipeline for Kubernetes that loses no line and doubles none
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars and ValidatingAdmissionPolicy.
kubeVersion: ">=1.30.0-0"
keywords: [logging, elasticsearch, opensearch, hbase, hdfs, flume, fluentd]
