# tofu-controller 0.16's values keep their names and meaning. docs/switching.md lists the exceptions.

# No image is published: build them with `cargo xtask image`. An empty tag is the chart's version.
image:
  repository: nigari
  tag: ""
  pullPolicy: IfNotPresent
# Given to the manager, the CRD job and the runners' ServiceAccounts. Each namespace needs a copy.
imagePullSecrets: []

runner:
  # Any image with `tofu` or `terraform` in it.
  image:
    repository: nigari-runner
    tag: ""
  # How long a runner pod may take to start.
  creationTimeout: 5m
  pool:
    # How many started pods may wait for one namespace's next runs. With 0, none does.
    size: 2
    # How long after its last run a pool is kept.
    idleTimeout: 10m
  grpc:
    # In MiB.
    maxMessageSize: 4
  serviceAccount:
    create: true
    # Empty means tf-runner, which is also the default of a Terraform's spec.serviceAccountName.
    name: ""
    annotations: {}
    # The namespaces with Terraform objects. They must exist. Unset means flux-system, if it does.
    allowedNamespaces: null
    # Also allow the release's namespace. A module that runs there can take the manager's identity.
    includeReleaseNamespace: true

# Create or update the CRDs in a job before each install and upgrade.
installCRDs: true
# Holds the certificate authority. It is created if missing, and never deleted.
trustNamespace: nigari-trust
# With false, the manager serves the release's namespace alone.
watchAllNamespaces: true
allowCrossNamespaceRefs: false
# Let objects ask for a shell in their runner.
allowBreakTheGlass: false
# Which plan of an object from tofu-controller waits even under auto: first-change, first-plan or none.
adoptionHold: first-change
# Where Events are posted. Unset means Flux's notification controller, if Flux has one; "" is nowhere.
eventsAddress: null
# If not empty, the only networks that sources, downloads, webhooks and health checks may reach.
checkNetworks: []
# What each namespace may store. docs/tenancy.md says what happens past that.
logBudgetMiB: 256
# For backups, and again for the copies of states in the trust namespace. With 0, neither is made.
backupBudgetMiB: 256
planBudgetMiB: 512
# In the manager's /tmp.
sourceBudgetMiB: 4096
# How long the copy of a state outlives its deleted object.
stateRetention: 720h
# A bucket for states, objects, Runs, logs and events. See docs/state.md.
archive:
  # Such as s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX.
  url: ""
  # A Secret whose key `keys` has the keys that states are encrypted with.
  keySecret: ""
  # A Secret with the bucket's environment variables, such as AWS_ACCESS_KEY_ID.
  envSecret: ""
  retention: 2160h
# Runs at once.
concurrency: 24
# Runs at once in one namespace. Unset is no limit.
concurrencyPerNamespace: null
# More or less for some namespaces, such as prod: {weight: 3, ceiling: 8, storage: 2}.
namespaceShares: {}
# How long a run keeps its slot while its runner is silent, or its plan cannot be claimed.
idleSlotTimeout: 2m
networkPolicy:
  # Admit only the manager to runners, and only the ports that they serve to Nigari's other pods.
  enabled: true
  # Where Flux's policies must admit a manager from another namespace. Unset means flux-system, if
  # it has those policies; "" is nowhere.
  fluxNamespace: null
# Divide the namespaces among the manager's replicaCount pods, so that none stands by.
autoShard: false
# A further manager for each of these values of the label sharding.fluxcd.io/key.
shards: []
# What cached providers and engines may take in the manager's /tmp. With 0, runners fetch their own providers.
downloadCacheMiB: 2048
# The public registries whose providers are cached, each as HOST or HOST=URL. Empty means OpenTofu's and Terraform's.
providerRegistries: []
# Where the releases for spec.engine and spec.terragrunt.version are. Empty means their makers' own.
tofuMirror: ""
terraformMirror: ""
terragruntMirror: ""
# Armoured OpenPGP keys that may sign those releases, besides their makers'.
mirrorKeys: ""
# trace, debug, info, warn or error.
logLevel: info
# json or console.
logEncoding: json

# Plans for pull requests. docs/pull-requests.md has the ConfigMap and the credentials.
branchPlanner:
  enabled: false
  # [NAMESPACE/]NAME.
  configMap: branch-planner
  pollingInterval: 30s
  # The interval of the Flux sources that are made for pull requests.
  sourceInterval: 30s
  # How many plan-only copies each namespace may have.
  copiesPerNamespace: 500
# A Service that takes the forges' webhooks. Exposing it is up to you.
pushWebhook:
  enabled: false

