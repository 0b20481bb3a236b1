{{/*
A role and its binding to one ServiceAccount. Takes a dict: root, name, rules (YAML), account,
and optionally accountNamespace, annotations (YAML) and namespace, without which it is cluster-wide.
With user, that user is bound in the account's place.
*/}}
{{- define "nigari.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- include "nigari.grant.metadata" . | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- include "nigari.grant.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  {{- if .user }}
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: {{ quote .user }}
  {{- else }}
  - kind: ServiceAccount
    name: {{ quote .account }}
    namespace: {{ .accountNamespace | default .root.Release.Namespace | quote }}
  {{- end }}
{{- end }}

{{- define "nigari.grant.metadata" -}}
name: {{ quote .name }}
{{- with .namespace }}
namespace: {{ quote . }}
{{- end }}
labels: {{- include "nigari.labels" .root | nindent 2 }}
{{- with .annotations }}
annotations: {{- . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Either manager, to record shells and serve their watchers. It only rehearses creating a watch. */}}
{{- define "nigari.rules.record" -}}
- apiGroups: [nigari.dev]
  resources: [recordings, recordingparts]
  verbs: [get, list, create, patch, delete]
- apiGroups: [nigari.dev]
  resources: [shellwatches]
  verbs: [list, watch, create, delete]
- apiGroups: [nigari.dev]
  resources: [shellwatches/status]
  verbs: [patch]
{{- end }}

{{/* The manager, in each namespace that it serves. */}}
{{- define "nigari.rules.reconcile" -}}
- apiGroups: [infra.contrib.fluxcd.io]
  resources: [terraforms]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [infra.contrib.fluxcd.io]
  resources: [terraforms/status]
  verbs: [update, patch]
- apiGroups: [infra.contrib.fluxcd.io]
  resources: [terraforms/finalizers]
  verbs: [update]
- apiGroups: [nigari.dev]
  resources: [runs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [nigari.dev]
  resources: [runs/status]
  verbs: [patch]
- apiGroups: [nigari.dev]
  resources: [planviews]
  verbs: [get, create, patch, delete]
{{- /* It only ever rehearses `create`, to see that a false name is refused. */}}
- apiGroups: [nigari.dev]
  resources: [approvals]
  verbs: [list, watch, create, deletecollection]
- apiGroups: [nigari.dev]
  resources: [promotions]
  verbs: [list, watch, create, delete]
- apiGroups: [nigari.dev]
  resources: [terraformsets]
  verbs: [get, list, watch, patch]
- apiGroups: [nigari.dev]
  resources: [terraformsets/status, promotions/status, notifiers/status]
  verbs: [update, patch]
- apiGroups: [nigari.dev]
  resources: [notifiers]
  verbs: [list, watch]
{{ include "nigari.rules.record" . }}
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [gitrepositories, ocirepositories, buckets]
  verbs: [get, list, watch, patch]
{{- if .Values.branchPlanner.enabled }}
- apiGroups: [source.toolkit.fluxcd.io]
  resources: [gitrepositories]
  verbs: [create, update, delete]
{{- end }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [get, create]
{{- /* To see that a pool's pod has the identity that a new one would get. */}}
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get]
{{- /* Notifiers send what Events say. */}}
- apiGroups: [""]
  resources: [events]
  verbs: [create, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [create, delete]
{{- /* To release the state lock of a runner that is gone. */}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{/* The manager, on what is in no namespace. */}}
{{- define "nigari.rules.clusterWide" -}}
- apiGroups: [nigari.dev]
  resources: [guardpolicies]
  verbs: [list, watch]
- apiGroups: [nigari.dev]
  resources: [recordingkeys]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
{{- /* To ask whether a set's account may write members in another namespace. */}}
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [approver.nigari.dev, promoter.nigari.dev]
  verbs: [get]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - terraforms.infra.contrib.fluxcd.io
    - runs.nigari.dev
    - approvals.nigari.dev
    - guardpolicies.nigari.dev
    - planviews.nigari.dev
    - gitrepositories.source.toolkit.fluxcd.io
    - ocirepositories.source.toolkit.fluxcd.io
    - buckets.source.toolkit.fluxcd.io
  verbs: [get, list, watch]
{{- end }}

{{/* A server-side apply names its object, so here even `create` can be limited by name. */}}
{{- define "nigari.rules.writeCrds" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - terraforms.infra.contrib.fluxcd.io
    - runs.nigari.dev
    - approvals.nigari.dev
    - guardpolicies.nigari.dev
    - planviews.nigari.dev
    - terraformsets.nigari.dev
    - promotions.nigari.dev
    - notifiers.nigari.dev
    - recordings.nigari.dev
    - recordingparts.nigari.dev
    - recordingkeys.nigari.dev
    - shellwatches.nigari.dev
  verbs: [get, list, watch, create, patch]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [approver.nigari.dev, promoter.nigari.dev, break-glass.nigari.dev, rejection.nigari.dev, restored-from.nigari.dev, watcher.nigari.dev, recordings.nigari.dev, recorded-entry.nigari.dev]
  verbs: [create, patch]
{{- end }}

{{- define "nigari.rules.leader" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames:
    - 1953de50.contrib.fluxcd.io
    {{- range .Values.shards }}
    - {{ print "sharding.fluxcd.io/key=" . | sha256sum | trunc 8 }}.1953de50.contrib.fluxcd.io
    {{- end }}
  verbs: [get, update]
{{- if .Values.pushWebhook.enabled }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [nigari-pushes]
  verbs: [patch]
{{- end }}
{{- end }}

{{/* The installation's keys, and the copies of states. */}}
{{- define "nigari.rules.trust" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, create, update, patch, delete]
{{- end }}

{{/* The calls that OpenTofu's kubernetes backend makes: state in Secrets, locks in Leases. */}}
{{- define "nigari.rules.runner" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, create, update, delete]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update, delete]
{{- end }}
