{{- if include "nigari.terminals.runtime" . }}
{{- $t := .Values.terminals }}
{{- $name := include "nigari.terminals.name" . }}
{{- $config := include "nigari.terminals.config" . | fromJson }}
{{- $archive := $t.archive | default dict }}
{{- $isRemote := eq $t.deployment "runtime" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ quote $t.namespace }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
data:
  config.yaml: | {{- toYaml $config | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote $t.namespace }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
  {{- with $t.serviceAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector: {{- include "nigari.terminals.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
    - {name: metrics, port: 8443, targetPort: metrics, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ quote $t.namespace }}
  {{- $labels := print (include "nigari.labels" .) "\napp.kubernetes.io/component: terminals" }}
  labels: {{- include "nigari.mergeLabels" (list $labels .Values.deploymentLabels) | nindent 4 }}
spec:
  replicas: {{ int $t.replicaCount }}
  selector:
    matchLabels: {{- include "nigari.terminals.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nigari.mergeLabels" (list (include "nigari.terminals.selector" .) .Values.podLabels) | nindent 8 }}
      {{- /* The file is read once, so a change needs new pods. */}}
      annotations: {{- merge (dict "nigari.dev/config" (toJson $config | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not $isRemote }}
      {{- include "nigari.podSettings" . | nindent 6 }}
      {{- with (.Values.affinity | default dict).nodeAffinity }}
      affinity:
        nodeAffinity: {{- toYaml . | nindent 10 }}
      {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- with $t.certificateSecret }}
        - name: certificate
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if $archive.url }}
        - name: archive-keys
          secret: {secretName: {{ required "terminals.archive.url needs terminals.archive.keySecret" $archive.keySecret | quote }}}
        {{- else if or $archive.keySecret $archive.envSecret }}
        {{- fail "the Secrets of terminals.archive need its url" }}
        {{- end }}
        {{- if $isRemote }}
        - name: garden
          secret: {secretName: {{ quote $t.gardenSecret }}}
        {{- end }}
      containers:
        - name: manager
          {{- include "nigari.containerSettings" . | nindent 10 }}
          command: [/manager]
          args:
            {{- if or $isRemote $t.webhookURL }}
            - {{ print "--webhook-url=" ($t.webhookURL | default (printf "https://%s.%s.svc" $name $t.namespace)) | quote }}
            {{- else }}
            - --webhook-service={{ $t.namespace }}/{{ $name }}
            {{- end }}
            - --zap-encoder={{ .Values.logEncoding }}
            - --zap-log-level={{ get (dict "trace" "debug" "warn" "info") .Values.logLevel | default .Values.logLevel }}
            {{- if $t.installCRD }}
            - --apply-terminal-crd
            {{- end }}
            {{- if $isRemote }}
            - --kubeconfig=/var/run/secrets/garden/kubeconfig
            {{- end }}
            {{- with $archive.url }}
            - {{ print "--archive-url=" . | quote }}
            - --archive-key-file=/etc/nigari/archive/keys
            {{- end }}
          {{- with $archive.envSecret }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- range $name, $value := . }}
            - name: {{ quote $name }}
              value: {{ include "nigari.text" $value | quote }}
            {{- end }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: 9443, protocol: TCP}
            - {name: metrics, containerPort: {{ int $config.server.metrics.port }}, protocol: TCP}
            - {name: healthz, containerPort: {{ int $config.server.healthProbes.port }}, protocol: TCP}
          startupProbe:
            httpGet: {path: /healthz, port: healthz}
            periodSeconds: 1
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: healthz}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: healthz}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - {name: config, mountPath: /etc/terminal-controller-manager, readOnly: true}
            {{- if $archive.url }}
            - {name: archive-keys, mountPath: /etc/nigari/archive, readOnly: true}
            {{- end }}
            {{- if $t.certificateSecret }}
            - {name: certificate, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
            {{- end }}
            {{- if $isRemote }}
            - {name: garden, mountPath: /var/run/secrets/garden, readOnly: true}
            {{- end }}
{{- end }}
