{{- if and (include "nigari.runsTerraform" .) .Values.pushWebhook.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "nigari.fullname" . }}-pushes
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
spec:
  selector: {{- include "nigari.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: pushes, protocol: TCP}
{{- end }}
