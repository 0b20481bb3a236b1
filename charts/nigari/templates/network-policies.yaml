{{- /* They limit only what comes in. Probes, scrapes and the API server's calls come from addresses that no selector names. */}}
{{- define "nigari.admitPorts" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .namespace }}
  labels: {{- include "nigari.labels" .root | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "nigari.identity" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range .ports }}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $name := include "nigari.fullname" . }}
{{- if include "nigari.runsTerraform" . }}
{{- $ports := .Values.pushWebhook.enabled | ternary (list 8080 9440 9292) (list 8080 9440) }}
{{- include "nigari.admitPorts" (dict "root" . "name" (print $name "-manager") "namespace" .Release.Namespace "component" "manager" "ports" $ports) }}
{{- range $namespace := include "nigari.runnerNamespaces" . | fromJsonArray }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-runners
  namespace: {{ quote $namespace }}
  labels: {{- include "nigari.labels" $ | nindent 4 }}
spec:
  {{- /* A pod template cannot change this label, and tofu-controller's runners do not have it. */}}
  podSelector:
    matchExpressions:
      - {key: nigari.dev/run-uid, operator: Exists}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
          podSelector:
            matchLabels: {{- include "nigari.selector" $ | nindent 14 }}
            matchExpressions:
              - {key: nigari.dev/run-uid, operator: DoesNotExist}
      ports:
        - {port: 30000, protocol: TCP}
{{- end }}
{{- end }}
{{- if .Values.console.enabled }}
{{- include "nigari.admitPorts" (dict "root" . "name" (print $name "-console") "namespace" .Release.Namespace "component" "console" "ports" (list 8080)) }}
{{- end }}
{{- if include "nigari.terminals.runtime" . }}
{{- $server := (include "nigari.terminals.config" . | fromJson).server }}
{{- include "nigari.admitPorts" (dict "root" . "name" (include "nigari.terminals.name" .) "namespace" .Values.terminals.namespace "component" "terminals" "ports" (list 9443 $server.metrics.port $server.healthProbes.port)) }}
{{- end }}
{{- end }}
