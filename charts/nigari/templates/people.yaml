{{- /* Roles to bind people to, each in a namespace or in the whole cluster. */}}
{{- if and (include "nigari.runsTerraform" .) .Values.rbac.create }}
{{- range $role := list "viewer" "approver" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nigari.sharedName" $ }}-{{ $role }}
  labels: {{- include "nigari.labels" $ | nindent 4 }}
rules:
  - apiGroups: [infra.contrib.fluxcd.io]
    resources: [terraforms]
    verbs: [get, list, watch]
  - apiGroups: [nigari.dev]
    resources: [runs, planviews, approvals]
    verbs: [get, list, watch]
  {{- if eq $role "approver" }}
  - apiGroups: [nigari.dev]
    resources: [approvals]
    verbs: [create, delete]
  {{- end }}
{{- end }}
{{- end }}
