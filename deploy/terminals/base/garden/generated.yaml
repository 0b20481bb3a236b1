# `cargo xtask generate` makes this from the chart.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "nigari-terminals"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [dashboard.gardener.cloud]
    resources: [terminals]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [dashboard.gardener.cloud]
    resources: [terminals/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events, serviceaccounts/token]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces, pods, secrets, serviceaccounts]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, rolebindings, roles]
    verbs: [delete]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch, create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [terminal-mutating-webhook-configuration, terminal-validating-webhook-configuration]
    verbs: [get, update]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [terminals.dashboard.gardener.cloud, recordings.nigari.dev, recordingparts.nigari.dev]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [nigari.dev]
    resources: [recordings, recordingparts]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [core.gardener.cloud]
    resources: [projects]
    verbs: [get, list, patch]
  - apiGroups: [core.gardener.cloud]
    resources: [shoots]
    verbs: [get, list, watch]
  - apiGroups: [core.gardener.cloud]
    resources: [shoots/adminkubeconfig]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "nigari-terminals"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "nigari-terminals"
subjects:
  - kind: ServiceAccount
    name: "nigari-terminals"
    namespace: "terminal-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "nigari-terminals"
  namespace: "terminal-system"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [terminal-webhook-authority]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "nigari-terminals"
  namespace: "terminal-system"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "nigari-terminals"
subjects:
  - kind: ServiceAccount
    name: "nigari-terminals"
    namespace: "terminal-system"