clusterDomain: cluster.local
# Reach runners through a headless Service, in place of the DNS records of pod IPs.
usePodSubdomainResolution: false
# Dial a runner's IP when its name does not resolve. The certificate is checked all the same.
runnerDnsFallback: true
# The lifetime of runner certificates, and how often it is checked.
caCertValidityDuration: 168h
certRotationCheckFrequency: 30m

# The web console, behind a Service that speaks plain HTTP. Put TLS in front. See docs/console.md.
console:
  enabled: false
  replicaCount: 1
  # Where people reach it, such as https://nigari.example.com. OIDC needs it, and Notifiers link to it.
  url: ""
  # An identity provider whose tokens the API server accepts. Without one, people paste a token.
  oidc:
    issuer: ""
    clientID: ""
    # A Secret with the key clientSecret. Empty for a public client.
    secretName: ""
    scopes: [email, profile]
    # Asked for only if the provider lists them.
    optionalScopes: [groups, offline_access]
    # Further parameters of the request to log in, such as {prompt: consent}.
    parameters: {}
    # Gives the API server the access token in place of the ID token, as AKS needs.
    useAccessToken: false
    # A ConfigMap with the key ca.crt: authorities to trust for the provider, besides the system's.
    caConfigMap: ""
  # A Secret like archive.envSecret, with which the console lists archived Runs and reads their logs.
  archiveEnvSecret: ""

# With false, only terminals are installed.
terraform:
  enabled: true

# Short-lived shells. docs/terminals-operating.md has the details, and how to switch from
# terminal-controller-manager. Their manager shares the image and the pod settings below.
terminals:
  enabled: false
  # single: all in this cluster. Or one release as runtime where the manager runs, and another as
  # garden where the Terminals are stored.
  deployment: single
  # The manager's namespace. It is created if missing, and never deleted.
  namespace: terminal-system
  replicaCount: 1
  # The configuration file's keys, such as policy.maxAge.
  config: {}
  # Let the manager create or update the CRD.
  installCRD: true
  # A Secret with tls.crt, tls.key and ca.crt for the webhooks. Without one, the manager makes its own.
  certificateSecret: ""
  # How the garden reaches the webhooks. Empty means the Service: by reference, or for runtime by URL.
  webhookURL: ""
  serviceAnnotations: {}
  # For runtime: a Secret with the key `kubeconfig`. It is mounted at /var/run/secrets/garden.
  gardenSecret: garden-kubeconfig
  # For garden: the user in that kubeconfig. Empty means the ServiceAccount that the chart makes.
  gardenUser: ""
  # Where the recordings of Terminals are copied to. The keys are those of `archive`, whose bucket
  # it may share. Its Secrets are in terminals.namespace.
  archive:
    url: ""
    keySecret: ""
    envSecret: ""
  # For single: what a plain `nigari terminal open` uses. Whoever can get tokens in this namespace
  # administers the cluster.
  shells:
    create: true
    namespace: terminals
    image:
      repository: nigari-shell
      tag: ""

nameOverride: ""
fullnameOverride: ""
rbac:
  create: true
serviceAccount:
  create: true
  name: ""
  annotations: {}

# The manager's pods. One leads and the others stand by, unless autoShard is set.
replicaCount: 1
deploymentLabels: {}
podLabels: {}
podAnnotations: {}
# A map from name to value.
extraEnv: {}
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
# Runs go on without the manager, so it need not wait for them.
terminationGracePeriodSeconds: 30
resources:
  requests: {cpu: 200m, memory: 64Mi}
  limits: {cpu: 1000m, memory: 1Gi}
podSecurityContext:
  fsGroup: 1337
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}

metrics:
  # A Service for the manager's /metrics.
  enabled: false
  # Alert rules, for the Prometheus operator.
  prometheusRule:
    enabled: false
    labels: {}
  # For the Prometheus operator. Needs metrics.enabled.
  serviceMonitor:
    enabled: false
    # Empty means the release's.
    namespace: ""
    labels: {}
    annotations: {}
    # Replaces the selector.
    matchLabels: {}
    targetLabels: []
    endpoint:
      interval: 15s
      scrapeTimeout: ""
      relabelings: []
      metricRelabelings: []

# On EKS, the security groups of the manager and of runners in its namespace.
eksSecurityGroupPolicy:
  create: false
  ids: []

# The OCIRepository aws-package, for Flux.
awsPackage:
  # true, false, or auto: keep the one that tofu-controller's chart made for this release.
  install: auto
  # Both default to those of that existing object.
  repository: ""
  tag: ""
