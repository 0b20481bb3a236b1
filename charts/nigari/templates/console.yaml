{{- /* It acts only with each person's own token, so its account may do no more than keep the list of logouts. */}}
{{- $c := .Values.console }}
{{- if $c.enabled }}
{{- $name := print (include "nigari.fullname" .) "-console" }}
{{- $selector := print (include "nigari.identity" .) "\napp.kubernetes.io/component: console" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-logouts
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
{{- if .Values.rbac.create }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "configmaps") "resourceNames" (list (print $name "-logouts")) "verbs" (list "get" "list" "watch" "patch") }}
{{- include "nigari.grant" (dict "root" . "name" $name "account" $name "namespace" .Release.Namespace "rules" (toYaml (list $rule))) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nigari.labels" . | nindent 4 }}
    app.kubernetes.io/component: console
spec:
  replicas: {{ int $c.replicaCount }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nigari.mergeLabels" (list $selector .Values.podLabels) | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "nigari.podSettings" . | nindent 6 }}
      containers:
        - name: console
          {{- include "nigari.containerSettings" . | nindent 10 }}
          command: [/usr/local/bin/nigari, console, --shared, --listen=:8080]
          args:
            - --logouts={{ .Release.Namespace }}/{{ $name }}-logouts
            {{- range (.Values.terminals.config | default dict).checkNetworks }}
            - {{ print "--check-networks=" . | quote }}
            {{- end }}
            {{- with $c.url }}
            - {{ print "--url=" . | quote }}
            {{- end }}
            {{- with $c.oidc.issuer }}
            - {{ print "--oidc-issuer=" . | quote }}
            - {{ print "--oidc-client-id=" (include "nigari.text" $c.oidc.clientID) | quote }}
            - {{ print "--oidc-scopes=" (join "," $c.oidc.scopes) | quote }}
            - {{ print "--oidc-optional-scopes=" (join "," ($c.oidc.optionalScopes | default list)) | quote }}
            {{- end }}
            {{- range $key, $value := $c.oidc.parameters }}
            - {{ print "--oidc-parameter=" $key "=" $value | quote }}
            {{- end }}
            {{- if $c.oidc.useAccessToken }}
            - --oidc-use-access-token
            {{- end }}
            {{- if $c.oidc.caConfigMap }}
            - --oidc-ca-file=/etc/nigari/oidc/ca.crt
            {{- end }}
          {{- with $c.archiveEnvSecret }}
            - {{ print "--archive-url=" $.Values.archive.url | quote }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          env:
            {{- /* The rest of extraEnv may hold the manager's credentials. */}}
            {{- range $key := list "HTTPS_PROXY" "NO_PROXY" "https_proxy" "no_proxy" }}
            {{- with get ($.Values.extraEnv | default dict) $key }}
            - {name: {{ $key }}, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with $c.oidc.secretName }}
            - name: NIGARI_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: clientSecret}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
      {{- with $c.oidc.caConfigMap }}
          volumeMounts:
            - {name: oidc-ca, mountPath: /etc/nigari/oidc, readOnly: true}
      volumes:
        - name: oidc-ca
          configMap: {name: {{ quote . }}}
      {{- end }}
{{- end }}
