# `cargo xtask generate` makes this from the chart.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nigari-default-access
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [nigari.dev]
    resources: [accessrequests]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [dashboard.gardener.cloud]
    resources: [terminals]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nigari-default-watcher
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [nigari.dev]
    resources: [recordings]
    verbs: [get, list, end]
  - apiGroups: [nigari.dev]
    resources: [shellwatches]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nigari-default-auditor
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [nigari.dev]
    resources: [recordings, recordingparts, recordingkeys, accessrequests, accesspolicies]
    verbs: [get, list]
