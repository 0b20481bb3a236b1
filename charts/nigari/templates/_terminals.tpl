{{/* Each of these three is empty for "no". */}}
{{- define "nigari.runsTerraform" -}}
{{ if and .Values.terraform.enabled (not (and .Values.terminals.enabled (eq .Values.terminals.deployment "garden"))) }}true{{ end }}
{{- end }}

{{- define "nigari.terminals.runtime" -}}
{{ if and .Values.terminals.enabled (ne .Values.terminals.deployment "garden") }}true{{ end }}
{{- end }}

{{- define "nigari.terminals.garden" -}}
{{ if and .Values.terminals.enabled (ne .Values.terminals.deployment "runtime") }}true{{ end }}
{{- end }}

{{- define "nigari.terminals.name" -}}
{{ include "nigari.fullname" . }}-terminals
{{- end }}

{{- define "nigari.terminals.selector" -}}
{{ include "nigari.identity" . }}
app.kubernetes.io/component: terminals
{{- end }}

{{/* The configuration file. */}}
{{- define "nigari.terminals.config" -}}
{{- $t := .Values.terminals -}}
{{- $policy := dict "deniedNamespaces" (list .Values.trustNamespace $t.namespace) -}}
{{- $ours := dict "leaderElection" (dict "resourceNamespace" $t.namespace) "policy" $policy "server" (dict "healthProbes" (dict "port" 8081) "metrics" (dict "port" 8443)) -}}
{{- $_ := set $ours "access" (dict "namespace" $t.shells.namespace "image" (include "nigari.image" (list . $t.shells.image))) -}}
{{ mergeOverwrite $ours (deepCopy ($t.config | default dict)) | toJson }}
{{- end }}

{{/* Takes (list $ NAME). Helm refuses a namespace that is not this release's. */}}
{{- define "nigari.keptNamespace" -}}
{{- $root := first . -}}
{{- $existing := lookup "v1" "Namespace" "" (last .) -}}
{{- if and (ne (last .) $root.Release.Namespace) (or (not $existing) (include "nigari.owns" (list $root $existing))) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ last . | quote }}
  labels: {{- include "nigari.labels" $root | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}
{{- end }}

{{/* The Terminal manager, throughout the garden. */}}
{{- define "nigari.rules.terminals" -}}
{{- $config := include "nigari.terminals.config" . | fromJson -}}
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
{{- /* For the objects of a Terminal whose ServiceAccount credential is gone. */}}
- apiGroups: [""]
  resources: [namespaces, pods, secrets, serviceaccounts]
  verbs: [delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings, rolebindings, roles]
  verbs: [delete]
{{- if or $config.honourKubeconfigSecretRefHostCluster $config.honourKubeconfigSecretRefTargetCluster }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
{{- end }}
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
{{- if .Values.terminals.installCRD }}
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
{{- end }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  resourceNames: [watcher.nigari.dev, recordings.nigari.dev, recorded-entry.nigari.dev]
  verbs: [get{{ if .Values.terminals.installCRD }}, create, patch{{ end }}]
{{ include "nigari.rules.record" . }}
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
{{- end }}

{{/* The Lease, the ledger, the webhooks' authority and the signing key. */}}
{{- define "nigari.rules.terminalsAtHome" -}}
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
{{- end }}

{{/* A credential that can make any Terminal on this cluster. */}}
{{- define "nigari.rules.shells" -}}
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
{{- end }}
