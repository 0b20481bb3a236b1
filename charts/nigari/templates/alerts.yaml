{{- $rule := .Values.metrics.prometheusRule }}
{{- if $rule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "nigari.fullname" . | quote }}
  namespace: {{ .Values.metrics.serviceMonitor.namespace | default .Release.Namespace | quote }}
  labels: {{- include "nigari.mergeLabels" (list (include "nigari.labels" .) $rule.labels) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
