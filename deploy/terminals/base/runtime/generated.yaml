# `cargo xtask generate` makes this from the chart.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nigari-terminals
  namespace: "terminal-system"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
data:
  config.yaml: |
    access:
      image: nigari-shell:0.1.0
      namespace: terminals
    leaderElection:
      resourceNamespace: terminal-system
    policy:
      deniedNamespaces:
      - nigari-trust
      - terminal-system
    server:
      healthProbes:
        port: 8081
      metrics:
        port: 8443
---
apiVersion: v1
kind: Service
metadata:
  name: nigari-terminals
  namespace: "terminal-system"
  labels:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: "nigari"
    app.kubernetes.io/instance: "nigari"
    app.kubernetes.io/component: terminals
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
    - {name: metrics, port: 8443, targetPort: metrics, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nigari-terminals
  namespace: "terminal-system"
  labels:
    app.kubernetes.io/component: terminals
    app.kubernetes.io/instance: nigari
    app.kubernetes.io/name: nigari
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "nigari"
      app.kubernetes.io/instance: "nigari"
      app.kubernetes.io/component: terminals
  template:
    metadata:
      labels:
        app.kubernetes.io/component: terminals
        app.kubernetes.io/instance: nigari
        app.kubernetes.io/name: nigari
      annotations:
        nigari.dev/config: 2cff16fafc5ce92f39bc18daf9fafd4b1a0dcc83b4f8a3e61e8511f06b75cf9a
    spec:
      serviceAccountName: nigari-terminals
      automountServiceAccountToken: true
      securityContext:
        fsGroup: 1337
      volumes:
        - name: config
          configMap: {name: nigari-terminals}
      containers:
        - name: manager
          image: "nigari:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {"limits":{"cpu":"1000m","memory":"1Gi"},"requests":{"cpu":"200m","memory":"64Mi"}}
          securityContext: {"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":true,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
          command: [/manager]
          args:
            - --webhook-service=terminal-system/nigari-terminals
            - --zap-encoder=json
            - --zap-log-level=info
            - --apply-terminal-crd
          ports:
            - {name: webhook, containerPort: 9443, protocol: TCP}
            - {name: metrics, containerPort: 8443, protocol: TCP}
            - {name: healthz, containerPort: 8081, protocol: TCP}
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
