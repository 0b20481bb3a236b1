# `cargo xtask generate` makes this from the chart.
---
apiVersion: v1
kind: Namespace
metadata:
  name: "terminals"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: terminal
  namespace: "terminals"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: terminal-defaults
  namespace: "terminals"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
data:
  image: "nigari-shell:0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "nigari-shells"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, secrets, serviceaccounts]
    verbs: [get, watch, create, update, delete]
  - apiGroups: [""]
    resources: [pods/attach, pods/exec, serviceaccounts/token]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [services, pods/log]
    verbs: [get]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings, roles]
    verbs: [get, create, update, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, roles]
    verbs: [get, bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "nigari-shells"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "nigari-shells"
subjects:
  - kind: ServiceAccount
    name: "terminal"
    namespace: "terminals"
