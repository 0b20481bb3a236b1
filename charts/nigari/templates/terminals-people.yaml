{{- /* Roles to bind people to, each in a namespace or in the whole cluster. Break-glass sessions are watched and audited too. */}}
{{- define "nigari.personsRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nigari.sharedName" .root }}-{{ .name }}
  labels: {{- include "nigari.labels" .root | nindent 4 }}
rules:
{{- end }}

{{- if and .Values.rbac.create (or (include "nigari.terminals.garden" .) (include "nigari.runsTerraform" .)) }}
{{- if include "nigari.terminals.garden" . }}
{{- include "nigari.personsRole" (dict "root" . "name" "access") }}
  - apiGroups: [nigari.dev]
    resources: [accessrequests]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [dashboard.gardener.cloud]
    resources: [terminals]
    verbs: [get, list, watch, create, patch]
{{- end }}
{{- include "nigari.personsRole" (dict "root" . "name" "watcher") }}
  - apiGroups: [nigari.dev]
    resources: [recordings]
    verbs: [get, list, end]
  - apiGroups: [nigari.dev]
    resources: [shellwatches]
    verbs: [get, list, watch, create, patch, delete]
{{- include "nigari.personsRole" (dict "root" . "name" "auditor") }}
  - apiGroups: [nigari.dev]
    resources: [recordings, recordingparts, recordingkeys, accessrequests, accesspolicies]
    verbs: [get, list]
{{- end }}
