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
    resourceNames:
      - terminals.dashboard.gardener.cloud
      - accesspolicies.nigari.dev
      - accessrequests.nigari.dev
      - recordings.nigari.dev
      - recordingparts.nigari.dev
      - recordingkeys.nigari.dev
      - shellwatches.nigari.dev
    verbs: [get, list, watch, create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [watcher.nigari.dev, recordings.nigari.dev, recorded-entry.nigari.dev]
    verbs: [get, create, patch]
  - apiGroups: [nigari.dev]
    resources: [recordings, recordingparts]
    verbs: [get, list, create, patch, delete]
  - apiGroups: [nigari.dev]
    resources: [shellwatches]
    verbs: [list, watch, create, delete]
  - apiGroups: [nigari.dev]
    resources: [shellwatches/status]
    verbs: [patch]
  - apiGroups: [nigari.dev]
    resources: [recordingkeys]
    verbs: [get, create, update]
  - apiGroups: [nigari.dev]
    resources: [accesspolicies]
    verbs: [get, list, watch]
  - apiGroups: [nigari.dev]
    resources: [accessrequests]
    verbs: [get, list, watch, delete]
  - apiGroups: [nigari.dev]
    resources: [accessrequests/status]
    verbs: [patch]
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
    resourceNames: [terminal-webhook-authority, nigari-signing-key]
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
