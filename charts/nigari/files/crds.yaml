---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: terraforms.infra.contrib.fluxcd.io
spec:
  group: infra.contrib.fluxcd.io
  names:
    kind: Terraform
    plural: terraforms
    shortNames:
    - tf
    singular: terraform
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: An OpenTofu module that is kept applied from a source.
        properties:
          spec:
            description: |-
              What to run, with which inputs, and who may approve it. Durations use Go's syntax, such as
              `1h30m`.
            properties:
              alwaysCleanupRunnerPod:
                default: true
                description: >-
                  Set to false to keep the runner pod, and its initialised directory, for the
                  next run.
                type: boolean
              approvePlan:
                description: |-
                  Empty: plans wait. A plan's id: apply that plan. `auto`: apply every plan. `disable`: only
                  report drift.
                type: string
              backendConfig:
                description: Where state is kept. Defaults to a Secret in this namespace.
                properties:
                  configPath:
                    description: "Kubernetes backend: the path of a kubeconfig in the runner."
                    type: string
                  customConfiguration:
                    description: HCL for the inside of a `terraform` block, in place of the Kubernetes backend.
                    type: string
                  disable:
                    description: Use the backend that the module declares.
                    type: boolean
                  inClusterConfig:
                    description: "Kubernetes backend: use the cluster that this object is in."
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    description: "Kubernetes backend: labels for the state Secret and its Lease."
                    type: object
                  secretSuffix:
                    description: "Kubernetes backend: the end of the state Secret's name."
                    type: string
                type: object
              backendConfigsFrom:
                description: Secrets and ConfigMaps whose keys become backend settings.
                items:
                  properties:
                    keys:
                      description: The keys to read. Defaults to all.
                      items:
                        type: string
                      type: array
                    kind:
                      description: The object's kind.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    optional:
                      description: Go on if the object does not exist.
                      type: boolean
                  required:
                  - kind
                  - name
                  type: object
                type: array
              branchPlanner:
                description: Options for pull-request plans.
                properties:
                  base:
                    description: "Set on such a copy with `git`: the commit that `commit` is merged into before it runs."
                    maxLength: 64
                    type: string
                  commit:
                    description: |-
                      Set on the copy that plans a pull request: the only commit that it runs. Such an object
                      takes no lock, and never applies.
                    maxLength: 64
                    type: string
                  enablePathScope:
                    description: Count only the paths that the module names, even if it may read others.
                    type: boolean
                  outputs:
                    additionalProperties:
                      additionalProperties:
                        type: string
                      type: object
                    description: |-
                      Set on such a copy: planned outputs, by Secret and key, which are read in place of the stored
                      ones. Each is JSON, and `null` takes the key away.
                    type: object
                type: object
              breakTheGlass:
                description: Pause after init, for a shell in the runner.
                type: boolean
              changeDetection:
                description: Which new revisions start a run.
                properties:
                  include:
                    description: Globs for further files that count as inputs, relative to the source's root.
                    items:
                      type: string
                    type: array
                  skip:
                    description: |-
                      When a revision that changes no input starts no run. `WhenSafe`, the default: unless the
                      module runs programs, or its providers or remote modules are not pinned. `Always`: also
                      then, and only the paths that it names and `include` count. `Never`: every revision runs.
                    enum:
                    - WhenSafe
                    - Always
                    - Never
                    type: string
                type: object
              cliConfigSecretRef:
                description: A Secret whose one `.tfrc` key is the CLI configuration.
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                  namespace:
                    description: The Secret's namespace. Defaults to this object's.
                    type: string
                type: object
              cloud:
                description: A `cloud` block, in place of a backend.
                properties:
                  hostname:
                    description: The service's host name.
                    type: string
                  organization:
                    description: The organization that holds the workspaces.
                    type: string
                  token:
                    description: A token for the service.
                    type: string
                  workspaces:
                    description: The workspaces to use.
                    properties:
                      name:
                        description: One workspace.
                        type: string
                      tags:
                        description: Every workspace with these tags.
                        items:
                          type: string
                        type: array
                    type: object
                required:
                - organization
                - workspaces
                type: object
              dependsOn:
                description: Objects that must be ready before this one runs.
                items:
                  properties:
                    name:
                      description: Its name.
                      type: string
                    namespace:
                      description: Its namespace. Defaults to this object's.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              destroy:
                description: Plan to destroy every resource. The plan is approved like any other.
                type: boolean
              destroyResourcesOnDeletion:
                default: false
                description: Destroy every resource, without approval, when this object is deleted.
                type: boolean
              disableDriftDetection:
                default: false
                description: Run an ordinary plan at each interval, in place of a drift check.
                type: boolean
              enableInventory:
                description: List the state's resources in `status.inventory`.
                type: boolean
              engine:
                description: The engine to run, in place of the one in the runner's image.
                properties:
                  name:
                    description: "`tofu`, the default, or `terraform`."
                    enum:
                    - tofu
                    - terraform
                    type: string
                  sha256:
                    description: If set, the release's zip file must have one of these SHA-256 sums, in hex.
                    items:
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  version:
                    description: A whole version, such as 1.12.6.
                    maxLength: 64
                    pattern: ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?$
                    type: string
                required:
                - version
                type: object
              enterprise:
                description: Kept for other tools. Neither tofu-controller nor Nigari reads it.
                x-kubernetes-preserve-unknown-fields: true
              fileMappings:
                description: Secret keys to write as files before the run.
                items:
                  properties:
                    location:
                      description: The directory that `path` starts from.
                      enum:
                      - home
                      - workspace
                      type: string
                    path:
                      description: The file's path.
                      pattern: ^(.?[/_a-zA-Z0-9]{1,})*$
                      type: string
                    secretRef:
                      description: The key that holds the content.
                      properties:
                        key:
                          description: The key.
                          type: string
                        name:
                          description: The Secret's name.
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - location
                  - path
                  - secretRef
                  type: object
                type: array
              force:
                default: false
                description: Replace a pending plan and apply without approval.
                type: boolean
              git:
                description: The Git repository that holds the module. Set this or `sourceRef`.
                properties:
                  interval:
                    description: The time between checks for a new commit. Defaults to 1m.
                    type: string
                  ref:
                    description: What to follow. Defaults to the remote's HEAD.
                    properties:
                      branch:
                        description: A branch's name.
                        type: string
                      commit:
                        description: A whole commit hash.
                        type: string
                      tag:
                        description: A tag's name.
                        type: string
                    type: object
                  secretRef:
                    description: A Secret with credentials, under the keys that Flux uses.
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: An HTTPS or SSH URL.
                    maxLength: 2048
                    minLength: 1
                    type: string
                required:
                - url
                type: object
              guard:
                description: Holds, rules and change windows that a plan must pass.
                properties:
                  approval:
                    description: >-
                      How many people must approve each plan. No setting of the object approves it
                      then.
                    properties:
                      count:
                        description: How many different people. Defaults to 1.
                        format: int64
                        maximum: 16.0
                        minimum: 1.0
                        type: integer
                      groups:
                        description: Each must be in one of these groups.
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 32
                        minItems: 1
                        type: array
                      notAuthor:
                        description: Those who wrote the plan's commits do not count.
                        type: boolean
                      people:
                        description: Says which user names and Git addresses are one person's.
                        items:
                          properties:
                            names:
                              description: >-
                                Every user name that they have in the cluster, and every address that they
                                commit with.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                          required:
                          - names
                          type: object
                        maxItems: 2000
                        type: array
                    type: object
                  holdActions:
                    description: >-
                      A plan with such an action waits for approval. `delete` includes `replace` and
                      `forget`.
                    items:
                      enum:
                      - create
                      - update
                      - delete
                      - replace
                      - forget
                      - import
                      - move
                      - output
                      type: string
                    maxItems: 8
                    type: array
                  holdUnreviewed:
                    description: A plan waits for approval unless a pull request has shown the same one.
                    type: boolean
                  rules:
                    description: CEL rules over the plan's JSON.
                    items:
                      properties:
                        effect:
                          description: "`warn` only reports, `hold` waits for approval, and `deny` cannot be approved."
                          enum:
                          - warn
                          - hold
                          - deny
                          type: string
                        message:
                          description: What to tell people. The resources' addresses follow it.
                          maxLength: 512
                          type: string
                        name:
                          description: Names the rule in messages.
                          maxLength: 63
                          minLength: 1
                          type: string
                        plan:
                          description: >-
                            CEL that is evaluated once for the `plan`, and gives a bool or a list of
                            addresses.
                          maxLength: 4096
                          type: string
                        resource:
                          description: >-
                            CEL that is evaluated for each changed `resource`, and gives a bool. Set this
                            or `plan`.
                          maxLength: 4096
                          type: string
                      required:
                      - effect
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  windows:
                    description: When an apply may begin.
                    items:
                      properties:
                        duration:
                          description: How long it lasts, in elapsed time.
                          maxLength: 32
                          type: string
                        kind:
                          description: >-
                            If there is any `allow` window, applies begin only in one. They never begin in
                            a `deny` one.
                          enum:
                          - allow
                          - deny
                          type: string
                        schedule:
                          description: "When it starts: a cron expression of five fields."
                          maxLength: 128
                          type: string
                        timeZone:
                          description: An IANA name, such as Europe/Berlin. Defaults to UTC.
                          maxLength: 64
                          type: string
                      required:
                      - duration
                      - kind
                      - schedule
                      type: object
                    maxItems: 32
                    type: array
                type: object
              healthChecks:
                description: Checks that must pass after an apply.
                items:
                  properties:
                    address:
                      description: "For `tcp`: the `host:port` to connect to."
                      type: string
                    name:
                      description: A name for messages.
                      maxLength: 253
                      minLength: 1
                      type: string
                    timeout:
                      default: 20s
                      description: How long to wait for an answer.
                      type: string
                    type:
                      description: The protocol.
                      enum:
                      - tcp
                      - http
                      type: string
                    url:
                      description: "For `http`: the URL to get."
                      type: string
                  required:
                  - name
                  - type
                  type: object
                type: array
              interval:
                description: The time from a successful run to the next drift check.
                type: string
              maxRetryInterval:
                description: The longest wait under `ExponentialBackoff`. Defaults to 24h.
                type: string
              overrideLockFile:
                description: Run `init -upgrade` even if the module has a lock file.
                type: boolean
              parallelism:
                default: 0
                description: How many operations an apply runs at once. 0 is OpenTofu's default.
                format: int32
                type: integer
              path:
                description: The module's directory in the source. Defaults to the root.
                type: string
              plan:
                description: Options for plans and drift checks.
                properties:
                  lock:
                    description: >-
                      Whether they take the state lock. Defaults to true, unless they have an
                      identity of their own.
                    type: boolean
                  runnerPodTemplate:
                    description: Replaces `spec.runnerPodTemplate` for them, with the same effect.
                    properties:
                      metadata:
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                        type: object
                      spec:
                        properties:
                          affinity:
                            properties:
                              nodeAffinity:
                                properties:
                                  preferredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        preference:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchFields:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                          type: object
                                        weight:
                                          format: int32
                                          type: integer
                                      required:
                                      - preference
                                      - weight
                                      type: object
                                    type: array
                                  requiredDuringSchedulingIgnoredDuringExecution:
                                    properties:
                                      nodeSelectorTerms:
                                        items:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchFields:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                          type: object
                                        type: array
                                    required:
                                    - nodeSelectorTerms
                                    type: object
                                type: object
                              podAffinity:
                                properties:
                                  preferredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        podAffinityTerm:
                                          properties:
                                            labelSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            matchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            mismatchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            namespaceSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            namespaces:
                                              items:
                                                type: string
                                              type: array
                                            topologyKey:
                                              type: string
                                          required:
                                          - topologyKey
                                          type: object
                                        weight:
                                          format: int32
                                          type: integer
                                      required:
                                      - podAffinityTerm
                                      - weight
                                      type: object
                                    type: array
                                  requiredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    type: array
                                type: object
                              podAntiAffinity:
                                properties:
                                  preferredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        podAffinityTerm:
                                          properties:
                                            labelSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            matchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            mismatchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            namespaceSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            namespaces:
                                              items:
                                                type: string
                                              type: array
                                            topologyKey:
                                              type: string
                                          required:
                                          - topologyKey
                                          type: object
                                        weight:
                                          format: int32
                                          type: integer
                                      required:
                                      - podAffinityTerm
                                      - weight
                                      type: object
                                    type: array
                                  requiredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    type: array
                                type: object
                            type: object
                          env:
                            items:
                              properties:
                                name:
                                  type: string
                                value:
                                  type: string
                                valueFrom:
                                  properties:
                                    configMapKeyRef:
                                      properties:
                                        key:
                                          type: string
                                        name:
                                          type: string
                                        optional:
                                          type: boolean
                                      required:
                                      - key
                                      - name
                                      type: object
                                    fieldRef:
                                      properties:
                                        apiVersion:
                                          type: string
                                        fieldPath:
                                          type: string
                                      required:
                                      - fieldPath
                                      type: object
                                    resourceFieldRef:
                                      properties:
                                        containerName:
                                          type: string
                                        divisor:
                                          x-kubernetes-int-or-string: true
                                        resource:
                                          type: string
                                      required:
                                      - resource
                                      type: object
                                    secretKeyRef:
                                      properties:
                                        key:
                                          type: string
                                        name:
                                          type: string
                                        optional:
                                          type: boolean
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                              required:
                              - name
                              type: object
                            type: array
                          envFrom:
                            items:
                              properties:
                                configMapRef:
                                  properties:
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                                prefix:
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                              type: object
                            type: array
                          hostAliases:
                            items:
                              properties:
                                hostnames:
                                  items:
                                    type: string
                                  type: array
                                ip:
                                  type: string
                              required:
                              - ip
                              type: object
                            type: array
                          image:
                            type: string
                          initContainers:
                            items:
                              properties:
                                args:
                                  items:
                                    type: string
                                  type: array
                                command:
                                  items:
                                    type: string
                                  type: array
                                env:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                      valueFrom:
                                        properties:
                                          configMapKeyRef:
                                            properties:
                                              key:
                                                type: string
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - key
                                            - name
                                            type: object
                                          fieldRef:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldPath:
                                                type: string
                                            required:
                                            - fieldPath
                                            type: object
                                          resourceFieldRef:
                                            properties:
                                              containerName:
                                                type: string
                                              divisor:
                                                x-kubernetes-int-or-string: true
                                              resource:
                                                type: string
                                            required:
                                            - resource
                                            type: object
                                          secretKeyRef:
                                            properties:
                                              key:
                                                type: string
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - key
                                            - name
                                            type: object
                                        type: object
                                    required:
                                    - name
                                    type: object
                                  type: array
                                envFrom:
                                  items:
                                    properties:
                                      configMapRef:
                                        properties:
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      prefix:
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                    type: object
                                  type: array
                                image:
                                  type: string
                                imagePullPolicy:
                                  type: string
                                lifecycle:
                                  properties:
                                    postStart:
                                      properties:
                                        exec:
                                          properties:
                                            command:
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        httpGet:
                                          properties:
                                            host:
                                              type: string
                                            httpHeaders:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                - value
                                                type: object
                                              type: array
                                            path:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                            scheme:
                                              type: string
                                          required:
                                          - port
                                          type: object
                                        sleep:
                                          properties:
                                            seconds:
                                              format: int64
                                              type: integer
                                          required:
                                          - seconds
                                          type: object
                                        tcpSocket:
                                          properties:
                                            host:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                          required:
                                          - port
                                          type: object
                                      type: object
                                    preStop:
                                      properties:
                                        exec:
                                          properties:
                                            command:
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        httpGet:
                                          properties:
                                            host:
                                              type: string
                                            httpHeaders:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                - value
                                                type: object
                                              type: array
                                            path:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                            scheme:
                                              type: string
                                          required:
                                          - port
                                          type: object
                                        sleep:
                                          properties:
                                            seconds:
                                              format: int64
                                              type: integer
                                          required:
                                          - seconds
                                          type: object
                                        tcpSocket:
                                          properties:
                                            host:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                          required:
                                          - port
                                          type: object
                                      type: object
                                    stopSignal:
                                      type: string
                                  type: object
                                livenessProbe:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    failureThreshold:
                                      format: int32
                                      type: integer
                                    grpc:
                                      properties:
                                        port:
                                          format: int32
                                          type: integer
                                        service:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    initialDelaySeconds:
                                      format: int32
                                      type: integer
                                    periodSeconds:
                                      format: int32
                                      type: integer
                                    successThreshold:
                                      format: int32
                                      type: integer
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                    terminationGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    timeoutSeconds:
                                      format: int32
                                      type: integer
                                  type: object
                                name:
                                  type: string
                                ports:
                                  items:
                                    properties:
                                      containerPort:
                                        format: int32
                                        type: integer
                                      hostIP:
                                        type: string
                                      hostPort:
                                        format: int32
                                        type: integer
                                      name:
                                        type: string
                                      protocol:
                                        type: string
                                    required:
                                    - containerPort
                                    type: object
                                  type: array
                                readinessProbe:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    failureThreshold:
                                      format: int32
                                      type: integer
                                    grpc:
                                      properties:
                                        port:
                                          format: int32
                                          type: integer
                                        service:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    initialDelaySeconds:
                                      format: int32
                                      type: integer
                                    periodSeconds:
                                      format: int32
                                      type: integer
                                    successThreshold:
                                      format: int32
                                      type: integer
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                    terminationGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    timeoutSeconds:
                                      format: int32
                                      type: integer
                                  type: object
                                resizePolicy:
                                  items:
                                    properties:
                                      resourceName:
                                        type: string
                                      restartPolicy:
                                        type: string
                                    required:
                                    - resourceName
                                    - restartPolicy
                                    type: object
                                  type: array
                                resources:
                                  properties:
                                    claims:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          request:
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      type: array
                                    limits:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                    requests:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                  type: object
                                restartPolicy:
                                  type: string
                                securityContext:
                                  properties:
                                    allowPrivilegeEscalation:
                                      type: boolean
                                    appArmorProfile:
                                      properties:
                                        localhostProfile:
                                          type: string
                                        type:
                                          type: string
                                      required:
                                      - type
                                      type: object
                                    capabilities:
                                      properties:
                                        add:
                                          items:
                                            type: string
                                          type: array
                                        drop:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    privileged:
                                      type: boolean
                                    procMount:
                                      type: string
                                    readOnlyRootFilesystem:
                                      type: boolean
                                    runAsGroup:
                                      format: int64
                                      type: integer
                                    runAsNonRoot:
                                      type: boolean
                                    runAsUser:
                                      format: int64
                                      type: integer
                                    seLinuxOptions:
                                      properties:
                                        level:
                                          type: string
                                        role:
                                          type: string
                                        type:
                                          type: string
                                        user:
                                          type: string
                                      type: object
                                    seccompProfile:
                                      properties:
                                        localhostProfile:
                                          type: string
                                        type:
                                          type: string
                                      required:
                                      - type
                                      type: object
                                    windowsOptions:
                                      properties:
                                        gmsaCredentialSpec:
                                          type: string
                                        gmsaCredentialSpecName:
                                          type: string
                                        hostProcess:
                                          type: boolean
                                        runAsUserName:
                                          type: string
                                      type: object
                                  type: object
                                startupProbe:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    failureThreshold:
                                      format: int32
                                      type: integer
                                    grpc:
                                      properties:
                                        port:
                                          format: int32
                                          type: integer
                                        service:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    initialDelaySeconds:
                                      format: int32
                                      type: integer
                                    periodSeconds:
                                      format: int32
                                      type: integer
                                    successThreshold:
                                      format: int32
                                      type: integer
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                    terminationGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    timeoutSeconds:
                                      format: int32
                                      type: integer
                                  type: object
                                stdin:
                                  type: boolean
                                stdinOnce:
                                  type: boolean
                                terminationMessagePath:
                                  type: string
                                terminationMessagePolicy:
                                  type: string
                                tty:
                                  type: boolean
                                volumeDevices:
                                  items:
                                    properties:
                                      devicePath:
                                        type: string
                                      name:
                                        type: string
                                    required:
                                    - devicePath
                                    - name
                                    type: object
                                  type: array
                                volumeMounts:
                                  items:
                                    properties:
                                      mountPath:
                                        type: string
                                      mountPropagation:
                                        type: string
                                      name:
                                        type: string
                                      readOnly:
                                        type: boolean
                                      recursiveReadOnly:
                                        type: string
                                      subPath:
                                        type: string
                                      subPathExpr:
                                        type: string
                                    required:
                                    - mountPath
                                    - name
                                    type: object
                                  type: array
                                workingDir:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          nodeSelector:
                            additionalProperties:
                              type: string
                            type: object
                          priorityClassName:
                            type: string
                          resources:
                            properties:
                              claims:
                                items:
                                  properties:
                                    name:
                                      type: string
                                    request:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                type: array
                              limits:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                              requests:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                            type: object
                          securityContext:
                            properties:
                              allowPrivilegeEscalation:
                                type: boolean
                              appArmorProfile:
                                properties:
                                  localhostProfile:
                                    type: string
                                  type:
                                    type: string
                                required:
                                - type
                                type: object
                              capabilities:
                                properties:
                                  add:
                                    items:
                                      type: string
                                    type: array
                                  drop:
                                    items:
                                      type: string
                                    type: array
                                type: object
                              privileged:
                                type: boolean
                              procMount:
                                type: string
                              readOnlyRootFilesystem:
                                type: boolean
                              runAsGroup:
                                format: int64
                                type: integer
                              runAsNonRoot:
                                type: boolean
                              runAsUser:
                                format: int64
                                type: integer
                              seLinuxOptions:
                                properties:
                                  level:
                                    type: string
                                  role:
                                    type: string
                                  type:
                                    type: string
                                  user:
                                    type: string
                                type: object
                              seccompProfile:
                                properties:
                                  localhostProfile:
                                    type: string
                                  type:
                                    type: string
                                required:
                                - type
                                type: object
                              windowsOptions:
                                properties:
                                  gmsaCredentialSpec:
                                    type: string
                                  gmsaCredentialSpecName:
                                    type: string
                                  hostProcess:
                                    type: boolean
                                  runAsUserName:
                                    type: string
                                type: object
                            type: object
                          tolerations:
                            items:
                              properties:
                                effect:
                                  type: string
                                key:
                                  type: string
                                operator:
                                  type: string
                                tolerationSeconds:
                                  format: int64
                                  type: integer
                                value:
                                  type: string
                              type: object
                            type: array
                          volumeMounts:
                            items:
                              properties:
                                mountPath:
                                  type: string
                                mountPropagation:
                                  type: string
                                name:
                                  type: string
                                readOnly:
                                  type: boolean
                                recursiveReadOnly:
                                  type: string
                                subPath:
                                  type: string
                                subPathExpr:
                                  type: string
                              required:
                              - mountPath
                              - name
                              type: object
                            type: array
                          volumes:
                            items:
                              properties:
                                awsElasticBlockStore:
                                  properties:
                                    fsType:
                                      type: string
                                    partition:
                                      format: int32
                                      type: integer
                                    readOnly:
                                      type: boolean
                                    volumeID:
                                      type: string
                                  required:
                                  - volumeID
                                  type: object
                                azureDisk:
                                  properties:
                                    cachingMode:
                                      type: string
                                    diskName:
                                      type: string
                                    diskURI:
                                      type: string
                                    fsType:
                                      type: string
                                    kind:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - diskName
                                  - diskURI
                                  type: object
                                azureFile:
                                  properties:
                                    readOnly:
                                      type: boolean
                                    secretName:
                                      type: string
                                    shareName:
                                      type: string
                                  required:
                                  - secretName
                                  - shareName
                                  type: object
                                cephfs:
                                  properties:
                                    monitors:
                                      items:
                                        type: string
                                      type: array
                                    path:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretFile:
                                      type: string
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    user:
                                      type: string
                                  required:
                                  - monitors
                                  type: object
                                cinder:
                                  properties:
                                    fsType:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    volumeID:
                                      type: string
                                  required:
                                  - volumeID
                                  type: object
                                configMap:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    items:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          mode:
                                            format: int32
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - key
                                        - path
                                        type: object
                                      type: array
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                                csi:
                                  properties:
                                    driver:
                                      type: string
                                    fsType:
                                      type: string
                                    nodePublishSecretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    readOnly:
                                      type: boolean
                                    volumeAttributes:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  required:
                                  - driver
                                  type: object
                                downwardAPI:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    items:
                                      items:
                                        properties:
                                          fieldRef:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldPath:
                                                type: string
                                            required:
                                            - fieldPath
                                            type: object
                                          mode:
                                            format: int32
                                            type: integer
                                          path:
                                            type: string
                                          resourceFieldRef:
                                            properties:
                                              containerName:
                                                type: string
                                              divisor:
                                                x-kubernetes-int-or-string: true
                                              resource:
                                                type: string
                                            required:
                                            - resource
                                            type: object
                                        required:
                                        - path
                                        type: object
                                      type: array
                                  type: object
                                emptyDir:
                                  properties:
                                    medium:
                                      type: string
                                    sizeLimit:
                                      x-kubernetes-int-or-string: true
                                  type: object
                                ephemeral:
                                  properties:
                                    volumeClaimTemplate:
                                      properties:
                                        metadata:
                                          properties:
                                            annotations:
                                              additionalProperties:
                                                type: string
                                              type: object
                                            creationTimestamp:
                                              format: date-time
                                              type: string
                                            deletionGracePeriodSeconds:
                                              format: int64
                                              type: integer
                                            deletionTimestamp:
                                              format: date-time
                                              type: string
                                            finalizers:
                                              items:
                                                type: string
                                              type: array
                                            generateName:
                                              type: string
                                            generation:
                                              format: int64
                                              type: integer
                                            labels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                            managedFields:
                                              items:
                                                properties:
                                                  apiVersion:
                                                    type: string
                                                  fieldsType:
                                                    type: string
                                                  fieldsV1:
                                                    type: object
                                                  manager:
                                                    type: string
                                                  operation:
                                                    type: string
                                                  subresource:
                                                    type: string
                                                  time:
                                                    format: date-time
                                                    type: string
                                                type: object
                                              type: array
                                            name:
                                              type: string
                                            namespace:
                                              type: string
                                            ownerReferences:
                                              items:
                                                properties:
                                                  apiVersion:
                                                    type: string
                                                  blockOwnerDeletion:
                                                    type: boolean
                                                  controller:
                                                    type: boolean
                                                  kind:
                                                    type: string
                                                  name:
                                                    type: string
                                                  uid:
                                                    type: string
                                                required:
                                                - apiVersion
                                                - kind
                                                - name
                                                - uid
                                                type: object
                                              type: array
                                            resourceVersion:
                                              type: string
                                            selfLink:
                                              type: string
                                            uid:
                                              type: string
                                          type: object
                                        spec:
                                          properties:
                                            accessModes:
                                              items:
                                                type: string
                                              type: array
                                            dataSource:
                                              properties:
                                                apiGroup:
                                                  type: string
                                                kind:
                                                  type: string
                                                name:
                                                  type: string
                                              required:
                                              - kind
                                              - name
                                              type: object
                                            dataSourceRef:
                                              properties:
                                                apiGroup:
                                                  type: string
                                                kind:
                                                  type: string
                                                name:
                                                  type: string
                                                namespace:
                                                  type: string
                                              required:
                                              - kind
                                              - name
                                              type: object
                                            resources:
                                              properties:
                                                limits:
                                                  additionalProperties:
                                                    x-kubernetes-int-or-string: true
                                                  type: object
                                                requests:
                                                  additionalProperties:
                                                    x-kubernetes-int-or-string: true
                                                  type: object
                                              type: object
                                            selector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            storageClassName:
                                              type: string
                                            volumeAttributesClassName:
                                              type: string
                                            volumeMode:
                                              type: string
                                            volumeName:
                                              type: string
                                          type: object
                                      required:
                                      - spec
                                      type: object
                                  type: object
                                fc:
                                  properties:
                                    fsType:
                                      type: string
                                    lun:
                                      format: int32
                                      type: integer
                                    readOnly:
                                      type: boolean
                                    targetWWNs:
                                      items:
                                        type: string
                                      type: array
                                    wwids:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                flexVolume:
                                  properties:
                                    driver:
                                      type: string
                                    fsType:
                                      type: string
                                    options:
                                      additionalProperties:
                                        type: string
                                      type: object
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - driver
                                  type: object
                                flocker:
                                  properties:
                                    datasetName:
                                      type: string
                                    datasetUUID:
                                      type: string
                                  type: object
                                gcePersistentDisk:
                                  properties:
                                    fsType:
                                      type: string
                                    partition:
                                      format: int32
                                      type: integer
                                    pdName:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - pdName
                                  type: object
                                gitRepo:
                                  properties:
                                    directory:
                                      type: string
                                    repository:
                                      type: string
                                    revision:
                                      type: string
                                  required:
                                  - repository
                                  type: object
                                glusterfs:
                                  properties:
                                    endpoints:
                                      type: string
                                    path:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - endpoints
                                  - path
                                  type: object
                                hostPath:
                                  properties:
                                    path:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - path
                                  type: object
                                image:
                                  properties:
                                    pullPolicy:
                                      type: string
                                    reference:
                                      type: string
                                  type: object
                                iscsi:
                                  properties:
                                    chapAuthDiscovery:
                                      type: boolean
                                    chapAuthSession:
                                      type: boolean
                                    fsType:
                                      type: string
                                    initiatorName:
                                      type: string
                                    iqn:
                                      type: string
                                    iscsiInterface:
                                      type: string
                                    lun:
                                      format: int32
                                      type: integer
                                    portals:
                                      items:
                                        type: string
                                      type: array
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    targetPortal:
                                      type: string
                                  required:
                                  - iqn
                                  - lun
                                  - targetPortal
                                  type: object
                                name:
                                  type: string
                                nfs:
                                  properties:
                                    path:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    server:
                                      type: string
                                  required:
                                  - path
                                  - server
                                  type: object
                                persistentVolumeClaim:
                                  properties:
                                    claimName:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - claimName
                                  type: object
                                photonPersistentDisk:
                                  properties:
                                    fsType:
                                      type: string
                                    pdID:
                                      type: string
                                  required:
                                  - pdID
                                  type: object
                                portworxVolume:
                                  properties:
                                    fsType:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    volumeID:
                                      type: string
                                  required:
                                  - volumeID
                                  type: object
                                projected:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    sources:
                                      items:
                                        properties:
                                          clusterTrustBundle:
                                            properties:
                                              labelSelector:
                                                properties:
                                                  matchExpressions:
                                                    items:
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          items:
                                                            type: string
                                                          type: array
                                                      required:
                                                      - key
                                                      - operator
                                                      type: object
                                                    type: array
                                                  matchLabels:
                                                    additionalProperties:
                                                      type: string
                                                    type: object
                                                type: object
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                              path:
                                                type: string
                                              signerName:
                                                type: string
                                            required:
                                            - path
                                            type: object
                                          configMap:
                                            properties:
                                              items:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    mode:
                                                      format: int32
                                                      type: integer
                                                    path:
                                                      type: string
                                                  required:
                                                  - key
                                                  - path
                                                  type: object
                                                type: array
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - name
                                            type: object
                                          downwardAPI:
                                            properties:
                                              items:
                                                items:
                                                  properties:
                                                    fieldRef:
                                                      properties:
                                                        apiVersion:
                                                          type: string
                                                        fieldPath:
                                                          type: string
                                                      required:
                                                      - fieldPath
                                                      type: object
                                                    mode:
                                                      format: int32
                                                      type: integer
                                                    path:
                                                      type: string
                                                    resourceFieldRef:
                                                      properties:
                                                        containerName:
                                                          type: string
                                                        divisor:
                                                          x-kubernetes-int-or-string: true
                                                        resource:
                                                          type: string
                                                      required:
                                                      - resource
                                                      type: object
                                                  required:
                                                  - path
                                                  type: object
                                                type: array
                                            type: object
                                          secret:
                                            properties:
                                              items:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    mode:
                                                      format: int32
                                                      type: integer
                                                    path:
                                                      type: string
                                                  required:
                                                  - key
                                                  - path
                                                  type: object
                                                type: array
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - name
                                            type: object
                                          serviceAccountToken:
                                            properties:
                                              audience:
                                                type: string
                                              expirationSeconds:
                                                format: int64
                                                type: integer
                                              path:
                                                type: string
                                            required:
                                            - path
                                            type: object
                                        type: object
                                      type: array
                                  type: object
                                quobyte:
                                  properties:
                                    group:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    registry:
                                      type: string
                                    tenant:
                                      type: string
                                    user:
                                      type: string
                                    volume:
                                      type: string
                                  required:
                                  - registry
                                  - volume
                                  type: object
                                rbd:
                                  properties:
                                    fsType:
                                      type: string
                                    image:
                                      type: string
                                    keyring:
                                      type: string
                                    monitors:
                                      items:
                                        type: string
                                      type: array
                                    pool:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    user:
                                      type: string
                                  required:
                                  - image
                                  - monitors
                                  type: object
                                scaleIO:
                                  properties:
                                    fsType:
                                      type: string
                                    gateway:
                                      type: string
                                    protectionDomain:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    sslEnabled:
                                      type: boolean
                                    storageMode:
                                      type: string
                                    storagePool:
                                      type: string
                                    system:
                                      type: string
                                    volumeName:
                                      type: string
                                  required:
                                  - gateway
                                  - secretRef
                                  - system
                                  type: object
                                secret:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    items:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          mode:
                                            format: int32
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - key
                                        - path
                                        type: object
                                      type: array
                                    optional:
                                      type: boolean
                                    secretName:
                                      type: string
                                  type: object
                                storageos:
                                  properties:
                                    fsType:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    volumeName:
                                      type: string
                                    volumeNamespace:
                                      type: string
                                  type: object
                                vsphereVolume:
                                  properties:
                                    fsType:
                                      type: string
                                    storagePolicyID:
                                      type: string
                                    storagePolicyName:
                                      type: string
                                    volumePath:
                                      type: string
                                  required:
                                  - volumePath
                                  type: object
                              required:
                              - name
                              type: object
                            type: array
                        type: object
                    type: object
                  serviceAccountName:
                    description: >-
                      Replaces `spec.serviceAccountName` for them. An apply then runs in a runner
                      that never planned.
                    maxLength: 253
                    minLength: 1
                    type: string
                type: object
              planOnly:
                description: Plan, and never apply.
                type: boolean
              readInputsFromSecrets:
                description: Secrets that the `values` template may read.
                items:
                  properties:
                    as:
                      description: Its name in the template.
                      type: string
                    name:
                      description: The Secret's name.
                      type: string
                  required:
                  - as
                  - name
                  type: object
                type: array
              refreshBeforeApply:
                default: false
                description: Pass `-refresh=true` to apply.
                type: boolean
              remediation:
                description: A limit on retries.
                properties:
                  resumeAtInterval:
                    description: When the retries have run out, start over after `interval`.
                    type: boolean
                  retries:
                    description: |-
                      Stop after this many failures in a row, until the spec or the source changes. Negative: no
                      limit.
                    format: int64
                    type: integer
                type: object
              retryInterval:
                description: The time from a failure to the next try. Defaults to 15s.
                type: string
              retryStrategy:
                default: StaticInterval
                description: "`ExponentialBackoff` doubles `retryInterval` with each failure."
                enum:
                - StaticInterval
                - ExponentialBackoff
                type: string
              runnerPodTemplate:
                description: Changes to the runner pod.
                properties:
                  metadata:
                    description: Labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels, which override the built-in ones outside `nigari.dev/`.
                        type: object
                    type: object
                  spec:
                    description: Changes to the pod and its container.
                    properties:
                      affinity:
                        description: The pod's affinity.
                        properties:
                          nodeAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    preference:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      env:
                        description: Environment variables, which override the built-in ones by name.
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                            valueFrom:
                              properties:
                                configMapKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  properties:
                                    apiVersion:
                                      type: string
                                    fieldPath:
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                resourceFieldRef:
                                  properties:
                                    containerName:
                                      type: string
                                    divisor:
                                      x-kubernetes-int-or-string: true
                                    resource:
                                      type: string
                                  required:
                                  - resource
                                  type: object
                                secretKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                      envFrom:
                        description: Secrets and ConfigMaps whose keys become environment variables.
                        items:
                          properties:
                            configMapRef:
                              properties:
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              type: string
                            secretRef:
                              properties:
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        type: array
                      hostAliases:
                        description: Entries for the pod's hosts file.
                        items:
                          properties:
                            hostnames:
                              items:
                                type: string
                              type: array
                            ip:
                              type: string
                          required:
                          - ip
                          type: object
                        type: array
                      image:
                        description: Any image with `tofu` or `terraform` on its PATH.
                        type: string
                      initContainers:
                        description: Containers that run before the runner.
                        items:
                          properties:
                            args:
                              items:
                                type: string
                              type: array
                            command:
                              items:
                                type: string
                              type: array
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    properties:
                                      configMapKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                      fieldRef:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldPath:
                                            type: string
                                        required:
                                        - fieldPath
                                        type: object
                                      resourceFieldRef:
                                        properties:
                                          containerName:
                                            type: string
                                          divisor:
                                            x-kubernetes-int-or-string: true
                                          resource:
                                            type: string
                                        required:
                                        - resource
                                        type: object
                                      secretKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                    type: object
                                required:
                                - name
                                type: object
                              type: array
                            envFrom:
                              items:
                                properties:
                                  configMapRef:
                                    properties:
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  prefix:
                                    type: string
                                  secretRef:
                                    properties:
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                type: object
                              type: array
                            image:
                              type: string
                            imagePullPolicy:
                              type: string
                            lifecycle:
                              properties:
                                postStart:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    sleep:
                                      properties:
                                        seconds:
                                          format: int64
                                          type: integer
                                      required:
                                      - seconds
                                      type: object
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                  type: object
                                preStop:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    sleep:
                                      properties:
                                        seconds:
                                          format: int64
                                          type: integer
                                      required:
                                      - seconds
                                      type: object
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                  type: object
                                stopSignal:
                                  type: string
                              type: object
                            livenessProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            name:
                              type: string
                            ports:
                              items:
                                properties:
                                  containerPort:
                                    format: int32
                                    type: integer
                                  hostIP:
                                    type: string
                                  hostPort:
                                    format: int32
                                    type: integer
                                  name:
                                    type: string
                                  protocol:
                                    type: string
                                required:
                                - containerPort
                                type: object
                              type: array
                            readinessProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            resizePolicy:
                              items:
                                properties:
                                  resourceName:
                                    type: string
                                  restartPolicy:
                                    type: string
                                required:
                                - resourceName
                                - restartPolicy
                                type: object
                              type: array
                            resources:
                              properties:
                                claims:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      request:
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  type: array
                                limits:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                                requests:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                              type: object
                            restartPolicy:
                              type: string
                            securityContext:
                              properties:
                                allowPrivilegeEscalation:
                                  type: boolean
                                appArmorProfile:
                                  properties:
                                    localhostProfile:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - type
                                  type: object
                                capabilities:
                                  properties:
                                    add:
                                      items:
                                        type: string
                                      type: array
                                    drop:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                privileged:
                                  type: boolean
                                procMount:
                                  type: string
                                readOnlyRootFilesystem:
                                  type: boolean
                                runAsGroup:
                                  format: int64
                                  type: integer
                                runAsNonRoot:
                                  type: boolean
                                runAsUser:
                                  format: int64
                                  type: integer
                                seLinuxOptions:
                                  properties:
                                    level:
                                      type: string
                                    role:
                                      type: string
                                    type:
                                      type: string
                                    user:
                                      type: string
                                  type: object
                                seccompProfile:
                                  properties:
                                    localhostProfile:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - type
                                  type: object
                                windowsOptions:
                                  properties:
                                    gmsaCredentialSpec:
                                      type: string
                                    gmsaCredentialSpecName:
                                      type: string
                                    hostProcess:
                                      type: boolean
                                    runAsUserName:
                                      type: string
                                  type: object
                              type: object
                            startupProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            stdin:
                              type: boolean
                            stdinOnce:
                              type: boolean
                            terminationMessagePath:
                              type: string
                            terminationMessagePolicy:
                              type: string
                            tty:
                              type: boolean
                            volumeDevices:
                              items:
                                properties:
                                  devicePath:
                                    type: string
                                  name:
                                    type: string
                                required:
                                - devicePath
                                - name
                                type: object
                              type: array
                            volumeMounts:
                              items:
                                properties:
                                  mountPath:
                                    type: string
                                  mountPropagation:
                                    type: string
                                  name:
                                    type: string
                                  readOnly:
                                    type: boolean
                                  recursiveReadOnly:
                                    type: string
                                  subPath:
                                    type: string
                                  subPathExpr:
                                    type: string
                                required:
                                - mountPath
                                - name
                                type: object
                              type: array
                            workingDir:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: The pod's node selector.
                        type: object
                      priorityClassName:
                        description: The pod's priority class.
                        type: string
                      resources:
                        description: The container's requests and limits.
                        properties:
                          claims:
                            items:
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      securityContext:
                        description: Replaces the container's security context.
                        properties:
                          allowPrivilegeEscalation:
                            type: boolean
                          appArmorProfile:
                            properties:
                              localhostProfile:
                                type: string
                              type:
                                type: string
                            required:
                            - type
                            type: object
                          capabilities:
                            properties:
                              add:
                                items:
                                  type: string
                                type: array
                              drop:
                                items:
                                  type: string
                                type: array
                            type: object
                          privileged:
                            type: boolean
                          procMount:
                            type: string
                          readOnlyRootFilesystem:
                            type: boolean
                          runAsGroup:
                            format: int64
                            type: integer
                          runAsNonRoot:
                            type: boolean
                          runAsUser:
                            format: int64
                            type: integer
                          seLinuxOptions:
                            properties:
                              level:
                                type: string
                              role:
                                type: string
                              type:
                                type: string
                              user:
                                type: string
                            type: object
                          seccompProfile:
                            properties:
                              localhostProfile:
                                type: string
                              type:
                                type: string
                            required:
                            - type
                            type: object
                          windowsOptions:
                            properties:
                              gmsaCredentialSpec:
                                type: string
                              gmsaCredentialSpecName:
                                type: string
                              hostProcess:
                                type: boolean
                              runAsUserName:
                                type: string
                            type: object
                        type: object
                      tolerations:
                        description: The pod's tolerations.
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            operator:
                              type: string
                            tolerationSeconds:
                              format: int64
                              type: integer
                            value:
                              type: string
                          type: object
                        type: array
                      volumeMounts:
                        description: More mounts in the container.
                        items:
                          properties:
                            mountPath:
                              type: string
                            mountPropagation:
                              type: string
                            name:
                              type: string
                            readOnly:
                              type: boolean
                            recursiveReadOnly:
                              type: string
                            subPath:
                              type: string
                            subPathExpr:
                              type: string
                          required:
                          - mountPath
                          - name
                          type: object
                        type: array
                      volumes:
                        description: More volumes.
                        items:
                          properties:
                            awsElasticBlockStore:
                              properties:
                                fsType:
                                  type: string
                                partition:
                                  format: int32
                                  type: integer
                                readOnly:
                                  type: boolean
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            azureDisk:
                              properties:
                                cachingMode:
                                  type: string
                                diskName:
                                  type: string
                                diskURI:
                                  type: string
                                fsType:
                                  type: string
                                kind:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - diskName
                              - diskURI
                              type: object
                            azureFile:
                              properties:
                                readOnly:
                                  type: boolean
                                secretName:
                                  type: string
                                shareName:
                                  type: string
                              required:
                              - secretName
                              - shareName
                              type: object
                            cephfs:
                              properties:
                                monitors:
                                  items:
                                    type: string
                                  type: array
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretFile:
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                user:
                                  type: string
                              required:
                              - monitors
                              type: object
                            cinder:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            configMap:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    type: object
                                  type: array
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                            csi:
                              properties:
                                driver:
                                  type: string
                                fsType:
                                  type: string
                                nodePublishSecretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                readOnly:
                                  type: boolean
                                volumeAttributes:
                                  additionalProperties:
                                    type: string
                                  type: object
                              required:
                              - driver
                              type: object
                            downwardAPI:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      fieldRef:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldPath:
                                            type: string
                                        required:
                                        - fieldPath
                                        type: object
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                      resourceFieldRef:
                                        properties:
                                          containerName:
                                            type: string
                                          divisor:
                                            x-kubernetes-int-or-string: true
                                          resource:
                                            type: string
                                        required:
                                        - resource
                                        type: object
                                    required:
                                    - path
                                    type: object
                                  type: array
                              type: object
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                sizeLimit:
                                  x-kubernetes-int-or-string: true
                              type: object
                            ephemeral:
                              properties:
                                volumeClaimTemplate:
                                  properties:
                                    metadata:
                                      properties:
                                        annotations:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        creationTimestamp:
                                          format: date-time
                                          type: string
                                        deletionGracePeriodSeconds:
                                          format: int64
                                          type: integer
                                        deletionTimestamp:
                                          format: date-time
                                          type: string
                                        finalizers:
                                          items:
                                            type: string
                                          type: array
                                        generateName:
                                          type: string
                                        generation:
                                          format: int64
                                          type: integer
                                        labels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        managedFields:
                                          items:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldsType:
                                                type: string
                                              fieldsV1:
                                                type: object
                                              manager:
                                                type: string
                                              operation:
                                                type: string
                                              subresource:
                                                type: string
                                              time:
                                                format: date-time
                                                type: string
                                            type: object
                                          type: array
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                        ownerReferences:
                                          items:
                                            properties:
                                              apiVersion:
                                                type: string
                                              blockOwnerDeletion:
                                                type: boolean
                                              controller:
                                                type: boolean
                                              kind:
                                                type: string
                                              name:
                                                type: string
                                              uid:
                                                type: string
                                            required:
                                            - apiVersion
                                            - kind
                                            - name
                                            - uid
                                            type: object
                                          type: array
                                        resourceVersion:
                                          type: string
                                        selfLink:
                                          type: string
                                        uid:
                                          type: string
                                      type: object
                                    spec:
                                      properties:
                                        accessModes:
                                          items:
                                            type: string
                                          type: array
                                        dataSource:
                                          properties:
                                            apiGroup:
                                              type: string
                                            kind:
                                              type: string
                                            name:
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                        dataSourceRef:
                                          properties:
                                            apiGroup:
                                              type: string
                                            kind:
                                              type: string
                                            name:
                                              type: string
                                            namespace:
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                        resources:
                                          properties:
                                            limits:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                            requests:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                          type: object
                                        selector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        storageClassName:
                                          type: string
                                        volumeAttributesClassName:
                                          type: string
                                        volumeMode:
                                          type: string
                                        volumeName:
                                          type: string
                                      type: object
                                  required:
                                  - spec
                                  type: object
                              type: object
                            fc:
                              properties:
                                fsType:
                                  type: string
                                lun:
                                  format: int32
                                  type: integer
                                readOnly:
                                  type: boolean
                                targetWWNs:
                                  items:
                                    type: string
                                  type: array
                                wwids:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            flexVolume:
                              properties:
                                driver:
                                  type: string
                                fsType:
                                  type: string
                                options:
                                  additionalProperties:
                                    type: string
                                  type: object
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - driver
                              type: object
                            flocker:
                              properties:
                                datasetName:
                                  type: string
                                datasetUUID:
                                  type: string
                              type: object
                            gcePersistentDisk:
                              properties:
                                fsType:
                                  type: string
                                partition:
                                  format: int32
                                  type: integer
                                pdName:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - pdName
                              type: object
                            gitRepo:
                              properties:
                                directory:
                                  type: string
                                repository:
                                  type: string
                                revision:
                                  type: string
                              required:
                              - repository
                              type: object
                            glusterfs:
                              properties:
                                endpoints:
                                  type: string
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - endpoints
                              - path
                              type: object
                            hostPath:
                              properties:
                                path:
                                  type: string
                                type:
                                  type: string
                              required:
                              - path
                              type: object
                            image:
                              properties:
                                pullPolicy:
                                  type: string
                                reference:
                                  type: string
                              type: object
                            iscsi:
                              properties:
                                chapAuthDiscovery:
                                  type: boolean
                                chapAuthSession:
                                  type: boolean
                                fsType:
                                  type: string
                                initiatorName:
                                  type: string
                                iqn:
                                  type: string
                                iscsiInterface:
                                  type: string
                                lun:
                                  format: int32
                                  type: integer
                                portals:
                                  items:
                                    type: string
                                  type: array
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                targetPortal:
                                  type: string
                              required:
                              - iqn
                              - lun
                              - targetPortal
                              type: object
                            name:
                              type: string
                            nfs:
                              properties:
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                                server:
                                  type: string
                              required:
                              - path
                              - server
                              type: object
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - claimName
                              type: object
                            photonPersistentDisk:
                              properties:
                                fsType:
                                  type: string
                                pdID:
                                  type: string
                              required:
                              - pdID
                              type: object
                            portworxVolume:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            projected:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                sources:
                                  items:
                                    properties:
                                      clusterTrustBundle:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                          path:
                                            type: string
                                          signerName:
                                            type: string
                                        required:
                                        - path
                                        type: object
                                      configMap:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                              required:
                                              - key
                                              - path
                                              type: object
                                            type: array
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                fieldRef:
                                                  properties:
                                                    apiVersion:
                                                      type: string
                                                    fieldPath:
                                                      type: string
                                                  required:
                                                  - fieldPath
                                                  type: object
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                                resourceFieldRef:
                                                  properties:
                                                    containerName:
                                                      type: string
                                                    divisor:
                                                      x-kubernetes-int-or-string: true
                                                    resource:
                                                      type: string
                                                  required:
                                                  - resource
                                                  type: object
                                              required:
                                              - path
                                              type: object
                                            type: array
                                        type: object
                                      secret:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                              required:
                                              - key
                                              - path
                                              type: object
                                            type: array
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      serviceAccountToken:
                                        properties:
                                          audience:
                                            type: string
                                          expirationSeconds:
                                            format: int64
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - path
                                        type: object
                                    type: object
                                  type: array
                              type: object
                            quobyte:
                              properties:
                                group:
                                  type: string
                                readOnly:
                                  type: boolean
                                registry:
                                  type: string
                                tenant:
                                  type: string
                                user:
                                  type: string
                                volume:
                                  type: string
                              required:
                              - registry
                              - volume
                              type: object
                            rbd:
                              properties:
                                fsType:
                                  type: string
                                image:
                                  type: string
                                keyring:
                                  type: string
                                monitors:
                                  items:
                                    type: string
                                  type: array
                                pool:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                user:
                                  type: string
                              required:
                              - image
                              - monitors
                              type: object
                            scaleIO:
                              properties:
                                fsType:
                                  type: string
                                gateway:
                                  type: string
                                protectionDomain:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                sslEnabled:
                                  type: boolean
                                storageMode:
                                  type: string
                                storagePool:
                                  type: string
                                system:
                                  type: string
                                volumeName:
                                  type: string
                              required:
                              - gateway
                              - secretRef
                              - system
                              type: object
                            secret:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    type: object
                                  type: array
                                optional:
                                  type: boolean
                                secretName:
                                  type: string
                              type: object
                            storageos:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                volumeName:
                                  type: string
                                volumeNamespace:
                                  type: string
                              type: object
                            vsphereVolume:
                              properties:
                                fsType:
                                  type: string
                                storagePolicyID:
                                  type: string
                                storagePolicyName:
                                  type: string
                                volumePath:
                                  type: string
                              required:
                              - volumePath
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                    type: object
                type: object
              runnerTerminationGracePeriodSeconds:
                default: 30
                description: How long a deleted runner pod has to write state and unlock.
                format: int64
                type: integer
              serviceAccountName:
                default: tf-runner
                description: The runner pod's ServiceAccount.
                type: string
              sourceRef:
                description: The Flux source that holds the module. Set this or `git`.
                properties:
                  apiVersion:
                    description: |-
                      The source's API version, in the group `source.toolkit.fluxcd.io`. It is always read as
                      `v1`.
                    type: string
                  kind:
                    description: The source's kind.
                    enum:
                    - GitRepository
                    - Bucket
                    - OCIRepository
                    type: string
                  name:
                    description: The source's name.
                    type: string
                  namespace:
                    description: >-
                      The source's namespace. Another than this object's needs
                      `--allow-cross-namespace-refs`.
                    type: string
                required:
                - kind
                - name
                type: object
              steps:
                description: Commands that run before init, after a plan or after an apply.
                items:
                  properties:
                    command:
                      description: The program and its arguments. No shell reads them.
                      items:
                        maxLength: 16384
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    env:
                      description: Environment variables of its own.
                      items:
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                          valueFrom:
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    image:
                      description: The image to run in. Defaults to the runner's.
                      maxLength: 512
                      type: string
                    name:
                      description: Names it in messages, and in `steps.NAME` of a rule.
                      maxLength: 40
                      pattern: ^[a-z][a-z0-9_-]*$
                      type: string
                    timeout:
                      description: How long it may take, up to 2h. Defaults to 10m.
                      maxLength: 32
                      type: string
                    when:
                      description: When it runs.
                      enum:
                      - beforeInit
                      - afterPlan
                      - afterApply
                      type: string
                  required:
                  - command
                  - name
                  - when
                  type: object
                maxItems: 8
                type: array
              storeReadablePlan:
                default: none
                description: Also store each plan in this readable form.
                enum:
                - none
                - json
                - human
                type: string
              suspend:
                description: Start no run. An apply that has begun finishes.
                type: boolean
              targets:
                description: Limit every operation to these resource addresses.
                items:
                  type: string
                type: array
              terragrunt:
                description: Run `path` as a Terragrunt unit.
                properties:
                  excluded:
                    description: >-
                      Plan nothing, and count as ready. A set writes this where an `exclude` block
                      covers the unit.
                    type: boolean
                  sha256:
                    description: If set, the release's zip file must have one of these SHA-256 sums, in hex.
                    items:
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  version:
                    description: |-
                      A release from 1.0.0 on, which the manager downloads. Defaults to the one in the runner's
                      image.
                    maxLength: 64
                    pattern: ^[1-9][0-9]*\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?$
                    type: string
                type: object
              tfVarsFiles:
                description: Variable files, relative to the source's root.
                items:
                  type: string
                type: array
              tfstate:
                description: Options for the state lock.
                properties:
                  forceUnlock:
                    default: "no"
                    description: |-
                      `yes` and `auto` break the lock named by `lockIdentifier`. A lock that a dead runner of this
                      object left is always released.
                    enum:
                    - "yes"
                    - "no"
                    - auto
                    type: string
                  lockIdentifier:
                    description: The id of the lock to break.
                    type: string
                  lockTimeout:
                    default: 0s
                    description: How long a plan waits for the lock.
                    type: string
                  removeEmptyState:
                    description: Delete the state's Secret with this object, if the state holds no resources.
                    type: boolean
                type: object
              upgradeOnInit:
                default: true
                description: Run `init -upgrade`, unless the module has a lock file.
                type: boolean
              values:
                description: A template for the variable `values`.
                x-kubernetes-preserve-unknown-fields: true
              vars:
                description: Input variables.
                items:
                  properties:
                    name:
                      description: The variable's name.
                      type: string
                    value:
                      description: Its value, of any type.
                      x-kubernetes-preserve-unknown-fields: true
                    valueFrom:
                      description: Where to read its value.
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              varsFrom:
                description: >-
                  Secrets and ConfigMaps whose keys become variables. Later ones win, and all win
                  over `vars`.
                items:
                  properties:
                    kind:
                      description: The object's kind.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    optional:
                      description: Go on if the object, or a listed key, does not exist.
                      type: boolean
                    varsKeys:
                      description: The keys to read, each as `key` or `key:variable`. Defaults to all.
                      items:
                        type: string
                      type: array
                  required:
                  - kind
                  - name
                  type: object
                type: array
              webhooks:
                description: Services that may reject a plan.
                items:
                  properties:
                    enabled:
                      default: true
                      description: Set to false to skip it.
                      type: boolean
                    errorMessageTemplate:
                      description: A template over the answer, for the message of a rejection.
                      type: string
                    payloadType:
                      default: SpecAndPlan
                      description: "`SpecAndPlan`, `SpecOnly` or `PlanOnly`."
                      type: string
                    stage:
                      default: post-planning
                      description: When it is called.
                      enum:
                      - post-planning
                      type: string
                    testExpression:
                      description: A template over the answer, which gives `true` to pass or `false` to reject.
                      type: string
                    url:
                      description: Where the payload is posted.
                      type: string
                  required:
                  - stage
                  - testExpression
                  - url
                  type: object
                type: array
              workspace:
                default: default
                description: The workspace, which is created if it is missing.
                type: string
              writeOutputsToSecret:
                description: A Secret that receives the module's outputs.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Secret.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the Secret.
                    type: object
                  name:
                    description: The Secret's name.
                    type: string
                  outputs:
                    description: The outputs to write, each as `name` or `name:key`. Defaults to all.
                    items:
                      type: string
                    type: array
                required:
                - name
                type: object
            required:
            - interval
            type: object
            x-kubernetes-validations:
            - message: set exactly one of sourceRef and git
              rule: has(self.sourceRef) != has(self.git)
          status:
            default:
              observedGeneration: -1
            description: What has been planned and applied, and what happens next.
            properties:
              activeRun:
                description: The one run that may be in progress.
                properties:
                  claim:
                    description: Set once, before the apply may begin.
                    properties:
                      approvedBy:
                        description: What approved the plan.
                        type: string
                      approver:
                        description: The user whose `Approval` that was.
                        type: string
                      changes:
                        description: What the plan does.
                        properties:
                          add:
                            description: Resources to create.
                            format: int64
                            type: integer
                          change:
                            description: Resources to update in place.
                            format: int64
                            type: integer
                          destroy:
                            description: Resources to destroy.
                            format: int64
                            type: integer
                          forget:
                            default: 0
                            description: Resources to take out of the state, and leave in existence.
                            format: int64
                            type: integer
                          import:
                            description: Resources to import.
                            format: int64
                            type: integer
                          move:
                            default: 0
                            description: Resources whose address changes.
                            format: int64
                            type: integer
                          outputs:
                            default: 0
                            description: Outputs that come, go or change.
                            format: int64
                            type: integer
                        required:
                        - add
                        - change
                        - destroy
                        - import
                        type: object
                      creates:
                        description: The addresses that it creates or replaces, up to 64 KiB.
                        items:
                          type: string
                        type: array
                      plan:
                        description: The plan's id.
                        type: string
                      replaces:
                        description: Those of them that it replaces.
                        items:
                          type: string
                        type: array
                      review:
                        description: The plan's steps, hash, authors and approvers.
                        properties:
                          approvers:
                            description: The users whose approvals counted, as the API server authenticated them.
                            items:
                              type: string
                            type: array
                          authors:
                            description: >-
                              The email addresses of those who wrote its commits, if a guard has asked and
                              they are known.
                            items:
                              type: string
                            type: array
                          digest:
                            description: The stored plan's SHA-256, which its approvals name.
                            type: string
                          outline:
                            description: >-
                              A hash of what the plan shows. It is kept while pull requests have plans to
                              compare with.
                            type: string
                          plannedBy:
                            description: The UID of the `Run` that made the plan.
                            type: string
                          reasons:
                            description: The reasons that they gave.
                            items:
                              properties:
                                reason:
                                  description: The reason, in words.
                                  type: string
                                user:
                                  description: The user's name.
                                  type: string
                              required:
                              - reason
                              - user
                              type: object
                            type: array
                          steps:
                            description: The steps that have run.
                            items:
                              properties:
                                failure:
                                  description: Why it has failed. Absent if it has passed.
                                  type: string
                                findings:
                                  description: The first of the `findings` in its result.
                                  items:
                                    properties:
                                      message:
                                        default: ""
                                        description: What it says.
                                        type: string
                                      resource:
                                        default: ""
                                        description: The resource's address. Empty if it is about the whole plan.
                                        type: string
                                    type: object
                                  type: array
                                finishedAt:
                                  description: When it ended.
                                  format: date-time
                                  type: string
                                more:
                                  description: How many more there are.
                                  format: int64
                                  type: integer
                                name:
                                  description: The step's name.
                                  type: string
                                policy:
                                  description: The `GuardPolicy` that has the step. Absent for the object's own.
                                  type: string
                                result:
                                  description: The rest of its result as JSON, if that has up to 2 KiB.
                                  type: string
                                startedAt:
                                  description: When it was started.
                                  format: date-time
                                  type: string
                                summary:
                                  description: The `summary` in its result.
                                  type: string
                                when:
                                  description: When it ran.
                                  enum:
                                  - beforeInit
                                  - afterPlan
                                  - afterApply
                                  type: string
                              required:
                              - finishedAt
                              - name
                              - startedAt
                              - when
                              type: object
                            type: array
                        type: object
                      runner:
                        description: The instance id of the runner process.
                        type: string
                    required:
                    - approvedBy
                    - changes
                    - plan
                    - runner
                    type: object
                  name:
                    description: The name of its `Run`.
                    type: string
                  spec:
                    description: What it runs.
                    properties:
                      acceptedState:
                        description: The value of `nigari.dev/accept-state` when the run started.
                        type: string
                      destroy:
                        description: Whether the plan destroys everything.
                        type: boolean
                      fingerprint:
                        description: The keyed fingerprint of the run's inputs.
                        type: string
                      generation:
                        description: The object's generation.
                        format: int64
                        type: integer
                      guard:
                        description: A hash of the holds and rules that judge its plan.
                        type: string
                      oneOff:
                        description: What this run alone replaces or imports.
                        properties:
                          by:
                            description: Who asks.
                            type: string
                          id:
                            description: Tells this request from earlier ones.
                            type: string
                          import:
                            additionalProperties:
                              type: string
                            description: The provider's id for each address to import.
                            type: object
                          replace:
                            description: The addresses of resources to replace.
                            items:
                              type: string
                            type: array
                          uid:
                            description: The object's UID, so that a copy of the object does not repeat the request.
                            type: string
                        required:
                        - id
                        - uid
                        type: object
                      plan:
                        description: The id of the stored plan to apply. Absent for a run that plans.
                        type: string
                      request:
                        description: The value of `reconcile.fluxcd.io/requestedAt` when the run started.
                        type: string
                      requestedBy:
                        description: Who asked for the session or the one-off change, as their client reported it.
                        type: string
                      revision:
                        description: The source's revision.
                        type: string
                      session:
                        description: The request that a break-glass session answers.
                        type: string
                      terraform:
                        description: The name of the `Terraform` object.
                        type: string
                      trigger:
                        description: Why the run started.
                        enum:
                        - Created
                        - SourceChanged
                        - InputsChanged
                        - Requested
                        - Replan
                        - Retry
                        - Interval
                        - DriftCheck
                        - OutputsMissing
                        - Approved
                        - Deletion
                        - OneOff
                        - BreakGlass
                        type: string
                      unlock:
                        description: The id of the state lock that it breaks first.
                        type: string
                    required:
                    - destroy
                    - fingerprint
                    - generation
                    - revision
                    - terraform
                    - trigger
                    type: object
                required:
                - name
                - spec
                type: object
              adopted:
                description: >-
                  True from when the object is taken over from tofu-controller until its hold is
                  lifted.
                type: boolean
              availableOutputs:
                description: The names of the module's outputs.
                items:
                  type: string
                type: array
              blockedBy:
                description: |-
                  The object at the root of the dependencies that this one waits for. It is set once one of
                  them does not move by itself, and stays until the wait is over.
                properties:
                  cause:
                    description: Why it does not move.
                    enum:
                    - Missing
                    - Suspended
                    - Failed
                    - Cancelled
                    - Locked
                    - InDoubt
                    - Deleting
                    - Denied
                    - AwaitsApproval
                    - AwaitsWindow
                    - OnlyPlans
                    - Drifted
                    - Running
                    type: string
                  name:
                    description: Its name.
                    type: string
                  namespace:
                    description: Its namespace.
                    type: string
                required:
                - cause
                - name
                - namespace
                type: object
              conditions:
                description: |-
                  `Ready`, `Reconciling`, `Stalled`, `Plan`, `Apply`, `Output`, `HealthCheck`,
                  `StateLocked`, `UntrackedResources` and `NotConverging`.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              contestedState:
                description: >-
                  The state that a run found to be another object's, until this one has taken it
                  over.
                properties:
                  backend:
                    description: The backend's type, location and workspace.
                    type: string
                  lineage:
                    description: >-
                      The id that OpenTofu gave the state when it created it. Empty if there is no
                      state.
                    type: string
                  place:
                    description: A hash of its location in the backend. Equivalent settings give the same hash.
                    type: string
                  resources:
                    description: How many managed resource instances it holds.
                    format: int64
                    type: integer
                  serial:
                    description: The number of the state's latest write.
                    format: int64
                    type: integer
                required:
                - backend
                - lineage
                - resources
                - serial
                type: object
              cutOffRun:
                description: >-
                  The latest run whose apply was cut off, while it may have left untracked
                  resources.
                type: string
              dependencies:
                description: >-
                  The objects that carry this one's dependency finalizer, each as
                  `NAMESPACE/NAME`.
                items:
                  type: string
                type: array
              destroyBundle:
                description: What is kept so that resources can be destroyed without the source and inputs.
                properties:
                  fingerprint:
                    description: Their keyed fingerprint.
                    type: string
                  inputsDigest:
                    description: The SHA-256 of the stored, salted inputs.
                    type: string
                  revision:
                    description: The revision that they belong to.
                    type: string
                  sourceDigest:
                    description: |-
                      The SHA-256 of the stored source. Absent if it was too large, so that a destroy must fetch
                      it.
                    type: string
                required:
                - fingerprint
                - inputsDigest
                - revision
                type: object
              inDoubt:
                description: What applies that were cut off may have created, and the state does not track.
                items:
                  properties:
                    address:
                      default: ""
                      description: The resource's address.
                      type: string
                    finished:
                      default: false
                      description: Whether it was seen to finish.
                      type: boolean
                    id:
                      description: The provider's id for the resource, if that is known.
                      type: string
                    predecessorDestroyed:
                      description: True if the resource that it replaces had been destroyed.
                      type: boolean
                    replaces:
                      description: True if it replaces a resource.
                      type: boolean
                    started:
                      default: false
                      description: >-
                        Whether the engine was seen to start. A runner that is lost may not have
                        reported that.
                      type: boolean
                    tainted:
                      description: True if the state has it after all, as tainted.
                      type: boolean
                  type: object
                type: array
              inventory:
                description: The state's resources.
                properties:
                  entries:
                    description: One entry for each resource.
                    items:
                      properties:
                        address:
                          description: "Its whole address, if that is more than its type and name: with its module, and its index or key."
                          type: string
                        id:
                          description: Its `arn`, or else its `id`.
                          type: string
                        "n":
                          description: Its name.
                          type: string
                        t:
                          description: Its type.
                          type: string
                      required:
                      - id
                      - "n"
                      - t
                      type: object
                    type: array
                required:
                - entries
                type: object
              lastAppliedByDriftDetectionAt:
                description: When drift was last repaired.
                format: date-time
                type: string
              lastAppliedRevision:
                description: The revision of the latest successful apply.
                type: string
              lastAttemptedRevision:
                description: The revision of the latest finished run, or a later one that needed none.
                type: string
              lastDriftDetectedAt:
                description: When drift was last found.
                format: date-time
                type: string
              lastHandledOneOff:
                description: The id of the latest one-off request that was carried out.
                type: string
              lastHandledReconcileAt:
                description: The latest value of `reconcile.fluxcd.io/requestedAt` that has been acted on.
                type: string
              lastPlanAt:
                description: When the latest plan was made. A clean drift check does not count.
                format: date-time
                type: string
              lastPlannedGeneration:
                description: The generation of the latest plan.
                format: int64
                type: integer
              lastPlannedRevision:
                description: The revision of the latest plan, even an empty one.
                type: string
              lastRun:
                description: How the latest run ended.
                properties:
                  approvedBy:
                    description: What approved that plan.
                    type: string
                  approver:
                    description: The user whose `Approval` that was.
                    type: string
                  changes:
                    description: What that plan does.
                    properties:
                      add:
                        description: Resources to create.
                        format: int64
                        type: integer
                      change:
                        description: Resources to update in place.
                        format: int64
                        type: integer
                      destroy:
                        description: Resources to destroy.
                        format: int64
                        type: integer
                      forget:
                        default: 0
                        description: Resources to take out of the state, and leave in existence.
                        format: int64
                        type: integer
                      import:
                        description: Resources to import.
                        format: int64
                        type: integer
                      move:
                        default: 0
                        description: Resources whose address changes.
                        format: int64
                        type: integer
                      outputs:
                        default: 0
                        description: Outputs that come, go or change.
                        format: int64
                        type: integer
                    required:
                    - add
                    - change
                    - destroy
                    - import
                    type: object
                  finishedAt:
                    description: When it finished.
                    format: date-time
                    type: string
                  message:
                    description: The message for the `Ready` condition.
                    type: string
                  name:
                    description: The name of its `Run`, which a clean drift check does not leave behind.
                    type: string
                  permanent:
                    description: True for a failure that only a change can mend.
                    type: boolean
                  plan:
                    description: The id of the plan that it made or applied.
                    type: string
                  reason:
                    description: The reason for the `Ready` condition.
                    type: string
                  result:
                    description: Its result.
                    enum:
                    - NoChanges
                    - Planned
                    - Drifted
                    - Applied
                    - Failed
                    - Cancelled
                    - SessionEnded
                    type: string
                  review:
                    description: Its steps, and the plan's hash, authors and approvers.
                    properties:
                      approvers:
                        description: The users whose approvals counted, as the API server authenticated them.
                        items:
                          type: string
                        type: array
                      authors:
                        description: >-
                          The email addresses of those who wrote its commits, if a guard has asked and
                          they are known.
                        items:
                          type: string
                        type: array
                      digest:
                        description: The stored plan's SHA-256, which its approvals name.
                        type: string
                      outline:
                        description: >-
                          A hash of what the plan shows. It is kept while pull requests have plans to
                          compare with.
                        type: string
                      plannedBy:
                        description: The UID of the `Run` that made the plan.
                        type: string
                      reasons:
                        description: The reasons that they gave.
                        items:
                          properties:
                            reason:
                              description: The reason, in words.
                              type: string
                            user:
                              description: The user's name.
                              type: string
                          required:
                          - reason
                          - user
                          type: object
                        type: array
                      steps:
                        description: The steps that have run.
                        items:
                          properties:
                            failure:
                              description: Why it has failed. Absent if it has passed.
                              type: string
                            findings:
                              description: The first of the `findings` in its result.
                              items:
                                properties:
                                  message:
                                    default: ""
                                    description: What it says.
                                    type: string
                                  resource:
                                    default: ""
                                    description: The resource's address. Empty if it is about the whole plan.
                                    type: string
                                type: object
                              type: array
                            finishedAt:
                              description: When it ended.
                              format: date-time
                              type: string
                            more:
                              description: How many more there are.
                              format: int64
                              type: integer
                            name:
                              description: The step's name.
                              type: string
                            policy:
                              description: The `GuardPolicy` that has the step. Absent for the object's own.
                              type: string
                            result:
                              description: The rest of its result as JSON, if that has up to 2 KiB.
                              type: string
                            startedAt:
                              description: When it was started.
                              format: date-time
                              type: string
                            summary:
                              description: The `summary` in its result.
                              type: string
                            when:
                              description: When it ran.
                              enum:
                              - beforeInit
                              - afterPlan
                              - afterApply
                              type: string
                          required:
                          - finishedAt
                          - name
                          - startedAt
                          - when
                          type: object
                        type: array
                    type: object
                  spec:
                    description: What it ran.
                    properties:
                      acceptedState:
                        description: The value of `nigari.dev/accept-state` when the run started.
                        type: string
                      destroy:
                        description: Whether the plan destroys everything.
                        type: boolean
                      fingerprint:
                        description: The keyed fingerprint of the run's inputs.
                        type: string
                      generation:
                        description: The object's generation.
                        format: int64
                        type: integer
                      guard:
                        description: A hash of the holds and rules that judge its plan.
                        type: string
                      oneOff:
                        description: What this run alone replaces or imports.
                        properties:
                          by:
                            description: Who asks.
                            type: string
                          id:
                            description: Tells this request from earlier ones.
                            type: string
                          import:
                            additionalProperties:
                              type: string
                            description: The provider's id for each address to import.
                            type: object
                          replace:
                            description: The addresses of resources to replace.
                            items:
                              type: string
                            type: array
                          uid:
                            description: The object's UID, so that a copy of the object does not repeat the request.
                            type: string
                        required:
                        - id
                        - uid
                        type: object
                      plan:
                        description: The id of the stored plan to apply. Absent for a run that plans.
                        type: string
                      request:
                        description: The value of `reconcile.fluxcd.io/requestedAt` when the run started.
                        type: string
                      requestedBy:
                        description: Who asked for the session or the one-off change, as their client reported it.
                        type: string
                      revision:
                        description: The source's revision.
                        type: string
                      session:
                        description: The request that a break-glass session answers.
                        type: string
                      terraform:
                        description: The name of the `Terraform` object.
                        type: string
                      trigger:
                        description: Why the run started.
                        enum:
                        - Created
                        - SourceChanged
                        - InputsChanged
                        - Requested
                        - Replan
                        - Retry
                        - Interval
                        - DriftCheck
                        - OutputsMissing
                        - Approved
                        - Deletion
                        - OneOff
                        - BreakGlass
                        type: string
                      unlock:
                        description: The id of the state lock that it breaks first.
                        type: string
                    required:
                    - destroy
                    - fingerprint
                    - generation
                    - revision
                    - terraform
                    - trigger
                    type: object
                  wroteOutputs:
                    description: True if it left outputs in the outputs Secret.
                    type: boolean
                required:
                - finishedAt
                - message
                - name
                - reason
                - result
                - spec
                type: object
              lastSession:
                description: How the latest break-glass session ended.
                properties:
                  approvedBy:
                    description: What approved that plan.
                    type: string
                  approver:
                    description: The user whose `Approval` that was.
                    type: string
                  changes:
                    description: What that plan does.
                    properties:
                      add:
                        description: Resources to create.
                        format: int64
                        type: integer
                      change:
                        description: Resources to update in place.
                        format: int64
                        type: integer
                      destroy:
                        description: Resources to destroy.
                        format: int64
                        type: integer
                      forget:
                        default: 0
                        description: Resources to take out of the state, and leave in existence.
                        format: int64
                        type: integer
                      import:
                        description: Resources to import.
                        format: int64
                        type: integer
                      move:
                        default: 0
                        description: Resources whose address changes.
                        format: int64
                        type: integer
                      outputs:
                        default: 0
                        description: Outputs that come, go or change.
                        format: int64
                        type: integer
                    required:
                    - add
                    - change
                    - destroy
                    - import
                    type: object
                  finishedAt:
                    description: When it finished.
                    format: date-time
                    type: string
                  message:
                    description: The message for the `Ready` condition.
                    type: string
                  name:
                    description: The name of its `Run`, which a clean drift check does not leave behind.
                    type: string
                  permanent:
                    description: True for a failure that only a change can mend.
                    type: boolean
                  plan:
                    description: The id of the plan that it made or applied.
                    type: string
                  reason:
                    description: The reason for the `Ready` condition.
                    type: string
                  result:
                    description: Its result.
                    enum:
                    - NoChanges
                    - Planned
                    - Drifted
                    - Applied
                    - Failed
                    - Cancelled
                    - SessionEnded
                    type: string
                  review:
                    description: Its steps, and the plan's hash, authors and approvers.
                    properties:
                      approvers:
                        description: The users whose approvals counted, as the API server authenticated them.
                        items:
                          type: string
                        type: array
                      authors:
                        description: >-
                          The email addresses of those who wrote its commits, if a guard has asked and
                          they are known.
                        items:
                          type: string
                        type: array
                      digest:
                        description: The stored plan's SHA-256, which its approvals name.
                        type: string
                      outline:
                        description: >-
                          A hash of what the plan shows. It is kept while pull requests have plans to
                          compare with.
                        type: string
                      plannedBy:
                        description: The UID of the `Run` that made the plan.
                        type: string
                      reasons:
                        description: The reasons that they gave.
                        items:
                          properties:
                            reason:
                              description: The reason, in words.
                              type: string
                            user:
                              description: The user's name.
                              type: string
                          required:
                          - reason
                          - user
                          type: object
                        type: array
                      steps:
                        description: The steps that have run.
                        items:
                          properties:
                            failure:
                              description: Why it has failed. Absent if it has passed.
                              type: string
                            findings:
                              description: The first of the `findings` in its result.
                              items:
                                properties:
                                  message:
                                    default: ""
                                    description: What it says.
                                    type: string
                                  resource:
                                    default: ""
                                    description: The resource's address. Empty if it is about the whole plan.
                                    type: string
                                type: object
                              type: array
                            finishedAt:
                              description: When it ended.
                              format: date-time
                              type: string
                            more:
                              description: How many more there are.
                              format: int64
                              type: integer
                            name:
                              description: The step's name.
                              type: string
                            policy:
                              description: The `GuardPolicy` that has the step. Absent for the object's own.
                              type: string
                            result:
                              description: The rest of its result as JSON, if that has up to 2 KiB.
                              type: string
                            startedAt:
                              description: When it was started.
                              format: date-time
                              type: string
                            summary:
                              description: The `summary` in its result.
                              type: string
                            when:
                              description: When it ran.
                              enum:
                              - beforeInit
                              - afterPlan
                              - afterApply
                              type: string
                          required:
                          - finishedAt
                          - name
                          - startedAt
                          - when
                          type: object
                        type: array
                    type: object
                  spec:
                    description: What it ran.
                    properties:
                      acceptedState:
                        description: The value of `nigari.dev/accept-state` when the run started.
                        type: string
                      destroy:
                        description: Whether the plan destroys everything.
                        type: boolean
                      fingerprint:
                        description: The keyed fingerprint of the run's inputs.
                        type: string
                      generation:
                        description: The object's generation.
                        format: int64
                        type: integer
                      guard:
                        description: A hash of the holds and rules that judge its plan.
                        type: string
                      oneOff:
                        description: What this run alone replaces or imports.
                        properties:
                          by:
                            description: Who asks.
                            type: string
                          id:
                            description: Tells this request from earlier ones.
                            type: string
                          import:
                            additionalProperties:
                              type: string
                            description: The provider's id for each address to import.
                            type: object
                          replace:
                            description: The addresses of resources to replace.
                            items:
                              type: string
                            type: array
                          uid:
                            description: The object's UID, so that a copy of the object does not repeat the request.
                            type: string
                        required:
                        - id
                        - uid
                        type: object
                      plan:
                        description: The id of the stored plan to apply. Absent for a run that plans.
                        type: string
                      request:
                        description: The value of `reconcile.fluxcd.io/requestedAt` when the run started.
                        type: string
                      requestedBy:
                        description: Who asked for the session or the one-off change, as their client reported it.
                        type: string
                      revision:
                        description: The source's revision.
                        type: string
                      session:
                        description: The request that a break-glass session answers.
                        type: string
                      terraform:
                        description: The name of the `Terraform` object.
                        type: string
                      trigger:
                        description: Why the run started.
                        enum:
                        - Created
                        - SourceChanged
                        - InputsChanged
                        - Requested
                        - Replan
                        - Retry
                        - Interval
                        - DriftCheck
                        - OutputsMissing
                        - Approved
                        - Deletion
                        - OneOff
                        - BreakGlass
                        type: string
                      unlock:
                        description: The id of the state lock that it breaks first.
                        type: string
                    required:
                    - destroy
                    - fingerprint
                    - generation
                    - revision
                    - terraform
                    - trigger
                    type: object
                  wroteOutputs:
                    description: True if it left outputs in the outputs Secret.
                    type: boolean
                required:
                - finishedAt
                - message
                - name
                - reason
                - result
                - spec
                type: object
              lastSuccessfulReconcileAt:
                description: When the latest run without an error finished.
                format: date-time
                type: string
              lock:
                description: State locks that stopped a run.
                properties:
                  deadHolders:
                    description: >-
                      Engines of this object that are proven dead, and that may have died holding the
                      lock.
                    items:
                      properties:
                        host:
                          description: The host that it ran on.
                          type: string
                        period:
                          description: When it took the lock. Absent if no other runner has had that host name.
                          properties:
                            from:
                              description: Its start.
                              format: date-time
                              type: string
                            until:
                              description: Its end.
                              format: date-time
                              type: string
                          required:
                          - from
                          - until
                          type: object
                      required:
                      - host
                      type: object
                    type: array
                  lastApplied:
                    description: The id of the lock seen before that.
                    type: string
                  pending:
                    description: The id of the lock seen last.
                    type: string
                  stranded:
                    description: >-
                      True if the lock seen last was left by a runner of this object that is proven
                      dead.
                    type: boolean
                type: object
              moreInDoubt:
                description: How many more creates are in doubt, which did not fit that list.
                format: int64
                type: integer
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                type: integer
              outputsHash:
                description: "For a Terragrunt unit: a keyed hash of its outputs, whose change runs its dependants."
                type: string
              plan:
                description: The pending plan, and the last applied one.
                properties:
                  approvalProblem:
                    description: Why the pending plan's `Approval` does not count, if it has one that does not.
                    type: string
                  approvedBy:
                    description: Who or what has approved the pending plan, while its apply has not begun.
                    type: string
                  creates:
                    description: The addresses that the pending plan creates or replaces, up to 64 KiB.
                    items:
                      type: string
                    type: array
                  holds:
                    description: Why the pending plan waits for a person under `auto` too, besides its guards.
                    items:
                      properties:
                        message:
                          description: The reason, in words.
                          type: string
                        reason:
                          description: Which kind of reason it is.
                          enum:
                          - ApplyCutOff
                          - Recovery
                          - Takeover
                          - Upgrade
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    type: array
                  isDestroyPlan:
                    description: Whether the latest plan destroys everything.
                    type: boolean
                  isDriftDetectionPlan:
                    description: Whether the latest plan repairs drift.
                    type: boolean
                  issued:
                    description: The latest plan ids without a random suffix. They are not used again.
                    items:
                      type: string
                    type: array
                  lastApplied:
                    description: The id of the latest plan that was applied successfully.
                    type: string
                  notBefore:
                    description: When a change window opens for the pending plan, if it waits for nothing else.
                    format: date-time
                    type: string
                  pending:
                    description: The id of the plan that waits for approval.
                    type: string
                  quorum:
                    description: >-
                      Who has approved the pending plan and who still may, for each guard with
                      `approval`.
                    items:
                      properties:
                        approvers:
                          description: The users whose approvals count.
                          items:
                            type: string
                          type: array
                        authors:
                          description: The authors, who may not approve.
                          items:
                            type: string
                          type: array
                        count:
                          description: How many people it asks for.
                          format: int64
                          type: integer
                        groups:
                          description: If not empty, each must be in one of these groups.
                          items:
                            type: string
                          type: array
                        policy:
                          description: The `GuardPolicy` that asks. Absent for the object's own guard.
                          type: string
                        uncounted:
                          description: The approvals that do not.
                          items:
                            properties:
                              reason:
                                description: The reason, in words.
                                type: string
                              user:
                                description: The user's name.
                                type: string
                            required:
                            - reason
                            - user
                            type: object
                          type: array
                      required:
                      - count
                      type: object
                    type: array
                  rejection:
                    description: Who has rejected the pending plan, and why.
                    properties:
                      reason:
                        description: The reason, in words.
                        type: string
                      user:
                        description: The user's name.
                        type: string
                    required:
                    - reason
                    - user
                    type: object
                  replaces:
                    description: Those of them that it replaces.
                    items:
                      type: string
                    type: array
                  saved:
                    description: Where the pending plan is stored, and what it was made from.
                    properties:
                      changes:
                        description: What it would do.
                        properties:
                          add:
                            description: Resources to create.
                            format: int64
                            type: integer
                          change:
                            description: Resources to update in place.
                            format: int64
                            type: integer
                          destroy:
                            description: Resources to destroy.
                            format: int64
                            type: integer
                          forget:
                            default: 0
                            description: Resources to take out of the state, and leave in existence.
                            format: int64
                            type: integer
                          import:
                            description: Resources to import.
                            format: int64
                            type: integer
                          move:
                            default: 0
                            description: Resources whose address changes.
                            format: int64
                            type: integer
                          outputs:
                            default: 0
                            description: Outputs that come, go or change.
                            format: int64
                            type: integer
                        required:
                        - add
                        - change
                        - destroy
                        - import
                        type: object
                      digest:
                        description: The SHA-256 of the archive of the plan and the files that planning wrote.
                        type: string
                      engine:
                        description: The engine and version that made it.
                        type: string
                      findings:
                        description: What they found.
                        items:
                          properties:
                            by:
                              description: What has found it, if that is no guard.
                              type: string
                            effect:
                              description: The rule's effect. A rule that cannot be evaluated denies.
                              enum:
                              - warn
                              - hold
                              - deny
                              type: string
                            message:
                              description: The rule's message.
                              type: string
                            more:
                              description: How many more there are.
                              format: int64
                              type: integer
                            policy:
                              description: The `GuardPolicy` that has the rule. Absent for the object's own guard.
                              type: string
                            resources:
                              description: The first of the resources that it names.
                              items:
                                type: string
                              type: array
                            rule:
                              description: The rule's name, or `holdActions`.
                              type: string
                          required:
                          - effect
                          - message
                          - rule
                          type: object
                        type: array
                      fingerprint:
                        description: The keyed fingerprint of its inputs.
                        type: string
                      forDeletion:
                        description: True if it was made for the object's deletion.
                        type: boolean
                      guard:
                        description: A hash of the holds and rules that judged it.
                        type: string
                      id:
                        description: The plan's id. The plan is pending only while `pending` holds the same.
                        type: string
                      review:
                        description: Its steps and authors.
                        properties:
                          approvers:
                            description: The users whose approvals counted, as the API server authenticated them.
                            items:
                              type: string
                            type: array
                          authors:
                            description: >-
                              The email addresses of those who wrote its commits, if a guard has asked and
                              they are known.
                            items:
                              type: string
                            type: array
                          digest:
                            description: The stored plan's SHA-256, which its approvals name.
                            type: string
                          outline:
                            description: >-
                              A hash of what the plan shows. It is kept while pull requests have plans to
                              compare with.
                            type: string
                          plannedBy:
                            description: The UID of the `Run` that made the plan.
                            type: string
                          reasons:
                            description: The reasons that they gave.
                            items:
                              properties:
                                reason:
                                  description: The reason, in words.
                                  type: string
                                user:
                                  description: The user's name.
                                  type: string
                              required:
                              - reason
                              - user
                              type: object
                            type: array
                          steps:
                            description: The steps that have run.
                            items:
                              properties:
                                failure:
                                  description: Why it has failed. Absent if it has passed.
                                  type: string
                                findings:
                                  description: The first of the `findings` in its result.
                                  items:
                                    properties:
                                      message:
                                        default: ""
                                        description: What it says.
                                        type: string
                                      resource:
                                        default: ""
                                        description: The resource's address. Empty if it is about the whole plan.
                                        type: string
                                    type: object
                                  type: array
                                finishedAt:
                                  description: When it ended.
                                  format: date-time
                                  type: string
                                more:
                                  description: How many more there are.
                                  format: int64
                                  type: integer
                                name:
                                  description: The step's name.
                                  type: string
                                policy:
                                  description: The `GuardPolicy` that has the step. Absent for the object's own.
                                  type: string
                                result:
                                  description: The rest of its result as JSON, if that has up to 2 KiB.
                                  type: string
                                startedAt:
                                  description: When it was started.
                                  format: date-time
                                  type: string
                                summary:
                                  description: The `summary` in its result.
                                  type: string
                                when:
                                  description: When it ran.
                                  enum:
                                  - beforeInit
                                  - afterPlan
                                  - afterApply
                                  type: string
                              required:
                              - finishedAt
                              - name
                              - startedAt
                              - when
                              type: object
                            type: array
                        type: object
                      revision:
                        description: The revision that it was made at.
                        type: string
                      shape:
                        description: >-
                          A hash of its actions and addresses, so that a drift check can recognise the
                          same plan.
                        type: string
                      sourceDigest:
                        description: The SHA-256 of the stored source. Absent if the source was too large to store.
                        type: string
                      state:
                        description: The state that it was made from.
                        properties:
                          backend:
                            description: The backend's type, location and workspace.
                            type: string
                          lineage:
                            description: >-
                              The id that OpenTofu gave the state when it created it. Empty if there is no
                              state.
                            type: string
                          place:
                            description: A hash of its location in the backend. Equivalent settings give the same hash.
                            type: string
                          resources:
                            description: How many managed resource instances it holds.
                            format: int64
                            type: integer
                          serial:
                            description: The number of the state's latest write.
                            format: int64
                            type: integer
                        required:
                        - backend
                        - lineage
                        - resources
                        - serial
                        type: object
                      viewDigest:
                        description: The SHA-256 of the data in its `PlanView`.
                        type: string
                    required:
                    - changes
                    - digest
                    - engine
                    - fingerprint
                    - id
                    - revision
                    - state
                    type: object
                type: object
              reconciliationFailures:
                description: Failed runs in a row, on the same inputs.
                format: int64
                type: integer
              recurringDrift:
                description: >-
                  The drift that the latest applies have repaired, with no clean check between
                  them.
                properties:
                  applies:
                    description: How many applies in a row have made them.
                    format: int64
                    type: integer
                  shape:
                    description: A hash of their actions and addresses.
                    type: string
                required:
                - applies
                - shape
                type: object
              secretTraces:
                description: >-
                  Keyed hashes of the state's values that came from Secrets, so that they stay
                  masked.
                items:
                  type: string
                type: array
              settledGeneration:
                description: The generation that it was run with.
                format: int64
                type: integer
              settledRevision:
                description: >-
                  The latest revision that left nothing to change, while a guard asks who wrote a
                  plan.
                type: string
              state:
                description: The state as a run last saw it.
                properties:
                  backend:
                    description: The backend's type, location and workspace.
                    type: string
                  lineage:
                    description: >-
                      The id that OpenTofu gave the state when it created it. Empty if there is no
                      state.
                    type: string
                  place:
                    description: A hash of its location in the backend. Equivalent settings give the same hash.
                    type: string
                  resources:
                    description: How many managed resource instances it holds.
                    format: int64
                    type: integer
                  serial:
                    description: The number of the state's latest write.
                    format: int64
                    type: integer
                required:
                - backend
                - lineage
                - resources
                - serial
                type: object
              stateHeldSince:
                description: >-
                  Since when this object has applied to that state. If several share it, the
                  earliest owns it.
                format: date-time
                type: string
              stateUnverified:
                description: True from the start of an apply until the state has been read again.
                type: boolean
              upgraded:
                description: >-
                  True from an upgrade of Nigari until a plan that was made since is applied, or
                  is empty.
                type: boolean
            type: object
        required:
        - spec
        title: Terraform
        type: object
    selectableFields:
    - jsonPath: .status.state.lineage
    - jsonPath: .status.state.place
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    deprecated: true
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              alwaysCleanupRunnerPod:
                default: true
                type: boolean
              approvePlan:
                type: string
              backendConfig:
                properties:
                  configPath:
                    type: string
                  customConfiguration:
                    type: string
                  disable:
                    type: boolean
                  inClusterConfig:
                    type: boolean
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  secretSuffix:
                    type: string
                type: object
              backendConfigsFrom:
                items:
                  properties:
                    keys:
                      items:
                        type: string
                      type: array
                    kind:
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      maxLength: 253
                      minLength: 1
                      type: string
                    optional:
                      type: boolean
                  required:
                  - kind
                  - name
                  type: object
                type: array
              branchPlanner:
                properties:
                  base:
                    maxLength: 64
                    type: string
                  commit:
                    maxLength: 64
                    type: string
                  enablePathScope:
                    type: boolean
                  outputs:
                    additionalProperties:
                      additionalProperties:
                        type: string
                      type: object
                    type: object
                type: object
              breakTheGlass:
                type: boolean
              changeDetection:
                properties:
                  include:
                    items:
                      type: string
                    type: array
                  skip:
                    enum:
                    - WhenSafe
                    - Always
                    - Never
                    type: string
                type: object
              cliConfigSecretRef:
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                type: object
              cloud:
                properties:
                  hostname:
                    type: string
                  organization:
                    type: string
                  token:
                    type: string
                  workspaces:
                    properties:
                      name:
                        type: string
                      tags:
                        items:
                          type: string
                        type: array
                    type: object
                required:
                - organization
                - workspaces
                type: object
              dependsOn:
                items:
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                  required:
                  - name
                  type: object
                type: array
              destroy:
                type: boolean
              destroyResourcesOnDeletion:
                default: false
                type: boolean
              disableDriftDetection:
                default: false
                type: boolean
              enableInventory:
                type: boolean
              engine:
                properties:
                  name:
                    enum:
                    - tofu
                    - terraform
                    type: string
                  sha256:
                    items:
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  version:
                    maxLength: 64
                    pattern: ^[0-9]+\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?$
                    type: string
                required:
                - version
                type: object
              enterprise:
                x-kubernetes-preserve-unknown-fields: true
              fileMappings:
                items:
                  properties:
                    location:
                      enum:
                      - home
                      - workspace
                      type: string
                    path:
                      pattern: ^(.?[/_a-zA-Z0-9]{1,})*$
                      type: string
                    secretRef:
                      properties:
                        key:
                          type: string
                        name:
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - location
                  - path
                  - secretRef
                  type: object
                type: array
              force:
                default: false
                type: boolean
              git:
                properties:
                  interval:
                    type: string
                  ref:
                    properties:
                      branch:
                        type: string
                      commit:
                        type: string
                      tag:
                        type: string
                    type: object
                  secretRef:
                    properties:
                      name:
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    maxLength: 2048
                    minLength: 1
                    type: string
                required:
                - url
                type: object
              guard:
                properties:
                  approval:
                    properties:
                      count:
                        format: int64
                        maximum: 16.0
                        minimum: 1.0
                        type: integer
                      groups:
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 32
                        minItems: 1
                        type: array
                      notAuthor:
                        type: boolean
                      people:
                        items:
                          properties:
                            names:
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                          required:
                          - names
                          type: object
                        maxItems: 2000
                        type: array
                    type: object
                  holdActions:
                    items:
                      enum:
                      - create
                      - update
                      - delete
                      - replace
                      - forget
                      - import
                      - move
                      - output
                      type: string
                    maxItems: 8
                    type: array
                  holdUnreviewed:
                    type: boolean
                  rules:
                    items:
                      properties:
                        effect:
                          enum:
                          - warn
                          - hold
                          - deny
                          type: string
                        message:
                          maxLength: 512
                          type: string
                        name:
                          maxLength: 63
                          minLength: 1
                          type: string
                        plan:
                          maxLength: 4096
                          type: string
                        resource:
                          maxLength: 4096
                          type: string
                      required:
                      - effect
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  windows:
                    items:
                      properties:
                        duration:
                          maxLength: 32
                          type: string
                        kind:
                          enum:
                          - allow
                          - deny
                          type: string
                        schedule:
                          maxLength: 128
                          type: string
                        timeZone:
                          maxLength: 64
                          type: string
                      required:
                      - duration
                      - kind
                      - schedule
                      type: object
                    maxItems: 32
                    type: array
                type: object
              healthChecks:
                items:
                  properties:
                    address:
                      type: string
                    name:
                      maxLength: 253
                      minLength: 1
                      type: string
                    timeout:
                      default: 20s
                      type: string
                    type:
                      enum:
                      - tcp
                      - http
                      type: string
                    url:
                      type: string
                  required:
                  - name
                  - type
                  type: object
                type: array
              interval:
                type: string
              maxRetryInterval:
                type: string
              overrideLockFile:
                type: boolean
              parallelism:
                default: 0
                format: int32
                type: integer
              path:
                type: string
              plan:
                properties:
                  lock:
                    type: boolean
                  runnerPodTemplate:
                    properties:
                      metadata:
                        properties:
                          annotations:
                            additionalProperties:
                              type: string
                            type: object
                          labels:
                            additionalProperties:
                              type: string
                            type: object
                        type: object
                      spec:
                        properties:
                          affinity:
                            properties:
                              nodeAffinity:
                                properties:
                                  preferredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        preference:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchFields:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                          type: object
                                        weight:
                                          format: int32
                                          type: integer
                                      required:
                                      - preference
                                      - weight
                                      type: object
                                    type: array
                                  requiredDuringSchedulingIgnoredDuringExecution:
                                    properties:
                                      nodeSelectorTerms:
                                        items:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchFields:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                          type: object
                                        type: array
                                    required:
                                    - nodeSelectorTerms
                                    type: object
                                type: object
                              podAffinity:
                                properties:
                                  preferredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        podAffinityTerm:
                                          properties:
                                            labelSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            matchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            mismatchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            namespaceSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            namespaces:
                                              items:
                                                type: string
                                              type: array
                                            topologyKey:
                                              type: string
                                          required:
                                          - topologyKey
                                          type: object
                                        weight:
                                          format: int32
                                          type: integer
                                      required:
                                      - podAffinityTerm
                                      - weight
                                      type: object
                                    type: array
                                  requiredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    type: array
                                type: object
                              podAntiAffinity:
                                properties:
                                  preferredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        podAffinityTerm:
                                          properties:
                                            labelSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            matchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            mismatchLabelKeys:
                                              items:
                                                type: string
                                              type: array
                                            namespaceSelector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            namespaces:
                                              items:
                                                type: string
                                              type: array
                                            topologyKey:
                                              type: string
                                          required:
                                          - topologyKey
                                          type: object
                                        weight:
                                          format: int32
                                          type: integer
                                      required:
                                      - podAffinityTerm
                                      - weight
                                      type: object
                                    type: array
                                  requiredDuringSchedulingIgnoredDuringExecution:
                                    items:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    type: array
                                type: object
                            type: object
                          env:
                            items:
                              properties:
                                name:
                                  type: string
                                value:
                                  type: string
                                valueFrom:
                                  properties:
                                    configMapKeyRef:
                                      properties:
                                        key:
                                          type: string
                                        name:
                                          type: string
                                        optional:
                                          type: boolean
                                      required:
                                      - key
                                      - name
                                      type: object
                                    fieldRef:
                                      properties:
                                        apiVersion:
                                          type: string
                                        fieldPath:
                                          type: string
                                      required:
                                      - fieldPath
                                      type: object
                                    resourceFieldRef:
                                      properties:
                                        containerName:
                                          type: string
                                        divisor:
                                          x-kubernetes-int-or-string: true
                                        resource:
                                          type: string
                                      required:
                                      - resource
                                      type: object
                                    secretKeyRef:
                                      properties:
                                        key:
                                          type: string
                                        name:
                                          type: string
                                        optional:
                                          type: boolean
                                      required:
                                      - key
                                      - name
                                      type: object
                                  type: object
                              required:
                              - name
                              type: object
                            type: array
                          envFrom:
                            items:
                              properties:
                                configMapRef:
                                  properties:
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                                prefix:
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                              type: object
                            type: array
                          hostAliases:
                            items:
                              properties:
                                hostnames:
                                  items:
                                    type: string
                                  type: array
                                ip:
                                  type: string
                              required:
                              - ip
                              type: object
                            type: array
                          image:
                            type: string
                          initContainers:
                            items:
                              properties:
                                args:
                                  items:
                                    type: string
                                  type: array
                                command:
                                  items:
                                    type: string
                                  type: array
                                env:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      value:
                                        type: string
                                      valueFrom:
                                        properties:
                                          configMapKeyRef:
                                            properties:
                                              key:
                                                type: string
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - key
                                            - name
                                            type: object
                                          fieldRef:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldPath:
                                                type: string
                                            required:
                                            - fieldPath
                                            type: object
                                          resourceFieldRef:
                                            properties:
                                              containerName:
                                                type: string
                                              divisor:
                                                x-kubernetes-int-or-string: true
                                              resource:
                                                type: string
                                            required:
                                            - resource
                                            type: object
                                          secretKeyRef:
                                            properties:
                                              key:
                                                type: string
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - key
                                            - name
                                            type: object
                                        type: object
                                    required:
                                    - name
                                    type: object
                                  type: array
                                envFrom:
                                  items:
                                    properties:
                                      configMapRef:
                                        properties:
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      prefix:
                                        type: string
                                      secretRef:
                                        properties:
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                    type: object
                                  type: array
                                image:
                                  type: string
                                imagePullPolicy:
                                  type: string
                                lifecycle:
                                  properties:
                                    postStart:
                                      properties:
                                        exec:
                                          properties:
                                            command:
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        httpGet:
                                          properties:
                                            host:
                                              type: string
                                            httpHeaders:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                - value
                                                type: object
                                              type: array
                                            path:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                            scheme:
                                              type: string
                                          required:
                                          - port
                                          type: object
                                        sleep:
                                          properties:
                                            seconds:
                                              format: int64
                                              type: integer
                                          required:
                                          - seconds
                                          type: object
                                        tcpSocket:
                                          properties:
                                            host:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                          required:
                                          - port
                                          type: object
                                      type: object
                                    preStop:
                                      properties:
                                        exec:
                                          properties:
                                            command:
                                              items:
                                                type: string
                                              type: array
                                          type: object
                                        httpGet:
                                          properties:
                                            host:
                                              type: string
                                            httpHeaders:
                                              items:
                                                properties:
                                                  name:
                                                    type: string
                                                  value:
                                                    type: string
                                                required:
                                                - name
                                                - value
                                                type: object
                                              type: array
                                            path:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                            scheme:
                                              type: string
                                          required:
                                          - port
                                          type: object
                                        sleep:
                                          properties:
                                            seconds:
                                              format: int64
                                              type: integer
                                          required:
                                          - seconds
                                          type: object
                                        tcpSocket:
                                          properties:
                                            host:
                                              type: string
                                            port:
                                              x-kubernetes-int-or-string: true
                                          required:
                                          - port
                                          type: object
                                      type: object
                                    stopSignal:
                                      type: string
                                  type: object
                                livenessProbe:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    failureThreshold:
                                      format: int32
                                      type: integer
                                    grpc:
                                      properties:
                                        port:
                                          format: int32
                                          type: integer
                                        service:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    initialDelaySeconds:
                                      format: int32
                                      type: integer
                                    periodSeconds:
                                      format: int32
                                      type: integer
                                    successThreshold:
                                      format: int32
                                      type: integer
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                    terminationGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    timeoutSeconds:
                                      format: int32
                                      type: integer
                                  type: object
                                name:
                                  type: string
                                ports:
                                  items:
                                    properties:
                                      containerPort:
                                        format: int32
                                        type: integer
                                      hostIP:
                                        type: string
                                      hostPort:
                                        format: int32
                                        type: integer
                                      name:
                                        type: string
                                      protocol:
                                        type: string
                                    required:
                                    - containerPort
                                    type: object
                                  type: array
                                readinessProbe:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    failureThreshold:
                                      format: int32
                                      type: integer
                                    grpc:
                                      properties:
                                        port:
                                          format: int32
                                          type: integer
                                        service:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    initialDelaySeconds:
                                      format: int32
                                      type: integer
                                    periodSeconds:
                                      format: int32
                                      type: integer
                                    successThreshold:
                                      format: int32
                                      type: integer
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                    terminationGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    timeoutSeconds:
                                      format: int32
                                      type: integer
                                  type: object
                                resizePolicy:
                                  items:
                                    properties:
                                      resourceName:
                                        type: string
                                      restartPolicy:
                                        type: string
                                    required:
                                    - resourceName
                                    - restartPolicy
                                    type: object
                                  type: array
                                resources:
                                  properties:
                                    claims:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          request:
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      type: array
                                    limits:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                    requests:
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                      type: object
                                  type: object
                                restartPolicy:
                                  type: string
                                securityContext:
                                  properties:
                                    allowPrivilegeEscalation:
                                      type: boolean
                                    appArmorProfile:
                                      properties:
                                        localhostProfile:
                                          type: string
                                        type:
                                          type: string
                                      required:
                                      - type
                                      type: object
                                    capabilities:
                                      properties:
                                        add:
                                          items:
                                            type: string
                                          type: array
                                        drop:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    privileged:
                                      type: boolean
                                    procMount:
                                      type: string
                                    readOnlyRootFilesystem:
                                      type: boolean
                                    runAsGroup:
                                      format: int64
                                      type: integer
                                    runAsNonRoot:
                                      type: boolean
                                    runAsUser:
                                      format: int64
                                      type: integer
                                    seLinuxOptions:
                                      properties:
                                        level:
                                          type: string
                                        role:
                                          type: string
                                        type:
                                          type: string
                                        user:
                                          type: string
                                      type: object
                                    seccompProfile:
                                      properties:
                                        localhostProfile:
                                          type: string
                                        type:
                                          type: string
                                      required:
                                      - type
                                      type: object
                                    windowsOptions:
                                      properties:
                                        gmsaCredentialSpec:
                                          type: string
                                        gmsaCredentialSpecName:
                                          type: string
                                        hostProcess:
                                          type: boolean
                                        runAsUserName:
                                          type: string
                                      type: object
                                  type: object
                                startupProbe:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    failureThreshold:
                                      format: int32
                                      type: integer
                                    grpc:
                                      properties:
                                        port:
                                          format: int32
                                          type: integer
                                        service:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    initialDelaySeconds:
                                      format: int32
                                      type: integer
                                    periodSeconds:
                                      format: int32
                                      type: integer
                                    successThreshold:
                                      format: int32
                                      type: integer
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                    terminationGracePeriodSeconds:
                                      format: int64
                                      type: integer
                                    timeoutSeconds:
                                      format: int32
                                      type: integer
                                  type: object
                                stdin:
                                  type: boolean
                                stdinOnce:
                                  type: boolean
                                terminationMessagePath:
                                  type: string
                                terminationMessagePolicy:
                                  type: string
                                tty:
                                  type: boolean
                                volumeDevices:
                                  items:
                                    properties:
                                      devicePath:
                                        type: string
                                      name:
                                        type: string
                                    required:
                                    - devicePath
                                    - name
                                    type: object
                                  type: array
                                volumeMounts:
                                  items:
                                    properties:
                                      mountPath:
                                        type: string
                                      mountPropagation:
                                        type: string
                                      name:
                                        type: string
                                      readOnly:
                                        type: boolean
                                      recursiveReadOnly:
                                        type: string
                                      subPath:
                                        type: string
                                      subPathExpr:
                                        type: string
                                    required:
                                    - mountPath
                                    - name
                                    type: object
                                  type: array
                                workingDir:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          nodeSelector:
                            additionalProperties:
                              type: string
                            type: object
                          priorityClassName:
                            type: string
                          resources:
                            properties:
                              claims:
                                items:
                                  properties:
                                    name:
                                      type: string
                                    request:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                type: array
                              limits:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                              requests:
                                additionalProperties:
                                  x-kubernetes-int-or-string: true
                                type: object
                            type: object
                          securityContext:
                            properties:
                              allowPrivilegeEscalation:
                                type: boolean
                              appArmorProfile:
                                properties:
                                  localhostProfile:
                                    type: string
                                  type:
                                    type: string
                                required:
                                - type
                                type: object
                              capabilities:
                                properties:
                                  add:
                                    items:
                                      type: string
                                    type: array
                                  drop:
                                    items:
                                      type: string
                                    type: array
                                type: object
                              privileged:
                                type: boolean
                              procMount:
                                type: string
                              readOnlyRootFilesystem:
                                type: boolean
                              runAsGroup:
                                format: int64
                                type: integer
                              runAsNonRoot:
                                type: boolean
                              runAsUser:
                                format: int64
                                type: integer
                              seLinuxOptions:
                                properties:
                                  level:
                                    type: string
                                  role:
                                    type: string
                                  type:
                                    type: string
                                  user:
                                    type: string
                                type: object
                              seccompProfile:
                                properties:
                                  localhostProfile:
                                    type: string
                                  type:
                                    type: string
                                required:
                                - type
                                type: object
                              windowsOptions:
                                properties:
                                  gmsaCredentialSpec:
                                    type: string
                                  gmsaCredentialSpecName:
                                    type: string
                                  hostProcess:
                                    type: boolean
                                  runAsUserName:
                                    type: string
                                type: object
                            type: object
                          tolerations:
                            items:
                              properties:
                                effect:
                                  type: string
                                key:
                                  type: string
                                operator:
                                  type: string
                                tolerationSeconds:
                                  format: int64
                                  type: integer
                                value:
                                  type: string
                              type: object
                            type: array
                          volumeMounts:
                            items:
                              properties:
                                mountPath:
                                  type: string
                                mountPropagation:
                                  type: string
                                name:
                                  type: string
                                readOnly:
                                  type: boolean
                                recursiveReadOnly:
                                  type: string
                                subPath:
                                  type: string
                                subPathExpr:
                                  type: string
                              required:
                              - mountPath
                              - name
                              type: object
                            type: array
                          volumes:
                            items:
                              properties:
                                awsElasticBlockStore:
                                  properties:
                                    fsType:
                                      type: string
                                    partition:
                                      format: int32
                                      type: integer
                                    readOnly:
                                      type: boolean
                                    volumeID:
                                      type: string
                                  required:
                                  - volumeID
                                  type: object
                                azureDisk:
                                  properties:
                                    cachingMode:
                                      type: string
                                    diskName:
                                      type: string
                                    diskURI:
                                      type: string
                                    fsType:
                                      type: string
                                    kind:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - diskName
                                  - diskURI
                                  type: object
                                azureFile:
                                  properties:
                                    readOnly:
                                      type: boolean
                                    secretName:
                                      type: string
                                    shareName:
                                      type: string
                                  required:
                                  - secretName
                                  - shareName
                                  type: object
                                cephfs:
                                  properties:
                                    monitors:
                                      items:
                                        type: string
                                      type: array
                                    path:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretFile:
                                      type: string
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    user:
                                      type: string
                                  required:
                                  - monitors
                                  type: object
                                cinder:
                                  properties:
                                    fsType:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    volumeID:
                                      type: string
                                  required:
                                  - volumeID
                                  type: object
                                configMap:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    items:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          mode:
                                            format: int32
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - key
                                        - path
                                        type: object
                                      type: array
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - name
                                  type: object
                                csi:
                                  properties:
                                    driver:
                                      type: string
                                    fsType:
                                      type: string
                                    nodePublishSecretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    readOnly:
                                      type: boolean
                                    volumeAttributes:
                                      additionalProperties:
                                        type: string
                                      type: object
                                  required:
                                  - driver
                                  type: object
                                downwardAPI:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    items:
                                      items:
                                        properties:
                                          fieldRef:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldPath:
                                                type: string
                                            required:
                                            - fieldPath
                                            type: object
                                          mode:
                                            format: int32
                                            type: integer
                                          path:
                                            type: string
                                          resourceFieldRef:
                                            properties:
                                              containerName:
                                                type: string
                                              divisor:
                                                x-kubernetes-int-or-string: true
                                              resource:
                                                type: string
                                            required:
                                            - resource
                                            type: object
                                        required:
                                        - path
                                        type: object
                                      type: array
                                  type: object
                                emptyDir:
                                  properties:
                                    medium:
                                      type: string
                                    sizeLimit:
                                      x-kubernetes-int-or-string: true
                                  type: object
                                ephemeral:
                                  properties:
                                    volumeClaimTemplate:
                                      properties:
                                        metadata:
                                          properties:
                                            annotations:
                                              additionalProperties:
                                                type: string
                                              type: object
                                            creationTimestamp:
                                              format: date-time
                                              type: string
                                            deletionGracePeriodSeconds:
                                              format: int64
                                              type: integer
                                            deletionTimestamp:
                                              format: date-time
                                              type: string
                                            finalizers:
                                              items:
                                                type: string
                                              type: array
                                            generateName:
                                              type: string
                                            generation:
                                              format: int64
                                              type: integer
                                            labels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                            managedFields:
                                              items:
                                                properties:
                                                  apiVersion:
                                                    type: string
                                                  fieldsType:
                                                    type: string
                                                  fieldsV1:
                                                    type: object
                                                  manager:
                                                    type: string
                                                  operation:
                                                    type: string
                                                  subresource:
                                                    type: string
                                                  time:
                                                    format: date-time
                                                    type: string
                                                type: object
                                              type: array
                                            name:
                                              type: string
                                            namespace:
                                              type: string
                                            ownerReferences:
                                              items:
                                                properties:
                                                  apiVersion:
                                                    type: string
                                                  blockOwnerDeletion:
                                                    type: boolean
                                                  controller:
                                                    type: boolean
                                                  kind:
                                                    type: string
                                                  name:
                                                    type: string
                                                  uid:
                                                    type: string
                                                required:
                                                - apiVersion
                                                - kind
                                                - name
                                                - uid
                                                type: object
                                              type: array
                                            resourceVersion:
                                              type: string
                                            selfLink:
                                              type: string
                                            uid:
                                              type: string
                                          type: object
                                        spec:
                                          properties:
                                            accessModes:
                                              items:
                                                type: string
                                              type: array
                                            dataSource:
                                              properties:
                                                apiGroup:
                                                  type: string
                                                kind:
                                                  type: string
                                                name:
                                                  type: string
                                              required:
                                              - kind
                                              - name
                                              type: object
                                            dataSourceRef:
                                              properties:
                                                apiGroup:
                                                  type: string
                                                kind:
                                                  type: string
                                                name:
                                                  type: string
                                                namespace:
                                                  type: string
                                              required:
                                              - kind
                                              - name
                                              type: object
                                            resources:
                                              properties:
                                                limits:
                                                  additionalProperties:
                                                    x-kubernetes-int-or-string: true
                                                  type: object
                                                requests:
                                                  additionalProperties:
                                                    x-kubernetes-int-or-string: true
                                                  type: object
                                              type: object
                                            selector:
                                              properties:
                                                matchExpressions:
                                                  items:
                                                    properties:
                                                      key:
                                                        type: string
                                                      operator:
                                                        type: string
                                                      values:
                                                        items:
                                                          type: string
                                                        type: array
                                                    required:
                                                    - key
                                                    - operator
                                                    type: object
                                                  type: array
                                                matchLabels:
                                                  additionalProperties:
                                                    type: string
                                                  type: object
                                              type: object
                                            storageClassName:
                                              type: string
                                            volumeAttributesClassName:
                                              type: string
                                            volumeMode:
                                              type: string
                                            volumeName:
                                              type: string
                                          type: object
                                      required:
                                      - spec
                                      type: object
                                  type: object
                                fc:
                                  properties:
                                    fsType:
                                      type: string
                                    lun:
                                      format: int32
                                      type: integer
                                    readOnly:
                                      type: boolean
                                    targetWWNs:
                                      items:
                                        type: string
                                      type: array
                                    wwids:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                flexVolume:
                                  properties:
                                    driver:
                                      type: string
                                    fsType:
                                      type: string
                                    options:
                                      additionalProperties:
                                        type: string
                                      type: object
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - driver
                                  type: object
                                flocker:
                                  properties:
                                    datasetName:
                                      type: string
                                    datasetUUID:
                                      type: string
                                  type: object
                                gcePersistentDisk:
                                  properties:
                                    fsType:
                                      type: string
                                    partition:
                                      format: int32
                                      type: integer
                                    pdName:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - pdName
                                  type: object
                                gitRepo:
                                  properties:
                                    directory:
                                      type: string
                                    repository:
                                      type: string
                                    revision:
                                      type: string
                                  required:
                                  - repository
                                  type: object
                                glusterfs:
                                  properties:
                                    endpoints:
                                      type: string
                                    path:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - endpoints
                                  - path
                                  type: object
                                hostPath:
                                  properties:
                                    path:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - path
                                  type: object
                                image:
                                  properties:
                                    pullPolicy:
                                      type: string
                                    reference:
                                      type: string
                                  type: object
                                iscsi:
                                  properties:
                                    chapAuthDiscovery:
                                      type: boolean
                                    chapAuthSession:
                                      type: boolean
                                    fsType:
                                      type: string
                                    initiatorName:
                                      type: string
                                    iqn:
                                      type: string
                                    iscsiInterface:
                                      type: string
                                    lun:
                                      format: int32
                                      type: integer
                                    portals:
                                      items:
                                        type: string
                                      type: array
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    targetPortal:
                                      type: string
                                  required:
                                  - iqn
                                  - lun
                                  - targetPortal
                                  type: object
                                name:
                                  type: string
                                nfs:
                                  properties:
                                    path:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    server:
                                      type: string
                                  required:
                                  - path
                                  - server
                                  type: object
                                persistentVolumeClaim:
                                  properties:
                                    claimName:
                                      type: string
                                    readOnly:
                                      type: boolean
                                  required:
                                  - claimName
                                  type: object
                                photonPersistentDisk:
                                  properties:
                                    fsType:
                                      type: string
                                    pdID:
                                      type: string
                                  required:
                                  - pdID
                                  type: object
                                portworxVolume:
                                  properties:
                                    fsType:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    volumeID:
                                      type: string
                                  required:
                                  - volumeID
                                  type: object
                                projected:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    sources:
                                      items:
                                        properties:
                                          clusterTrustBundle:
                                            properties:
                                              labelSelector:
                                                properties:
                                                  matchExpressions:
                                                    items:
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          items:
                                                            type: string
                                                          type: array
                                                      required:
                                                      - key
                                                      - operator
                                                      type: object
                                                    type: array
                                                  matchLabels:
                                                    additionalProperties:
                                                      type: string
                                                    type: object
                                                type: object
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                              path:
                                                type: string
                                              signerName:
                                                type: string
                                            required:
                                            - path
                                            type: object
                                          configMap:
                                            properties:
                                              items:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    mode:
                                                      format: int32
                                                      type: integer
                                                    path:
                                                      type: string
                                                  required:
                                                  - key
                                                  - path
                                                  type: object
                                                type: array
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - name
                                            type: object
                                          downwardAPI:
                                            properties:
                                              items:
                                                items:
                                                  properties:
                                                    fieldRef:
                                                      properties:
                                                        apiVersion:
                                                          type: string
                                                        fieldPath:
                                                          type: string
                                                      required:
                                                      - fieldPath
                                                      type: object
                                                    mode:
                                                      format: int32
                                                      type: integer
                                                    path:
                                                      type: string
                                                    resourceFieldRef:
                                                      properties:
                                                        containerName:
                                                          type: string
                                                        divisor:
                                                          x-kubernetes-int-or-string: true
                                                        resource:
                                                          type: string
                                                      required:
                                                      - resource
                                                      type: object
                                                  required:
                                                  - path
                                                  type: object
                                                type: array
                                            type: object
                                          secret:
                                            properties:
                                              items:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    mode:
                                                      format: int32
                                                      type: integer
                                                    path:
                                                      type: string
                                                  required:
                                                  - key
                                                  - path
                                                  type: object
                                                type: array
                                              name:
                                                type: string
                                              optional:
                                                type: boolean
                                            required:
                                            - name
                                            type: object
                                          serviceAccountToken:
                                            properties:
                                              audience:
                                                type: string
                                              expirationSeconds:
                                                format: int64
                                                type: integer
                                              path:
                                                type: string
                                            required:
                                            - path
                                            type: object
                                        type: object
                                      type: array
                                  type: object
                                quobyte:
                                  properties:
                                    group:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    registry:
                                      type: string
                                    tenant:
                                      type: string
                                    user:
                                      type: string
                                    volume:
                                      type: string
                                  required:
                                  - registry
                                  - volume
                                  type: object
                                rbd:
                                  properties:
                                    fsType:
                                      type: string
                                    image:
                                      type: string
                                    keyring:
                                      type: string
                                    monitors:
                                      items:
                                        type: string
                                      type: array
                                    pool:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    user:
                                      type: string
                                  required:
                                  - image
                                  - monitors
                                  type: object
                                scaleIO:
                                  properties:
                                    fsType:
                                      type: string
                                    gateway:
                                      type: string
                                    protectionDomain:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    sslEnabled:
                                      type: boolean
                                    storageMode:
                                      type: string
                                    storagePool:
                                      type: string
                                    system:
                                      type: string
                                    volumeName:
                                      type: string
                                  required:
                                  - gateway
                                  - secretRef
                                  - system
                                  type: object
                                secret:
                                  properties:
                                    defaultMode:
                                      format: int32
                                      type: integer
                                    items:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          mode:
                                            format: int32
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - key
                                        - path
                                        type: object
                                      type: array
                                    optional:
                                      type: boolean
                                    secretName:
                                      type: string
                                  type: object
                                storageos:
                                  properties:
                                    fsType:
                                      type: string
                                    readOnly:
                                      type: boolean
                                    secretRef:
                                      properties:
                                        name:
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    volumeName:
                                      type: string
                                    volumeNamespace:
                                      type: string
                                  type: object
                                vsphereVolume:
                                  properties:
                                    fsType:
                                      type: string
                                    storagePolicyID:
                                      type: string
                                    storagePolicyName:
                                      type: string
                                    volumePath:
                                      type: string
                                  required:
                                  - volumePath
                                  type: object
                              required:
                              - name
                              type: object
                            type: array
                        type: object
                    type: object
                  serviceAccountName:
                    maxLength: 253
                    minLength: 1
                    type: string
                type: object
              planOnly:
                type: boolean
              readInputsFromSecrets:
                items:
                  properties:
                    as:
                      type: string
                    name:
                      type: string
                  required:
                  - as
                  - name
                  type: object
                type: array
              refreshBeforeApply:
                default: false
                type: boolean
              remediation:
                properties:
                  resumeAtInterval:
                    type: boolean
                  retries:
                    format: int64
                    type: integer
                type: object
              retryInterval:
                type: string
              retryStrategy:
                default: StaticInterval
                enum:
                - StaticInterval
                - ExponentialBackoff
                type: string
              runnerPodTemplate:
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  spec:
                    properties:
                      affinity:
                        properties:
                          nodeAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    preference:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - preference
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                properties:
                                  nodeSelectorTerms:
                                    items:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchFields:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                      type: object
                                    type: array
                                required:
                                - nodeSelectorTerms
                                type: object
                            type: object
                          podAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                          podAntiAffinity:
                            properties:
                              preferredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    podAffinityTerm:
                                      properties:
                                        labelSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        matchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        mismatchLabelKeys:
                                          items:
                                            type: string
                                          type: array
                                        namespaceSelector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        namespaces:
                                          items:
                                            type: string
                                          type: array
                                        topologyKey:
                                          type: string
                                      required:
                                      - topologyKey
                                      type: object
                                    weight:
                                      format: int32
                                      type: integer
                                  required:
                                  - podAffinityTerm
                                  - weight
                                  type: object
                                type: array
                              requiredDuringSchedulingIgnoredDuringExecution:
                                items:
                                  properties:
                                    labelSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    matchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    mismatchLabelKeys:
                                      items:
                                        type: string
                                      type: array
                                    namespaceSelector:
                                      properties:
                                        matchExpressions:
                                          items:
                                            properties:
                                              key:
                                                type: string
                                              operator:
                                                type: string
                                              values:
                                                items:
                                                  type: string
                                                type: array
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                      type: object
                                    namespaces:
                                      items:
                                        type: string
                                      type: array
                                    topologyKey:
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                type: array
                            type: object
                        type: object
                      env:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                            valueFrom:
                              properties:
                                configMapKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                                fieldRef:
                                  properties:
                                    apiVersion:
                                      type: string
                                    fieldPath:
                                      type: string
                                  required:
                                  - fieldPath
                                  type: object
                                resourceFieldRef:
                                  properties:
                                    containerName:
                                      type: string
                                    divisor:
                                      x-kubernetes-int-or-string: true
                                    resource:
                                      type: string
                                  required:
                                  - resource
                                  type: object
                                secretKeyRef:
                                  properties:
                                    key:
                                      type: string
                                    name:
                                      type: string
                                    optional:
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                      envFrom:
                        items:
                          properties:
                            configMapRef:
                              properties:
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                            prefix:
                              type: string
                            secretRef:
                              properties:
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                        type: array
                      hostAliases:
                        items:
                          properties:
                            hostnames:
                              items:
                                type: string
                              type: array
                            ip:
                              type: string
                          required:
                          - ip
                          type: object
                        type: array
                      image:
                        type: string
                      initContainers:
                        items:
                          properties:
                            args:
                              items:
                                type: string
                              type: array
                            command:
                              items:
                                type: string
                              type: array
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    properties:
                                      configMapKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                      fieldRef:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldPath:
                                            type: string
                                        required:
                                        - fieldPath
                                        type: object
                                      resourceFieldRef:
                                        properties:
                                          containerName:
                                            type: string
                                          divisor:
                                            x-kubernetes-int-or-string: true
                                          resource:
                                            type: string
                                        required:
                                        - resource
                                        type: object
                                      secretKeyRef:
                                        properties:
                                          key:
                                            type: string
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - key
                                        - name
                                        type: object
                                    type: object
                                required:
                                - name
                                type: object
                              type: array
                            envFrom:
                              items:
                                properties:
                                  configMapRef:
                                    properties:
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                  prefix:
                                    type: string
                                  secretRef:
                                    properties:
                                      name:
                                        type: string
                                      optional:
                                        type: boolean
                                    required:
                                    - name
                                    type: object
                                type: object
                              type: array
                            image:
                              type: string
                            imagePullPolicy:
                              type: string
                            lifecycle:
                              properties:
                                postStart:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    sleep:
                                      properties:
                                        seconds:
                                          format: int64
                                          type: integer
                                      required:
                                      - seconds
                                      type: object
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                  type: object
                                preStop:
                                  properties:
                                    exec:
                                      properties:
                                        command:
                                          items:
                                            type: string
                                          type: array
                                      type: object
                                    httpGet:
                                      properties:
                                        host:
                                          type: string
                                        httpHeaders:
                                          items:
                                            properties:
                                              name:
                                                type: string
                                              value:
                                                type: string
                                            required:
                                            - name
                                            - value
                                            type: object
                                          type: array
                                        path:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                        scheme:
                                          type: string
                                      required:
                                      - port
                                      type: object
                                    sleep:
                                      properties:
                                        seconds:
                                          format: int64
                                          type: integer
                                      required:
                                      - seconds
                                      type: object
                                    tcpSocket:
                                      properties:
                                        host:
                                          type: string
                                        port:
                                          x-kubernetes-int-or-string: true
                                      required:
                                      - port
                                      type: object
                                  type: object
                                stopSignal:
                                  type: string
                              type: object
                            livenessProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            name:
                              type: string
                            ports:
                              items:
                                properties:
                                  containerPort:
                                    format: int32
                                    type: integer
                                  hostIP:
                                    type: string
                                  hostPort:
                                    format: int32
                                    type: integer
                                  name:
                                    type: string
                                  protocol:
                                    type: string
                                required:
                                - containerPort
                                type: object
                              type: array
                            readinessProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            resizePolicy:
                              items:
                                properties:
                                  resourceName:
                                    type: string
                                  restartPolicy:
                                    type: string
                                required:
                                - resourceName
                                - restartPolicy
                                type: object
                              type: array
                            resources:
                              properties:
                                claims:
                                  items:
                                    properties:
                                      name:
                                        type: string
                                      request:
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  type: array
                                limits:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                                requests:
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                  type: object
                              type: object
                            restartPolicy:
                              type: string
                            securityContext:
                              properties:
                                allowPrivilegeEscalation:
                                  type: boolean
                                appArmorProfile:
                                  properties:
                                    localhostProfile:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - type
                                  type: object
                                capabilities:
                                  properties:
                                    add:
                                      items:
                                        type: string
                                      type: array
                                    drop:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                privileged:
                                  type: boolean
                                procMount:
                                  type: string
                                readOnlyRootFilesystem:
                                  type: boolean
                                runAsGroup:
                                  format: int64
                                  type: integer
                                runAsNonRoot:
                                  type: boolean
                                runAsUser:
                                  format: int64
                                  type: integer
                                seLinuxOptions:
                                  properties:
                                    level:
                                      type: string
                                    role:
                                      type: string
                                    type:
                                      type: string
                                    user:
                                      type: string
                                  type: object
                                seccompProfile:
                                  properties:
                                    localhostProfile:
                                      type: string
                                    type:
                                      type: string
                                  required:
                                  - type
                                  type: object
                                windowsOptions:
                                  properties:
                                    gmsaCredentialSpec:
                                      type: string
                                    gmsaCredentialSpecName:
                                      type: string
                                    hostProcess:
                                      type: boolean
                                    runAsUserName:
                                      type: string
                                  type: object
                              type: object
                            startupProbe:
                              properties:
                                exec:
                                  properties:
                                    command:
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                failureThreshold:
                                  format: int32
                                  type: integer
                                grpc:
                                  properties:
                                    port:
                                      format: int32
                                      type: integer
                                    service:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                httpGet:
                                  properties:
                                    host:
                                      type: string
                                    httpHeaders:
                                      items:
                                        properties:
                                          name:
                                            type: string
                                          value:
                                            type: string
                                        required:
                                        - name
                                        - value
                                        type: object
                                      type: array
                                    path:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                    scheme:
                                      type: string
                                  required:
                                  - port
                                  type: object
                                initialDelaySeconds:
                                  format: int32
                                  type: integer
                                periodSeconds:
                                  format: int32
                                  type: integer
                                successThreshold:
                                  format: int32
                                  type: integer
                                tcpSocket:
                                  properties:
                                    host:
                                      type: string
                                    port:
                                      x-kubernetes-int-or-string: true
                                  required:
                                  - port
                                  type: object
                                terminationGracePeriodSeconds:
                                  format: int64
                                  type: integer
                                timeoutSeconds:
                                  format: int32
                                  type: integer
                              type: object
                            stdin:
                              type: boolean
                            stdinOnce:
                              type: boolean
                            terminationMessagePath:
                              type: string
                            terminationMessagePolicy:
                              type: string
                            tty:
                              type: boolean
                            volumeDevices:
                              items:
                                properties:
                                  devicePath:
                                    type: string
                                  name:
                                    type: string
                                required:
                                - devicePath
                                - name
                                type: object
                              type: array
                            volumeMounts:
                              items:
                                properties:
                                  mountPath:
                                    type: string
                                  mountPropagation:
                                    type: string
                                  name:
                                    type: string
                                  readOnly:
                                    type: boolean
                                  recursiveReadOnly:
                                    type: string
                                  subPath:
                                    type: string
                                  subPathExpr:
                                    type: string
                                required:
                                - mountPath
                                - name
                                type: object
                              type: array
                            workingDir:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        type: object
                      priorityClassName:
                        type: string
                      resources:
                        properties:
                          claims:
                            items:
                              properties:
                                name:
                                  type: string
                                request:
                                  type: string
                              required:
                              - name
                              type: object
                            type: array
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            type: object
                        type: object
                      securityContext:
                        properties:
                          allowPrivilegeEscalation:
                            type: boolean
                          appArmorProfile:
                            properties:
                              localhostProfile:
                                type: string
                              type:
                                type: string
                            required:
                            - type
                            type: object
                          capabilities:
                            properties:
                              add:
                                items:
                                  type: string
                                type: array
                              drop:
                                items:
                                  type: string
                                type: array
                            type: object
                          privileged:
                            type: boolean
                          procMount:
                            type: string
                          readOnlyRootFilesystem:
                            type: boolean
                          runAsGroup:
                            format: int64
                            type: integer
                          runAsNonRoot:
                            type: boolean
                          runAsUser:
                            format: int64
                            type: integer
                          seLinuxOptions:
                            properties:
                              level:
                                type: string
                              role:
                                type: string
                              type:
                                type: string
                              user:
                                type: string
                            type: object
                          seccompProfile:
                            properties:
                              localhostProfile:
                                type: string
                              type:
                                type: string
                            required:
                            - type
                            type: object
                          windowsOptions:
                            properties:
                              gmsaCredentialSpec:
                                type: string
                              gmsaCredentialSpecName:
                                type: string
                              hostProcess:
                                type: boolean
                              runAsUserName:
                                type: string
                            type: object
                        type: object
                      tolerations:
                        items:
                          properties:
                            effect:
                              type: string
                            key:
                              type: string
                            operator:
                              type: string
                            tolerationSeconds:
                              format: int64
                              type: integer
                            value:
                              type: string
                          type: object
                        type: array
                      volumeMounts:
                        items:
                          properties:
                            mountPath:
                              type: string
                            mountPropagation:
                              type: string
                            name:
                              type: string
                            readOnly:
                              type: boolean
                            recursiveReadOnly:
                              type: string
                            subPath:
                              type: string
                            subPathExpr:
                              type: string
                          required:
                          - mountPath
                          - name
                          type: object
                        type: array
                      volumes:
                        items:
                          properties:
                            awsElasticBlockStore:
                              properties:
                                fsType:
                                  type: string
                                partition:
                                  format: int32
                                  type: integer
                                readOnly:
                                  type: boolean
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            azureDisk:
                              properties:
                                cachingMode:
                                  type: string
                                diskName:
                                  type: string
                                diskURI:
                                  type: string
                                fsType:
                                  type: string
                                kind:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - diskName
                              - diskURI
                              type: object
                            azureFile:
                              properties:
                                readOnly:
                                  type: boolean
                                secretName:
                                  type: string
                                shareName:
                                  type: string
                              required:
                              - secretName
                              - shareName
                              type: object
                            cephfs:
                              properties:
                                monitors:
                                  items:
                                    type: string
                                  type: array
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretFile:
                                  type: string
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                user:
                                  type: string
                              required:
                              - monitors
                              type: object
                            cinder:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            configMap:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    type: object
                                  type: array
                                name:
                                  type: string
                                optional:
                                  type: boolean
                              required:
                              - name
                              type: object
                            csi:
                              properties:
                                driver:
                                  type: string
                                fsType:
                                  type: string
                                nodePublishSecretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                readOnly:
                                  type: boolean
                                volumeAttributes:
                                  additionalProperties:
                                    type: string
                                  type: object
                              required:
                              - driver
                              type: object
                            downwardAPI:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      fieldRef:
                                        properties:
                                          apiVersion:
                                            type: string
                                          fieldPath:
                                            type: string
                                        required:
                                        - fieldPath
                                        type: object
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                      resourceFieldRef:
                                        properties:
                                          containerName:
                                            type: string
                                          divisor:
                                            x-kubernetes-int-or-string: true
                                          resource:
                                            type: string
                                        required:
                                        - resource
                                        type: object
                                    required:
                                    - path
                                    type: object
                                  type: array
                              type: object
                            emptyDir:
                              properties:
                                medium:
                                  type: string
                                sizeLimit:
                                  x-kubernetes-int-or-string: true
                              type: object
                            ephemeral:
                              properties:
                                volumeClaimTemplate:
                                  properties:
                                    metadata:
                                      properties:
                                        annotations:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        creationTimestamp:
                                          format: date-time
                                          type: string
                                        deletionGracePeriodSeconds:
                                          format: int64
                                          type: integer
                                        deletionTimestamp:
                                          format: date-time
                                          type: string
                                        finalizers:
                                          items:
                                            type: string
                                          type: array
                                        generateName:
                                          type: string
                                        generation:
                                          format: int64
                                          type: integer
                                        labels:
                                          additionalProperties:
                                            type: string
                                          type: object
                                        managedFields:
                                          items:
                                            properties:
                                              apiVersion:
                                                type: string
                                              fieldsType:
                                                type: string
                                              fieldsV1:
                                                type: object
                                              manager:
                                                type: string
                                              operation:
                                                type: string
                                              subresource:
                                                type: string
                                              time:
                                                format: date-time
                                                type: string
                                            type: object
                                          type: array
                                        name:
                                          type: string
                                        namespace:
                                          type: string
                                        ownerReferences:
                                          items:
                                            properties:
                                              apiVersion:
                                                type: string
                                              blockOwnerDeletion:
                                                type: boolean
                                              controller:
                                                type: boolean
                                              kind:
                                                type: string
                                              name:
                                                type: string
                                              uid:
                                                type: string
                                            required:
                                            - apiVersion
                                            - kind
                                            - name
                                            - uid
                                            type: object
                                          type: array
                                        resourceVersion:
                                          type: string
                                        selfLink:
                                          type: string
                                        uid:
                                          type: string
                                      type: object
                                    spec:
                                      properties:
                                        accessModes:
                                          items:
                                            type: string
                                          type: array
                                        dataSource:
                                          properties:
                                            apiGroup:
                                              type: string
                                            kind:
                                              type: string
                                            name:
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                        dataSourceRef:
                                          properties:
                                            apiGroup:
                                              type: string
                                            kind:
                                              type: string
                                            name:
                                              type: string
                                            namespace:
                                              type: string
                                          required:
                                          - kind
                                          - name
                                          type: object
                                        resources:
                                          properties:
                                            limits:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                            requests:
                                              additionalProperties:
                                                x-kubernetes-int-or-string: true
                                              type: object
                                          type: object
                                        selector:
                                          properties:
                                            matchExpressions:
                                              items:
                                                properties:
                                                  key:
                                                    type: string
                                                  operator:
                                                    type: string
                                                  values:
                                                    items:
                                                      type: string
                                                    type: array
                                                required:
                                                - key
                                                - operator
                                                type: object
                                              type: array
                                            matchLabels:
                                              additionalProperties:
                                                type: string
                                              type: object
                                          type: object
                                        storageClassName:
                                          type: string
                                        volumeAttributesClassName:
                                          type: string
                                        volumeMode:
                                          type: string
                                        volumeName:
                                          type: string
                                      type: object
                                  required:
                                  - spec
                                  type: object
                              type: object
                            fc:
                              properties:
                                fsType:
                                  type: string
                                lun:
                                  format: int32
                                  type: integer
                                readOnly:
                                  type: boolean
                                targetWWNs:
                                  items:
                                    type: string
                                  type: array
                                wwids:
                                  items:
                                    type: string
                                  type: array
                              type: object
                            flexVolume:
                              properties:
                                driver:
                                  type: string
                                fsType:
                                  type: string
                                options:
                                  additionalProperties:
                                    type: string
                                  type: object
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - driver
                              type: object
                            flocker:
                              properties:
                                datasetName:
                                  type: string
                                datasetUUID:
                                  type: string
                              type: object
                            gcePersistentDisk:
                              properties:
                                fsType:
                                  type: string
                                partition:
                                  format: int32
                                  type: integer
                                pdName:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - pdName
                              type: object
                            gitRepo:
                              properties:
                                directory:
                                  type: string
                                repository:
                                  type: string
                                revision:
                                  type: string
                              required:
                              - repository
                              type: object
                            glusterfs:
                              properties:
                                endpoints:
                                  type: string
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - endpoints
                              - path
                              type: object
                            hostPath:
                              properties:
                                path:
                                  type: string
                                type:
                                  type: string
                              required:
                              - path
                              type: object
                            image:
                              properties:
                                pullPolicy:
                                  type: string
                                reference:
                                  type: string
                              type: object
                            iscsi:
                              properties:
                                chapAuthDiscovery:
                                  type: boolean
                                chapAuthSession:
                                  type: boolean
                                fsType:
                                  type: string
                                initiatorName:
                                  type: string
                                iqn:
                                  type: string
                                iscsiInterface:
                                  type: string
                                lun:
                                  format: int32
                                  type: integer
                                portals:
                                  items:
                                    type: string
                                  type: array
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                targetPortal:
                                  type: string
                              required:
                              - iqn
                              - lun
                              - targetPortal
                              type: object
                            name:
                              type: string
                            nfs:
                              properties:
                                path:
                                  type: string
                                readOnly:
                                  type: boolean
                                server:
                                  type: string
                              required:
                              - path
                              - server
                              type: object
                            persistentVolumeClaim:
                              properties:
                                claimName:
                                  type: string
                                readOnly:
                                  type: boolean
                              required:
                              - claimName
                              type: object
                            photonPersistentDisk:
                              properties:
                                fsType:
                                  type: string
                                pdID:
                                  type: string
                              required:
                              - pdID
                              type: object
                            portworxVolume:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                volumeID:
                                  type: string
                              required:
                              - volumeID
                              type: object
                            projected:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                sources:
                                  items:
                                    properties:
                                      clusterTrustBundle:
                                        properties:
                                          labelSelector:
                                            properties:
                                              matchExpressions:
                                                items:
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      items:
                                                        type: string
                                                      type: array
                                                  required:
                                                  - key
                                                  - operator
                                                  type: object
                                                type: array
                                              matchLabels:
                                                additionalProperties:
                                                  type: string
                                                type: object
                                            type: object
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                          path:
                                            type: string
                                          signerName:
                                            type: string
                                        required:
                                        - path
                                        type: object
                                      configMap:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                              required:
                                              - key
                                              - path
                                              type: object
                                            type: array
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                fieldRef:
                                                  properties:
                                                    apiVersion:
                                                      type: string
                                                    fieldPath:
                                                      type: string
                                                  required:
                                                  - fieldPath
                                                  type: object
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                                resourceFieldRef:
                                                  properties:
                                                    containerName:
                                                      type: string
                                                    divisor:
                                                      x-kubernetes-int-or-string: true
                                                    resource:
                                                      type: string
                                                  required:
                                                  - resource
                                                  type: object
                                              required:
                                              - path
                                              type: object
                                            type: array
                                        type: object
                                      secret:
                                        properties:
                                          items:
                                            items:
                                              properties:
                                                key:
                                                  type: string
                                                mode:
                                                  format: int32
                                                  type: integer
                                                path:
                                                  type: string
                                              required:
                                              - key
                                              - path
                                              type: object
                                            type: array
                                          name:
                                            type: string
                                          optional:
                                            type: boolean
                                        required:
                                        - name
                                        type: object
                                      serviceAccountToken:
                                        properties:
                                          audience:
                                            type: string
                                          expirationSeconds:
                                            format: int64
                                            type: integer
                                          path:
                                            type: string
                                        required:
                                        - path
                                        type: object
                                    type: object
                                  type: array
                              type: object
                            quobyte:
                              properties:
                                group:
                                  type: string
                                readOnly:
                                  type: boolean
                                registry:
                                  type: string
                                tenant:
                                  type: string
                                user:
                                  type: string
                                volume:
                                  type: string
                              required:
                              - registry
                              - volume
                              type: object
                            rbd:
                              properties:
                                fsType:
                                  type: string
                                image:
                                  type: string
                                keyring:
                                  type: string
                                monitors:
                                  items:
                                    type: string
                                  type: array
                                pool:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                user:
                                  type: string
                              required:
                              - image
                              - monitors
                              type: object
                            scaleIO:
                              properties:
                                fsType:
                                  type: string
                                gateway:
                                  type: string
                                protectionDomain:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                sslEnabled:
                                  type: boolean
                                storageMode:
                                  type: string
                                storagePool:
                                  type: string
                                system:
                                  type: string
                                volumeName:
                                  type: string
                              required:
                              - gateway
                              - secretRef
                              - system
                              type: object
                            secret:
                              properties:
                                defaultMode:
                                  format: int32
                                  type: integer
                                items:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      mode:
                                        format: int32
                                        type: integer
                                      path:
                                        type: string
                                    required:
                                    - key
                                    - path
                                    type: object
                                  type: array
                                optional:
                                  type: boolean
                                secretName:
                                  type: string
                              type: object
                            storageos:
                              properties:
                                fsType:
                                  type: string
                                readOnly:
                                  type: boolean
                                secretRef:
                                  properties:
                                    name:
                                      type: string
                                  required:
                                  - name
                                  type: object
                                volumeName:
                                  type: string
                                volumeNamespace:
                                  type: string
                              type: object
                            vsphereVolume:
                              properties:
                                fsType:
                                  type: string
                                storagePolicyID:
                                  type: string
                                storagePolicyName:
                                  type: string
                                volumePath:
                                  type: string
                              required:
                              - volumePath
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                    type: object
                type: object
              runnerTerminationGracePeriodSeconds:
                default: 30
                format: int64
                type: integer
              serviceAccountName:
                default: tf-runner
                type: string
              sourceRef:
                properties:
                  apiVersion:
                    type: string
                  kind:
                    enum:
                    - GitRepository
                    - Bucket
                    - OCIRepository
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - kind
                - name
                type: object
              steps:
                items:
                  properties:
                    command:
                      items:
                        maxLength: 16384
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    env:
                      items:
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                          valueFrom:
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    image:
                      maxLength: 512
                      type: string
                    name:
                      maxLength: 40
                      pattern: ^[a-z][a-z0-9_-]*$
                      type: string
                    timeout:
                      maxLength: 32
                      type: string
                    when:
                      enum:
                      - beforeInit
                      - afterPlan
                      - afterApply
                      type: string
                  required:
                  - command
                  - name
                  - when
                  type: object
                maxItems: 8
                type: array
              storeReadablePlan:
                default: none
                enum:
                - none
                - json
                - human
                type: string
              suspend:
                type: boolean
              targets:
                items:
                  type: string
                type: array
              terragrunt:
                properties:
                  excluded:
                    type: boolean
                  sha256:
                    items:
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    maxItems: 16
                    minItems: 1
                    type: array
                  version:
                    maxLength: 64
                    pattern: ^[1-9][0-9]*\.[0-9]+\.[0-9]+(-[0-9a-z.]+)?$
                    type: string
                type: object
              tfVarsFiles:
                items:
                  type: string
                type: array
              tfstate:
                properties:
                  forceUnlock:
                    default: "no"
                    enum:
                    - "yes"
                    - "no"
                    - auto
                    type: string
                  lockIdentifier:
                    type: string
                  lockTimeout:
                    default: 0s
                    type: string
                  removeEmptyState:
                    type: boolean
                type: object
              upgradeOnInit:
                default: true
                type: boolean
              values:
                x-kubernetes-preserve-unknown-fields: true
              vars:
                items:
                  properties:
                    name:
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                    valueFrom:
                      properties:
                        configMapKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                        fieldRef:
                          properties:
                            apiVersion:
                              type: string
                            fieldPath:
                              type: string
                          required:
                          - fieldPath
                          type: object
                        resourceFieldRef:
                          properties:
                            containerName:
                              type: string
                            divisor:
                              x-kubernetes-int-or-string: true
                            resource:
                              type: string
                          required:
                          - resource
                          type: object
                        secretKeyRef:
                          properties:
                            key:
                              type: string
                            name:
                              type: string
                            optional:
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                type: array
              varsFrom:
                items:
                  properties:
                    kind:
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      maxLength: 253
                      minLength: 1
                      type: string
                    optional:
                      type: boolean
                    varsKeys:
                      items:
                        type: string
                      type: array
                  required:
                  - kind
                  - name
                  type: object
                type: array
              webhooks:
                items:
                  properties:
                    enabled:
                      default: true
                      type: boolean
                    errorMessageTemplate:
                      type: string
                    payloadType:
                      default: SpecAndPlan
                      type: string
                    stage:
                      default: post-planning
                      enum:
                      - post-planning
                      type: string
                    testExpression:
                      type: string
                    url:
                      type: string
                  required:
                  - stage
                  - testExpression
                  - url
                  type: object
                type: array
              workspace:
                default: default
                type: string
              writeOutputsToSecret:
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    type: object
                  name:
                    type: string
                  outputs:
                    items:
                      type: string
                    type: array
                required:
                - name
                type: object
            required:
            - interval
            type: object
            x-kubernetes-validations:
            - message: set exactly one of sourceRef and git
              rule: has(self.sourceRef) != has(self.git)
          status:
            default:
              observedGeneration: -1
            properties:
              activeRun:
                properties:
                  claim:
                    properties:
                      approvedBy:
                        type: string
                      approver:
                        type: string
                      changes:
                        properties:
                          add:
                            format: int64
                            type: integer
                          change:
                            format: int64
                            type: integer
                          destroy:
                            format: int64
                            type: integer
                          forget:
                            default: 0
                            format: int64
                            type: integer
                          import:
                            format: int64
                            type: integer
                          move:
                            default: 0
                            format: int64
                            type: integer
                          outputs:
                            default: 0
                            format: int64
                            type: integer
                        required:
                        - add
                        - change
                        - destroy
                        - import
                        type: object
                      creates:
                        items:
                          type: string
                        type: array
                      plan:
                        type: string
                      replaces:
                        items:
                          type: string
                        type: array
                      review:
                        properties:
                          approvers:
                            items:
                              type: string
                            type: array
                          authors:
                            items:
                              type: string
                            type: array
                          digest:
                            type: string
                          outline:
                            type: string
                          plannedBy:
                            type: string
                          reasons:
                            items:
                              properties:
                                reason:
                                  type: string
                                user:
                                  type: string
                              required:
                              - reason
                              - user
                              type: object
                            type: array
                          steps:
                            items:
                              properties:
                                failure:
                                  type: string
                                findings:
                                  items:
                                    properties:
                                      message:
                                        default: ""
                                        type: string
                                      resource:
                                        default: ""
                                        type: string
                                    type: object
                                  type: array
                                finishedAt:
                                  format: date-time
                                  type: string
                                more:
                                  format: int64
                                  type: integer
                                name:
                                  type: string
                                policy:
                                  type: string
                                result:
                                  type: string
                                startedAt:
                                  format: date-time
                                  type: string
                                summary:
                                  type: string
                                when:
                                  enum:
                                  - beforeInit
                                  - afterPlan
                                  - afterApply
                                  type: string
                              required:
                              - finishedAt
                              - name
                              - startedAt
                              - when
                              type: object
                            type: array
                        type: object
                      runner:
                        type: string
                    required:
                    - approvedBy
                    - changes
                    - plan
                    - runner
                    type: object
                  name:
                    type: string
                  spec:
                    properties:
                      acceptedState:
                        type: string
                      destroy:
                        type: boolean
                      fingerprint:
                        type: string
                      generation:
                        format: int64
                        type: integer
                      guard:
                        type: string
                      oneOff:
                        properties:
                          by:
                            type: string
                          id:
                            type: string
                          import:
                            additionalProperties:
                              type: string
                            type: object
                          replace:
                            items:
                              type: string
                            type: array
                          uid:
                            type: string
                        required:
                        - id
                        - uid
                        type: object
                      plan:
                        type: string
                      request:
                        type: string
                      requestedBy:
                        type: string
                      revision:
                        type: string
                      session:
                        type: string
                      terraform:
                        type: string
                      trigger:
                        enum:
                        - Created
                        - SourceChanged
                        - InputsChanged
                        - Requested
                        - Replan
                        - Retry
                        - Interval
                        - DriftCheck
                        - OutputsMissing
                        - Approved
                        - Deletion
                        - OneOff
                        - BreakGlass
                        type: string
                      unlock:
                        type: string
                    required:
                    - destroy
                    - fingerprint
                    - generation
                    - revision
                    - terraform
                    - trigger
                    type: object
                required:
                - name
                - spec
                type: object
              adopted:
                type: boolean
              availableOutputs:
                items:
                  type: string
                type: array
              blockedBy:
                properties:
                  cause:
                    enum:
                    - Missing
                    - Suspended
                    - Failed
                    - Cancelled
                    - Locked
                    - InDoubt
                    - Deleting
                    - Denied
                    - AwaitsApproval
                    - AwaitsWindow
                    - OnlyPlans
                    - Drifted
                    - Running
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - cause
                - name
                - namespace
                type: object
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              contestedState:
                properties:
                  backend:
                    type: string
                  lineage:
                    type: string
                  place:
                    type: string
                  resources:
                    format: int64
                    type: integer
                  serial:
                    format: int64
                    type: integer
                required:
                - backend
                - lineage
                - resources
                - serial
                type: object
              cutOffRun:
                type: string
              dependencies:
                items:
                  type: string
                type: array
              destroyBundle:
                properties:
                  fingerprint:
                    type: string
                  inputsDigest:
                    type: string
                  revision:
                    type: string
                  sourceDigest:
                    type: string
                required:
                - fingerprint
                - inputsDigest
                - revision
                type: object
              inDoubt:
                items:
                  properties:
                    address:
                      default: ""
                      type: string
                    finished:
                      default: false
                      type: boolean
                    id:
                      type: string
                    predecessorDestroyed:
                      type: boolean
                    replaces:
                      type: boolean
                    started:
                      default: false
                      type: boolean
                    tainted:
                      type: boolean
                  type: object
                type: array
              inventory:
                properties:
                  entries:
                    items:
                      properties:
                        address:
                          type: string
                        id:
                          type: string
                        "n":
                          type: string
                        t:
                          type: string
                      required:
                      - id
                      - "n"
                      - t
                      type: object
                    type: array
                required:
                - entries
                type: object
              lastAppliedByDriftDetectionAt:
                format: date-time
                type: string
              lastAppliedRevision:
                type: string
              lastAttemptedRevision:
                type: string
              lastDriftDetectedAt:
                format: date-time
                type: string
              lastHandledOneOff:
                type: string
              lastHandledReconcileAt:
                type: string
              lastPlanAt:
                format: date-time
                type: string
              lastPlannedGeneration:
                format: int64
                type: integer
              lastPlannedRevision:
                type: string
              lastRun:
                properties:
                  approvedBy:
                    type: string
                  approver:
                    type: string
                  changes:
                    properties:
                      add:
                        format: int64
                        type: integer
                      change:
                        format: int64
                        type: integer
                      destroy:
                        format: int64
                        type: integer
                      forget:
                        default: 0
                        format: int64
                        type: integer
                      import:
                        format: int64
                        type: integer
                      move:
                        default: 0
                        format: int64
                        type: integer
                      outputs:
                        default: 0
                        format: int64
                        type: integer
                    required:
                    - add
                    - change
                    - destroy
                    - import
                    type: object
                  finishedAt:
                    format: date-time
                    type: string
                  message:
                    type: string
                  name:
                    type: string
                  permanent:
                    type: boolean
                  plan:
                    type: string
                  reason:
                    type: string
                  result:
                    enum:
                    - NoChanges
                    - Planned
                    - Drifted
                    - Applied
                    - Failed
                    - Cancelled
                    - SessionEnded
                    type: string
                  review:
                    properties:
                      approvers:
                        items:
                          type: string
                        type: array
                      authors:
                        items:
                          type: string
                        type: array
                      digest:
                        type: string
                      outline:
                        type: string
                      plannedBy:
                        type: string
                      reasons:
                        items:
                          properties:
                            reason:
                              type: string
                            user:
                              type: string
                          required:
                          - reason
                          - user
                          type: object
                        type: array
                      steps:
                        items:
                          properties:
                            failure:
                              type: string
                            findings:
                              items:
                                properties:
                                  message:
                                    default: ""
                                    type: string
                                  resource:
                                    default: ""
                                    type: string
                                type: object
                              type: array
                            finishedAt:
                              format: date-time
                              type: string
                            more:
                              format: int64
                              type: integer
                            name:
                              type: string
                            policy:
                              type: string
                            result:
                              type: string
                            startedAt:
                              format: date-time
                              type: string
                            summary:
                              type: string
                            when:
                              enum:
                              - beforeInit
                              - afterPlan
                              - afterApply
                              type: string
                          required:
                          - finishedAt
                          - name
                          - startedAt
                          - when
                          type: object
                        type: array
                    type: object
                  spec:
                    properties:
                      acceptedState:
                        type: string
                      destroy:
                        type: boolean
                      fingerprint:
                        type: string
                      generation:
                        format: int64
                        type: integer
                      guard:
                        type: string
                      oneOff:
                        properties:
                          by:
                            type: string
                          id:
                            type: string
                          import:
                            additionalProperties:
                              type: string
                            type: object
                          replace:
                            items:
                              type: string
                            type: array
                          uid:
                            type: string
                        required:
                        - id
                        - uid
                        type: object
                      plan:
                        type: string
                      request:
                        type: string
                      requestedBy:
                        type: string
                      revision:
                        type: string
                      session:
                        type: string
                      terraform:
                        type: string
                      trigger:
                        enum:
                        - Created
                        - SourceChanged
                        - InputsChanged
                        - Requested
                        - Replan
                        - Retry
                        - Interval
                        - DriftCheck
                        - OutputsMissing
                        - Approved
                        - Deletion
                        - OneOff
                        - BreakGlass
                        type: string
                      unlock:
                        type: string
                    required:
                    - destroy
                    - fingerprint
                    - generation
                    - revision
                    - terraform
                    - trigger
                    type: object
                  wroteOutputs:
                    type: boolean
                required:
                - finishedAt
                - message
                - name
                - reason
                - result
                - spec
                type: object
              lastSession:
                properties:
                  approvedBy:
                    type: string
                  approver:
                    type: string
                  changes:
                    properties:
                      add:
                        format: int64
                        type: integer
                      change:
                        format: int64
                        type: integer
                      destroy:
                        format: int64
                        type: integer
                      forget:
                        default: 0
                        format: int64
                        type: integer
                      import:
                        format: int64
                        type: integer
                      move:
                        default: 0
                        format: int64
                        type: integer
                      outputs:
                        default: 0
                        format: int64
                        type: integer
                    required:
                    - add
                    - change
                    - destroy
                    - import
                    type: object
                  finishedAt:
                    format: date-time
                    type: string
                  message:
                    type: string
                  name:
                    type: string
                  permanent:
                    type: boolean
                  plan:
                    type: string
                  reason:
                    type: string
                  result:
                    enum:
                    - NoChanges
                    - Planned
                    - Drifted
                    - Applied
                    - Failed
                    - Cancelled
                    - SessionEnded
                    type: string
                  review:
                    properties:
                      approvers:
                        items:
                          type: string
                        type: array
                      authors:
                        items:
                          type: string
                        type: array
                      digest:
                        type: string
                      outline:
                        type: string
                      plannedBy:
                        type: string
                      reasons:
                        items:
                          properties:
                            reason:
                              type: string
                            user:
                              type: string
                          required:
                          - reason
                          - user
                          type: object
                        type: array
                      steps:
                        items:
                          properties:
                            failure:
                              type: string
                            findings:
                              items:
                                properties:
                                  message:
                                    default: ""
                                    type: string
                                  resource:
                                    default: ""
                                    type: string
                                type: object
                              type: array
                            finishedAt:
                              format: date-time
                              type: string
                            more:
                              format: int64
                              type: integer
                            name:
                              type: string
                            policy:
                              type: string
                            result:
                              type: string
                            startedAt:
                              format: date-time
                              type: string
                            summary:
                              type: string
                            when:
                              enum:
                              - beforeInit
                              - afterPlan
                              - afterApply
                              type: string
                          required:
                          - finishedAt
                          - name
                          - startedAt
                          - when
                          type: object
                        type: array
                    type: object
                  spec:
                    properties:
                      acceptedState:
                        type: string
                      destroy:
                        type: boolean
                      fingerprint:
                        type: string
                      generation:
                        format: int64
                        type: integer
                      guard:
                        type: string
                      oneOff:
                        properties:
                          by:
                            type: string
                          id:
                            type: string
                          import:
                            additionalProperties:
                              type: string
                            type: object
                          replace:
                            items:
                              type: string
                            type: array
                          uid:
                            type: string
                        required:
                        - id
                        - uid
                        type: object
                      plan:
                        type: string
                      request:
                        type: string
                      requestedBy:
                        type: string
                      revision:
                        type: string
                      session:
                        type: string
                      terraform:
                        type: string
                      trigger:
                        enum:
                        - Created
                        - SourceChanged
                        - InputsChanged
                        - Requested
                        - Replan
                        - Retry
                        - Interval
                        - DriftCheck
                        - OutputsMissing
                        - Approved
                        - Deletion
                        - OneOff
                        - BreakGlass
                        type: string
                      unlock:
                        type: string
                    required:
                    - destroy
                    - fingerprint
                    - generation
                    - revision
                    - terraform
                    - trigger
                    type: object
                  wroteOutputs:
                    type: boolean
                required:
                - finishedAt
                - message
                - name
                - reason
                - result
                - spec
                type: object
              lastSuccessfulReconcileAt:
                format: date-time
                type: string
              lock:
                properties:
                  deadHolders:
                    items:
                      properties:
                        host:
                          type: string
                        period:
                          properties:
                            from:
                              format: date-time
                              type: string
                            until:
                              format: date-time
                              type: string
                          required:
                          - from
                          - until
                          type: object
                      required:
                      - host
                      type: object
                    type: array
                  lastApplied:
                    type: string
                  pending:
                    type: string
                  stranded:
                    type: boolean
                type: object
              moreInDoubt:
                format: int64
                type: integer
              observedGeneration:
                format: int64
                type: integer
              outputsHash:
                type: string
              plan:
                properties:
                  approvalProblem:
                    type: string
                  approvedBy:
                    type: string
                  creates:
                    items:
                      type: string
                    type: array
                  holds:
                    items:
                      properties:
                        message:
                          type: string
                        reason:
                          enum:
                          - ApplyCutOff
                          - Recovery
                          - Takeover
                          - Upgrade
                          type: string
                      required:
                      - message
                      - reason
                      type: object
                    type: array
                  isDestroyPlan:
                    type: boolean
                  isDriftDetectionPlan:
                    type: boolean
                  issued:
                    items:
                      type: string
                    type: array
                  lastApplied:
                    type: string
                  notBefore:
                    format: date-time
                    type: string
                  pending:
                    type: string
                  quorum:
                    items:
                      properties:
                        approvers:
                          items:
                            type: string
                          type: array
                        authors:
                          items:
                            type: string
                          type: array
                        count:
                          format: int64
                          type: integer
                        groups:
                          items:
                            type: string
                          type: array
                        policy:
                          type: string
                        uncounted:
                          items:
                            properties:
                              reason:
                                type: string
                              user:
                                type: string
                            required:
                            - reason
                            - user
                            type: object
                          type: array
                      required:
                      - count
                      type: object
                    type: array
                  rejection:
                    properties:
                      reason:
                        type: string
                      user:
                        type: string
                    required:
                    - reason
                    - user
                    type: object
                  replaces:
                    items:
                      type: string
                    type: array
                  saved:
                    properties:
                      changes:
                        properties:
                          add:
                            format: int64
                            type: integer
                          change:
                            format: int64
                            type: integer
                          destroy:
                            format: int64
                            type: integer
                          forget:
                            default: 0
                            format: int64
                            type: integer
                          import:
                            format: int64
                            type: integer
                          move:
                            default: 0
                            format: int64
                            type: integer
                          outputs:
                            default: 0
                            format: int64
                            type: integer
                        required:
                        - add
                        - change
                        - destroy
                        - import
                        type: object
                      digest:
                        type: string
                      engine:
                        type: string
                      findings:
                        items:
                          properties:
                            by:
                              type: string
                            effect:
                              enum:
                              - warn
                              - hold
                              - deny
                              type: string
                            message:
                              type: string
                            more:
                              format: int64
                              type: integer
                            policy:
                              type: string
                            resources:
                              items:
                                type: string
                              type: array
                            rule:
                              type: string
                          required:
                          - effect
                          - message
                          - rule
                          type: object
                        type: array
                      fingerprint:
                        type: string
                      forDeletion:
                        type: boolean
                      guard:
                        type: string
                      id:
                        type: string
                      review:
                        properties:
                          approvers:
                            items:
                              type: string
                            type: array
                          authors:
                            items:
                              type: string
                            type: array
                          digest:
                            type: string
                          outline:
                            type: string
                          plannedBy:
                            type: string
                          reasons:
                            items:
                              properties:
                                reason:
                                  type: string
                                user:
                                  type: string
                              required:
                              - reason
                              - user
                              type: object
                            type: array
                          steps:
                            items:
                              properties:
                                failure:
                                  type: string
                                findings:
                                  items:
                                    properties:
                                      message:
                                        default: ""
                                        type: string
                                      resource:
                                        default: ""
                                        type: string
                                    type: object
                                  type: array
                                finishedAt:
                                  format: date-time
                                  type: string
                                more:
                                  format: int64
                                  type: integer
                                name:
                                  type: string
                                policy:
                                  type: string
                                result:
                                  type: string
                                startedAt:
                                  format: date-time
                                  type: string
                                summary:
                                  type: string
                                when:
                                  enum:
                                  - beforeInit
                                  - afterPlan
                                  - afterApply
                                  type: string
                              required:
                              - finishedAt
                              - name
                              - startedAt
                              - when
                              type: object
                            type: array
                        type: object
                      revision:
                        type: string
                      shape:
                        type: string
                      sourceDigest:
                        type: string
                      state:
                        properties:
                          backend:
                            type: string
                          lineage:
                            type: string
                          place:
                            type: string
                          resources:
                            format: int64
                            type: integer
                          serial:
                            format: int64
                            type: integer
                        required:
                        - backend
                        - lineage
                        - resources
                        - serial
                        type: object
                      viewDigest:
                        type: string
                    required:
                    - changes
                    - digest
                    - engine
                    - fingerprint
                    - id
                    - revision
                    - state
                    type: object
                type: object
              reconciliationFailures:
                format: int64
                type: integer
              recurringDrift:
                properties:
                  applies:
                    format: int64
                    type: integer
                  shape:
                    type: string
                required:
                - applies
                - shape
                type: object
              secretTraces:
                items:
                  type: string
                type: array
              settledGeneration:
                format: int64
                type: integer
              settledRevision:
                type: string
              state:
                properties:
                  backend:
                    type: string
                  lineage:
                    type: string
                  place:
                    type: string
                  resources:
                    format: int64
                    type: integer
                  serial:
                    format: int64
                    type: integer
                required:
                - backend
                - lineage
                - resources
                - serial
                type: object
              stateHeldSince:
                format: date-time
                type: string
              stateUnverified:
                type: boolean
              upgraded:
                type: boolean
            type: object
        required:
        - spec
        title: Terraform
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: runs.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: Run
    plural: runs
    singular: run
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.terraform
      name: Terraform
      type: string
    - jsonPath: .spec.trigger
      name: Trigger
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.result
      name: Result
      type: string
    - jsonPath: .status.plan
      name: Plan
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One execution of OpenTofu for a Terraform object. Only the manager writes it.
        properties:
          spec:
            description: >-
              What a run does and why. It is written before the runner starts, and holds no
              secret value.
            properties:
              acceptedState:
                description: The value of `nigari.dev/accept-state` when the run started.
                type: string
              destroy:
                description: Whether the plan destroys everything.
                type: boolean
              fingerprint:
                description: The keyed fingerprint of the run's inputs.
                type: string
              generation:
                description: The object's generation.
                format: int64
                type: integer
              guard:
                description: A hash of the holds and rules that judge its plan.
                type: string
              oneOff:
                description: What this run alone replaces or imports.
                properties:
                  by:
                    description: Who asks.
                    type: string
                  id:
                    description: Tells this request from earlier ones.
                    type: string
                  import:
                    additionalProperties:
                      type: string
                    description: The provider's id for each address to import.
                    type: object
                  replace:
                    description: The addresses of resources to replace.
                    items:
                      type: string
                    type: array
                  uid:
                    description: The object's UID, so that a copy of the object does not repeat the request.
                    type: string
                required:
                - id
                - uid
                type: object
              plan:
                description: The id of the stored plan to apply. Absent for a run that plans.
                type: string
              request:
                description: The value of `reconcile.fluxcd.io/requestedAt` when the run started.
                type: string
              requestedBy:
                description: Who asked for the session or the one-off change, as their client reported it.
                type: string
              revision:
                description: The source's revision.
                type: string
              session:
                description: The request that a break-glass session answers.
                type: string
              terraform:
                description: The name of the `Terraform` object.
                type: string
              trigger:
                description: Why the run started.
                enum:
                - Created
                - SourceChanged
                - InputsChanged
                - Requested
                - Replan
                - Retry
                - Interval
                - DriftCheck
                - OutputsMissing
                - Approved
                - Deletion
                - OneOff
                - BreakGlass
                type: string
              unlock:
                description: The id of the state lock that it breaks first.
                type: string
            required:
            - destroy
            - fingerprint
            - generation
            - revision
            - terraform
            - trigger
            type: object
          status:
            description: How far a run has come.
            properties:
              approvedBy:
                description: What approved the plan.
                type: string
              approver:
                description: The user whose `Approval` that was, as the API server authenticated them.
                type: string
              changes:
                description: What that plan does.
                properties:
                  add:
                    description: Resources to create.
                    format: int64
                    type: integer
                  change:
                    description: Resources to update in place.
                    format: int64
                    type: integer
                  destroy:
                    description: Resources to destroy.
                    format: int64
                    type: integer
                  forget:
                    default: 0
                    description: Resources to take out of the state, and leave in existence.
                    format: int64
                    type: integer
                  import:
                    description: Resources to import.
                    format: int64
                    type: integer
                  move:
                    default: 0
                    description: Resources whose address changes.
                    format: int64
                    type: integer
                  outputs:
                    default: 0
                    description: Outputs that come, go or change.
                    format: int64
                    type: integer
                required:
                - add
                - change
                - destroy
                - import
                type: object
              finishedAt:
                description: When it ended.
                format: date-time
                type: string
              journal:
                description: The latest creates that its apply has begun, until the run has finished.
                items:
                  properties:
                    address:
                      default: ""
                      description: The resource's address.
                      type: string
                    finished:
                      default: false
                      description: Whether it was seen to finish.
                      type: boolean
                    id:
                      description: The provider's id for the resource, if that is known.
                      type: string
                    predecessorDestroyed:
                      description: True if the resource that it replaces had been destroyed.
                      type: boolean
                    replaces:
                      description: True if it replaces a resource.
                      type: boolean
                    started:
                      default: false
                      description: >-
                        Whether the engine was seen to start. A runner that is lost may not have
                        reported that.
                      type: boolean
                    tainted:
                      description: True if the state has it after all, as tainted.
                      type: boolean
                  type: object
                type: array
              logTail:
                description: The end of the log, with secret values masked, until the run has finished.
                properties:
                  skipped:
                    description: How many lines came before them.
                    format: int64
                    type: integer
                  text:
                    description: The lines.
                    type: string
                required:
                - skipped
                - text
                type: object
              message:
                description: The result, in words.
                type: string
              phase:
                description: The latest phase.
                enum:
                - Queued
                - Starting
                - Initializing
                - Planning
                - AtGate
                - Applying
                - Session
                - Finished
                type: string
              phases:
                description: Every phase so far. Each ends where the next starts.
                items:
                  properties:
                    name:
                      description: The phase.
                      enum:
                      - Queued
                      - Starting
                      - Initializing
                      - Planning
                      - AtGate
                      - Applying
                      - Session
                      - Finished
                      type: string
                    startedAt:
                      description: When it started.
                      format: date-time
                      type: string
                  required:
                  - name
                  - startedAt
                  type: object
                type: array
              plan:
                description: The id of the plan that it made or applied.
                type: string
              reason:
                description: The result, as a condition's reason.
                type: string
              result:
                description: How it ended.
                enum:
                - NoChanges
                - Planned
                - Drifted
                - Applied
                - Failed
                - Cancelled
                - SessionEnded
                type: string
              review:
                description: Its steps, and the plan's hash, authors and approvers.
                properties:
                  approvers:
                    description: The users whose approvals counted, as the API server authenticated them.
                    items:
                      type: string
                    type: array
                  authors:
                    description: >-
                      The email addresses of those who wrote its commits, if a guard has asked and
                      they are known.
                    items:
                      type: string
                    type: array
                  digest:
                    description: The stored plan's SHA-256, which its approvals name.
                    type: string
                  outline:
                    description: >-
                      A hash of what the plan shows. It is kept while pull requests have plans to
                      compare with.
                    type: string
                  plannedBy:
                    description: The UID of the `Run` that made the plan.
                    type: string
                  reasons:
                    description: The reasons that they gave.
                    items:
                      properties:
                        reason:
                          description: The reason, in words.
                          type: string
                        user:
                          description: The user's name.
                          type: string
                      required:
                      - reason
                      - user
                      type: object
                    type: array
                  steps:
                    description: The steps that have run.
                    items:
                      properties:
                        failure:
                          description: Why it has failed. Absent if it has passed.
                          type: string
                        findings:
                          description: The first of the `findings` in its result.
                          items:
                            properties:
                              message:
                                default: ""
                                description: What it says.
                                type: string
                              resource:
                                default: ""
                                description: The resource's address. Empty if it is about the whole plan.
                                type: string
                            type: object
                          type: array
                        finishedAt:
                          description: When it ended.
                          format: date-time
                          type: string
                        more:
                          description: How many more there are.
                          format: int64
                          type: integer
                        name:
                          description: The step's name.
                          type: string
                        policy:
                          description: The `GuardPolicy` that has the step. Absent for the object's own.
                          type: string
                        result:
                          description: The rest of its result as JSON, if that has up to 2 KiB.
                          type: string
                        startedAt:
                          description: When it was started.
                          format: date-time
                          type: string
                        summary:
                          description: The `summary` in its result.
                          type: string
                        when:
                          description: When it ran.
                          enum:
                          - beforeInit
                          - afterPlan
                          - afterApply
                          type: string
                      required:
                      - finishedAt
                      - name
                      - startedAt
                      - when
                      type: object
                    type: array
                type: object
              runner:
                description: The runner that it belongs to.
                properties:
                  host:
                    description: The pod's host name, if no other runner has had it.
                    type: string
                  instance:
                    description: >-
                      The id that the runner process chose at its start. Set before it is given the
                      run.
                    type: string
                  name:
                    description: The pod's name, or the name of the process's directory.
                    type: string
                  podUid:
                    description: The pod's UID. Absent for a process.
                    type: string
                required:
                - name
                type: object
            type: object
        required:
        - spec
        title: Run
        type: object
    selectableFields:
    - jsonPath: .spec.terraform
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: approvals.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: Approval
    plural: approvals
    singular: approval
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.terraform
      name: Terraform
      type: string
    - jsonPath: .spec.plan
      name: Plan
      type: string
    - jsonPath: .spec.approver
      name: Approver
      type: string
    - jsonPath: .spec.rejection
      name: Rejection
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Approves one plan. Whoever may create these may approve, without editing the
          object.
        properties:
          spec:
            description: One person's approval or rejection of one stored plan.
            properties:
              approver:
                description: >-
                  Your user name, as `kubectl auth whoami` prints it. The API server refuses any
                  other.
                maxLength: 1024
                minLength: 1
                type: string
              digest:
                description: Its `status.plan.saved.digest`, which no other plan has.
                maxLength: 64
                type: string
              groups:
                description: >-
                  Your groups that a guard's `approval` names. The API server refuses any that
                  you are not in.
                items:
                  maxLength: 256
                  type: string
                maxItems: 256
                type: array
              plan:
                description: Its `status.plan.saved.id`.
                maxLength: 1024
                type: string
              reason:
                description: Why you approve, for the record.
                maxLength: 1024
                minLength: 1
                type: string
              rejection:
                description: >-
                  If set, the plan is rejected for this reason, and is not applied while this
                  object exists.
                maxLength: 1024
                minLength: 1
                type: string
              terraform:
                description: The name of the `Terraform` object.
                maxLength: 253
                type: string
            required:
            - approver
            - digest
            - plan
            - terraform
            type: object
            x-kubernetes-validations:
            - message: an Approval cannot be changed; delete it to withdraw it
              rule: self == oldSelf
        required:
        - spec
        title: Approval
        type: object
    selectableFields:
    - jsonPath: .spec.terraform
    - jsonPath: .spec.digest
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: guardpolicies.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: GuardPolicy
    plural: guardpolicies
    singular: guardpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An administrator's guard, which no Terraform object can loosen.
        properties:
          spec:
            description: A guard for every `Terraform` object in some namespaces, on top of its own.
            properties:
              guard:
                default: {}
                description: What their plans must pass. Only an `Approval` releases a plan that it holds.
                properties:
                  approval:
                    description: >-
                      How many people must approve each plan. No setting of the object approves it
                      then.
                    properties:
                      count:
                        description: How many different people. Defaults to 1.
                        format: int64
                        maximum: 16.0
                        minimum: 1.0
                        type: integer
                      groups:
                        description: Each must be in one of these groups.
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 32
                        minItems: 1
                        type: array
                      notAuthor:
                        description: Those who wrote the plan's commits do not count.
                        type: boolean
                      people:
                        description: Says which user names and Git addresses are one person's.
                        items:
                          properties:
                            names:
                              description: >-
                                Every user name that they have in the cluster, and every address that they
                                commit with.
                              items:
                                maxLength: 256
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                          required:
                          - names
                          type: object
                        maxItems: 2000
                        type: array
                    type: object
                  holdActions:
                    description: >-
                      A plan with such an action waits for approval. `delete` includes `replace` and
                      `forget`.
                    items:
                      enum:
                      - create
                      - update
                      - delete
                      - replace
                      - forget
                      - import
                      - move
                      - output
                      type: string
                    maxItems: 8
                    type: array
                  holdUnreviewed:
                    description: A plan waits for approval unless a pull request has shown the same one.
                    type: boolean
                  rules:
                    description: CEL rules over the plan's JSON.
                    items:
                      properties:
                        effect:
                          description: "`warn` only reports, `hold` waits for approval, and `deny` cannot be approved."
                          enum:
                          - warn
                          - hold
                          - deny
                          type: string
                        message:
                          description: What to tell people. The resources' addresses follow it.
                          maxLength: 512
                          type: string
                        name:
                          description: Names the rule in messages.
                          maxLength: 63
                          minLength: 1
                          type: string
                        plan:
                          description: >-
                            CEL that is evaluated once for the `plan`, and gives a bool or a list of
                            addresses.
                          maxLength: 4096
                          type: string
                        resource:
                          description: >-
                            CEL that is evaluated for each changed `resource`, and gives a bool. Set this
                            or `plan`.
                          maxLength: 4096
                          type: string
                      required:
                      - effect
                      - name
                      type: object
                    maxItems: 64
                    type: array
                  windows:
                    description: When an apply may begin.
                    items:
                      properties:
                        duration:
                          description: How long it lasts, in elapsed time.
                          maxLength: 32
                          type: string
                        kind:
                          description: >-
                            If there is any `allow` window, applies begin only in one. They never begin in
                            a `deny` one.
                          enum:
                          - allow
                          - deny
                          type: string
                        schedule:
                          description: "When it starts: a cron expression of five fields."
                          maxLength: 128
                          type: string
                        timeZone:
                          description: An IANA name, such as Europe/Berlin. Defaults to UTC.
                          maxLength: 64
                          type: string
                      required:
                      - duration
                      - kind
                      - schedule
                      type: object
                    maxItems: 32
                    type: array
                type: object
              namespaceSelector:
                description: The namespaces, by their labels. `{}` selects all.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label. A namespace has its name in `kubernetes.io/metadata.name`.
                          type: string
                        operator:
                          description: How the label is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all have these values.
                    type: object
                type: object
              requirePlanIdentity:
                description: >-
                  Each object must plan with another ServiceAccount and pod template than it
                  applies with.
                type: boolean
              steps:
                description: Commands that run for each of their objects, in the manager's namespace.
                items:
                  properties:
                    command:
                      description: The program and its arguments. No shell reads them.
                      items:
                        maxLength: 16384
                        type: string
                      maxItems: 64
                      minItems: 1
                      type: array
                    env:
                      description: Environment variables of its own.
                      items:
                        properties:
                          name:
                            type: string
                          value:
                            type: string
                          valueFrom:
                            properties:
                              configMapKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                properties:
                                  key:
                                    type: string
                                  name:
                                    type: string
                                  optional:
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      maxItems: 64
                      type: array
                    image:
                      description: The image to run in. Defaults to the runner's.
                      maxLength: 512
                      type: string
                    name:
                      description: Names it in messages, and in `steps.NAME` of a rule.
                      maxLength: 40
                      pattern: ^[a-z][a-z0-9_-]*$
                      type: string
                    timeout:
                      description: How long it may take, up to 2h. Defaults to 10m.
                      maxLength: 32
                      type: string
                    when:
                      description: When it runs.
                      enum:
                      - beforeInit
                      - afterPlan
                      - afterApply
                      type: string
                  required:
                  - command
                  - name
                  - when
                  type: object
                maxItems: 8
                type: array
            required:
            - namespaceSelector
            type: object
        required:
        - spec
        title: GuardPolicy
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: planviews.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: PlanView
    plural: planviews
    singular: planview
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.plan
      name: Plan
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A pending plan, with sensitive values masked. Only the manager writes it.
        properties:
          spec:
            description: >-
              The pending plan of the `Terraform` object of the same name, with sensitive
              values masked.
            properties:
              data:
                description: Gzipped JSON, whose SHA-256 is the object's `status.plan.saved.viewDigest`.
                format: byte
                type: string
              format:
                description: The version of the data's format.
                format: int64
                type: integer
              plan:
                description: The plan's id.
                type: string
            required:
            - data
            - format
            - plan
            type: object
        required:
        - spec
        title: PlanView
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: terraformsets.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: TerraformSet
    plural: terraformsets
    shortNames:
    - tfset
    singular: terraformset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.members
      name: Members
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Many Terraform objects from one repository, promoted through stages.
        properties:
          spec:
            description: >-
              Which `Terraform` objects a repository gives, and the order in which a revision
              reaches them.
            properties:
              adopt:
                description: >-
                  Take over existing objects that have a member's name, with their state and
                  history.
                type: boolean
              deletionPolicy:
                description: |-
                  What deleting the set does. `Orphan`, the default, leaves each member at its revision.
                  `Delete` deletes each, which destroys those with `destroyResourcesOnDeletion`.
                enum:
                - Orphan
                - Delete
                type: string
              generators:
                description: Each gives rows of values, and each row gives one member.
                items:
                  properties:
                    directories:
                      description: A row for each directory, with `path`, `name` and `segments`.
                      properties:
                        as:
                          description: >-
                            Put the values under this key, so that they do not collide with another
                            generator's.
                          type: string
                        exclude:
                          description: Globs for what to leave out, with all that is below it.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        include:
                          description: Globs from the source's root. Only `**` crosses a `/`.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                      required:
                      - include
                      type: object
                    files:
                      description: |-
                        A row for each YAML or JSON file, or for each item of one that is a list. It has the file's
                        keys, `file`, and its directory's `path`, `name` and `segments`.
                      properties:
                        as:
                          description: >-
                            Put the values under this key, so that they do not collide with another
                            generator's.
                          type: string
                        exclude:
                          description: Globs for what to leave out, with all that is below it.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        include:
                          description: Globs from the source's root. Only `**` crosses a `/`.
                          items:
                            type: string
                          maxItems: 256
                          minItems: 1
                          type: array
                      required:
                      - include
                      type: object
                    list:
                      description: These rows.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    matrix:
                      description: >-
                        Each combination of these generators' rows. A glob may use the values of
                        earlier ones.
                      items:
                        properties:
                          directories:
                            description: A row for each directory, with `path`, `name` and `segments`.
                            properties:
                              as:
                                description: >-
                                  Put the values under this key, so that they do not collide with another
                                  generator's.
                                type: string
                              exclude:
                                description: Globs for what to leave out, with all that is below it.
                                items:
                                  type: string
                                maxItems: 256
                                type: array
                              include:
                                description: Globs from the source's root. Only `**` crosses a `/`.
                                items:
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                            required:
                            - include
                            type: object
                          files:
                            description: |-
                              A row for each YAML or JSON file, or for each item of one that is a list. It has the file's
                              keys, `file`, and its directory's `path`, `name` and `segments`.
                            properties:
                              as:
                                description: >-
                                  Put the values under this key, so that they do not collide with another
                                  generator's.
                                type: string
                              exclude:
                                description: Globs for what to leave out, with all that is below it.
                                items:
                                  type: string
                                maxItems: 256
                                type: array
                              include:
                                description: Globs from the source's root. Only `**` crosses a `/`.
                                items:
                                  type: string
                                maxItems: 256
                                minItems: 1
                                type: array
                            required:
                            - include
                            type: object
                          list:
                            description: These rows.
                            items:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            type: array
                          terragrunt:
                            description: |-
                              A row for each Terragrunt unit, with `path`, `name`, `segments` and `slug`. Its member gets
                              `path`, `terragrunt` and `dependsOn`.
                            properties:
                              exclude:
                                description: Globs for the units to leave out, from the source's root.
                                items:
                                  type: string
                                maxItems: 256
                                type: array
                              root:
                                description: >-
                                  The directory in which you would type `terragrunt run --all`. Defaults to the
                                  source's root.
                                type: string
                            type: object
                        type: object
                      maxItems: 8
                      minItems: 1
                      type: array
                    terragrunt:
                      description: |-
                        A row for each Terragrunt unit, with `path`, `name`, `segments` and `slug`. Its member gets
                        `path`, `terragrunt` and `dependsOn`.
                      properties:
                        exclude:
                          description: Globs for the units to leave out, from the source's root.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                        root:
                          description: >-
                            The directory in which you would type `terragrunt run --all`. Defaults to the
                            source's root.
                          type: string
                      type: object
                  type: object
                maxItems: 64
                minItems: 1
                type: array
              git:
                description: The Git repository that holds the modules. Set this or `sourceRef`.
                properties:
                  interval:
                    description: The time between checks for a new commit. Defaults to 1m.
                    type: string
                  ref:
                    description: What to follow. Defaults to the remote's HEAD.
                    properties:
                      branch:
                        description: A branch's name.
                        type: string
                      commit:
                        description: A whole commit hash.
                        type: string
                      tag:
                        description: A tag's name.
                        type: string
                    type: object
                  secretRef:
                    description: A Secret with credentials, under the keys that Flux uses.
                    properties:
                      name:
                        description: Its name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  url:
                    description: An HTTPS or SSH URL.
                    maxLength: 2048
                    minLength: 1
                    type: string
                required:
                - url
                type: object
              serviceAccountName:
                description: "For members in other namespaces: the account whose rights there count."
                maxLength: 253
                minLength: 1
                type: string
              sourceRef:
                description: The Flux source that holds the modules. Set this or `git`.
                properties:
                  apiVersion:
                    description: |-
                      The source's API version, in the group `source.toolkit.fluxcd.io`. It is always read as
                      `v1`.
                    type: string
                  kind:
                    description: The source's kind.
                    enum:
                    - GitRepository
                    - Bucket
                    - OCIRepository
                    type: string
                  name:
                    description: The source's name.
                    type: string
                  namespace:
                    description: >-
                      The source's namespace. Another than this object's needs
                      `--allow-cross-namespace-refs`.
                    type: string
                required:
                - kind
                - name
                type: object
              stages:
                description: >-
                  The order in which a revision reaches the members. By default it reaches all at
                  once.
                items:
                  properties:
                    manual:
                      description: A revision that changes its members waits for `nigari promote`.
                      type: boolean
                    maxParallel:
                      description: >-
                        How many of its members may be on their way to a change at once. Defaults to
                        all.
                      format: int32
                      minimum: 1.0
                      type: integer
                    name:
                      description: Its name.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    selector:
                      description: Its members, by their labels. Each member must be in exactly one stage.
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                description: The label. A namespace has its name in `kubernetes.io/metadata.name`.
                                type: string
                              operator:
                                description: How the label is compared.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: For `In` and `NotIn`.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all have these values.
                          type: object
                      type: object
                    soak:
                      description: >-
                        How long the earlier stages' members that a revision changes must have been
                        ready at it.
                      type: string
                  required:
                  - name
                  - selector
                  type: object
                maxItems: 16
                type: array
              suspend:
                description: Move no stage, and write no member. The members go on at their revisions.
                type: boolean
              template:
                description: >-
                  A member. Its strings are Go templates in `<< >>`, which are filled from its
                  row.
                properties:
                  metadata:
                    description: Its name, namespace, labels and annotations.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Its annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Its labels, by which stages select it.
                        type: object
                      name:
                        description: Its name, which its state's name follows.
                        type: string
                      namespace:
                        description: Its namespace. Defaults to the set's.
                        type: string
                    required:
                    - name
                    type: object
                  spec:
                    description: A `Terraform` object's spec, without `git` and `sourceRef`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - metadata
                - spec
                type: object
            required:
            - generators
            - template
            type: object
            x-kubernetes-validations:
            - message: set exactly one of sourceRef and git
              rule: has(self.sourceRef) != has(self.git)
          status:
            default:
              observedGeneration: -1
            description: Where each stage is, and what holds it.
            properties:
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled`."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              errors:
                description: >-
                  The first 50 members that cannot be generated or written, each with its
                  directory.
                items:
                  type: string
                type: array
              gone:
                description: The first 50 members that are no longer generated, and wait for a person.
                items:
                  type: string
                type: array
              held:
                description: >-
                  The first 50 new members that are not created meanwhile, since each may be one
                  of those.
                items:
                  type: string
                type: array
              latest:
                description: The source's latest revision.
                properties:
                  id:
                    description: Tells its files from others that the source has served under the same revision.
                    type: string
                  kept:
                    description: >-
                      The SHA-256 of the stored copy. Without one, the commit is fetched again when
                      it is needed.
                    type: string
                  revision:
                    description: The revision.
                    type: string
                  sequence:
                    description: Counts the revisions in the order in which the set has seen them.
                    format: int64
                    type: integer
                required:
                - id
                - revision
                - sequence
                type: object
              members:
                description: How many members the stages have at their revisions.
                format: int64
                type: integer
              namespaces:
                description: The other namespaces that have members.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                type: integer
              renamed:
                additionalProperties:
                  type: string
                description: >-
                  The name of the object that stands for each renamed member, by the member's
                  `NAMESPACE/NAME`.
                type: object
              stages:
                description: Each stage, in order.
                items:
                  properties:
                    candidate:
                      description: A later revision that the earlier stages have yet to prove.
                      properties:
                        id:
                          description: Tells its files from others that the source has served under the same revision.
                          type: string
                        kept:
                          description: >-
                            The SHA-256 of the stored copy. Without one, the commit is fetched again when
                            it is needed.
                          type: string
                        revision:
                          description: The revision.
                          type: string
                        sequence:
                          description: Counts the revisions in the order in which the set has seen them.
                          format: int64
                          type: integer
                      required:
                      - id
                      - revision
                      - sequence
                      type: object
                    history:
                      description: Its latest ten moves that changed a member or that a person made, newest first.
                      items:
                        properties:
                          at:
                            description: When it moved.
                            format: date-time
                            type: string
                          from:
                            description: The revision before.
                            properties:
                              id:
                                description: Tells its files from others that the source has served under the same revision.
                                type: string
                              kept:
                                description: >-
                                  The SHA-256 of the stored copy. Without one, the commit is fetched again when
                                  it is needed.
                                type: string
                              revision:
                                description: The revision.
                                type: string
                              sequence:
                                description: Counts the revisions in the order in which the set has seen them.
                                format: int64
                                type: integer
                            required:
                            - id
                            - revision
                            - sequence
                            type: object
                          promoter:
                            description: The user who promoted it, if a person did.
                            type: string
                          promotion:
                            description: The UID of the `Promotion`.
                            type: string
                          reason:
                            description: Their reason.
                            type: string
                          skipped:
                            description: True if the earlier stages had not proven the revision.
                            type: boolean
                          to:
                            description: The revision after.
                            properties:
                              id:
                                description: Tells its files from others that the source has served under the same revision.
                                type: string
                              kept:
                                description: >-
                                  The SHA-256 of the stored copy. Without one, the commit is fetched again when
                                  it is needed.
                                type: string
                              revision:
                                description: The revision.
                                type: string
                              sequence:
                                description: Counts the revisions in the order in which the set has seen them.
                                format: int64
                                type: integer
                            required:
                            - id
                            - revision
                            - sequence
                            type: object
                        required:
                        - at
                        - to
                        type: object
                      type: array
                    members:
                      description: How many members it has.
                      format: int64
                      type: integer
                    message:
                      description: The same, in words.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    offered:
                      description: A later revision that has passed the earlier stages, and can be promoted.
                      properties:
                        id:
                          description: Tells its files from others that the source has served under the same revision.
                          type: string
                        kept:
                          description: >-
                            The SHA-256 of the stored copy. Without one, the commit is fetched again when
                            it is needed.
                          type: string
                        revision:
                          description: The revision.
                          type: string
                        sequence:
                          description: Counts the revisions in the order in which the set has seen them.
                          format: int64
                          type: integer
                      required:
                      - id
                      - revision
                      - sequence
                      type: object
                    overtaken:
                      description: >-
                        True if a commit has replaced a candidate before it was proven. The next one is
                        not replaced.
                      type: boolean
                    paused:
                      description: |-
                        True after going back, or after starting at an earlier revision that its members had, until a
                        person promotes.
                      type: boolean
                    pin:
                      description: The revision that its members run. Absent until one has reached it.
                      properties:
                        id:
                          description: Tells its files from others that the source has served under the same revision.
                          type: string
                        kept:
                          description: >-
                            The SHA-256 of the stored copy. Without one, the commit is fetched again when
                            it is needed.
                          type: string
                        revision:
                          description: The revision.
                          type: string
                        sequence:
                          description: Counts the revisions in the order in which the set has seen them.
                          format: int64
                          type: integer
                      required:
                      - id
                      - revision
                      - sequence
                      type: object
                    ready:
                      description: How many of them are ready at its revision.
                      format: int64
                      type: integer
                    reason:
                      description: What it is doing, or waits for.
                      type: string
                    soakingSince:
                      description: Since when the members that prove it have been ready.
                      format: date-time
                      type: string
                  required:
                  - members
                  - message
                  - name
                  - ready
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: TerraformSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: promotions.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: Promotion
    plural: promotions
    singular: promotion
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.set
      name: Set
      type: string
    - jsonPath: .spec.stage
      name: Stage
      type: string
    - jsonPath: .spec.promoter
      name: Promoter
      type: string
    - jsonPath: .status.message
      name: Result
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Moves one stage of a TerraformSet, once. Whoever may create these may promote.
        properties:
          spec:
            description: One person's request to move one stage.
            properties:
              from:
                description: >-
                  The revision that the stage is at, if any. The request is refused if it has
                  moved since.
                maxLength: 1024
                type: string
              promoter:
                description: >-
                  Your user name, as `kubectl auth whoami` prints it. The API server refuses any
                  other.
                maxLength: 1024
                minLength: 1
                type: string
              reason:
                description: Why. Going back and skipping need one.
                maxLength: 1024
                type: string
              revision:
                description: The revision to move it to, as the set's status has it.
                maxLength: 1024
                minLength: 1
                type: string
              set:
                description: The name of the `TerraformSet`.
                maxLength: 253
                minLength: 1
                type: string
              skip:
                description: |-
                  Move even if the earlier stages have not proven the revision. This needs the verb
                  `skip-stages` on the set.
                type: boolean
              stage:
                description: The stage's name.
                maxLength: 63
                minLength: 1
                type: string
            required:
            - promoter
            - revision
            - set
            - stage
            type: object
            x-kubernetes-validations:
            - message: a Promotion cannot be changed; create another
              rule: self == oldSelf
          status:
            description: The manager's answer.
            properties:
              accepted:
                description: Whether the stage has moved.
                type: boolean
              message:
                description: What has happened, or why nothing has.
                type: string
            required:
            - accepted
            - message
            type: object
        required:
        - spec
        title: Promotion
        type: object
    selectableFields:
    - jsonPath: .spec.set
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: notifiers.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: Notifier
    plural: notifiers
    singular: notifier
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Tells a chat channel or a webhook what happens in its namespace.
        properties:
          spec:
            description: What to send, and where.
            properties:
              events:
                description: What to send. Defaults to all.
                items:
                  enum:
                  - Failed
                  - PlanDenied
                  - AccessRequested
                  - PlanWaits
                  - StageWaits
                  - DriftFound
                  - Applied
                  type: string
                maxItems: 16
                minItems: 1
                type: array
              secretRef:
                description: A Secret with the key `url`. For a webhook it also has `signingKey`.
                properties:
                  name:
                    description: Its name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              selector:
                description: The objects, by their labels. Defaults to all in this namespace.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label. A namespace has its name in `kubernetes.io/metadata.name`.
                          type: string
                        operator:
                          description: How the label is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: For `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all have these values.
                    type: object
                type: object
              type:
                description: The service.
                enum:
                - slack
                - teams
                - webhook
                type: string
            required:
            - secretRef
            - type
            type: object
          status:
            description: How delivery goes.
            properties:
              conditions:
                description: "`Ready`."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              cursor:
                description: >-
                  Its own UID, and the resourceVersion of the latest Event that has been dealt
                  with.
                type: string
              lastDeliveredAt:
                description: When the latest message was accepted.
                format: date-time
                type: string
              observedGeneration:
                description: The generation that the conditions describe.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: Notifier
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: recordings.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: Recording
    plural: recordings
    singular: recording
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.terminal
      name: Terminal
      type: string
    - jsonPath: .spec.user
      name: User
      type: string
    - jsonPath: .spec.startedAt
      name: Started
      type: date
    - jsonPath: .spec.expiresAt
      name: Expires
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          The signed record of one shell. It outlives the shell. Only the manager writes
          it.
        properties:
          spec:
            description: Whose shell was recorded, and when. What it printed is in the `RecordingPart`s.
            properties:
              breakGlass:
                description: True for a break-glass session.
                type: boolean
              checkpoint:
                description: How far it had come. It is written once a minute, and at the end.
                properties:
                  at:
                    description: When.
                    format: date-time
                    type: string
                  parts:
                    description: How many parts it had.
                    format: int64
                    type: integer
                required:
                - at
                - parts
                type: object
              cluster:
                description: "The cluster that it worked on: `local`, `shoot:NAMESPACE/NAME` or `secret:NAMESPACE/NAME`."
                type: string
              expiresAt:
                description: The recording is deleted after this, once the shell has gone.
                format: date-time
                type: string
              format:
                description: The version of the format.
                format: int64
                type: integer
              grant:
                description: The request that gave them.
                properties:
                  approvers:
                    description: Who approved it.
                    items:
                      type: string
                    type: array
                  reason:
                    description: Its reason.
                    type: string
                  request:
                    description: Its name.
                    type: string
                required:
                - approvers
                - reason
                - request
                type: object
              key:
                description: The name of the `RecordingKey`.
                type: string
              previous:
                description: The recording that the same key began before it in this namespace.
                properties:
                  expiresAt:
                    description: Until when it must.
                    format: date-time
                    type: string
                  name:
                    description: Its name.
                    type: string
                required:
                - expiresAt
                - name
                type: object
              roles:
                description: The roles that it held.
                items:
                  type: string
                type: array
              seal:
                description: Set once the shell has ended.
                properties:
                  digest:
                    description: The digest of the last part. It is empty if there is none.
                    type: string
                  why:
                    description: How the shell ended.
                    type: string
                required:
                - digest
                - why
                type: object
              signature:
                description: Ed25519, in hex, of its namespace, its name and the rest of the spec.
                type: string
              startedAt:
                description: When it was created. The times of events count from here.
                format: date-time
                type: string
              targetNamespace:
                description: The namespace that its shell worked in.
                type: string
              terminal:
                description: The Terminal's name, or for a break-glass session the `Terraform` object's.
                type: string
              terminalUid:
                description: The UID of the Terminal, or of the session's `Run`.
                type: string
              truncated:
                description: "True if output is missing: it has reached its limit, or some was lost."
                type: boolean
              user:
                description: Who has created it.
                type: string
            required:
            - expiresAt
            - format
            - startedAt
            - targetNamespace
            - terminal
            - terminalUid
            - user
            type: object
        required:
        - spec
        title: Recording
        type: object
    selectableFields:
    - jsonPath: .spec.terminal
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: recordingparts.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: RecordingPart
    plural: recordingparts
    singular: recordingpart
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A stretch of the Recording that owns it. Only the manager writes it.
        properties:
          spec:
            description: One part of a recording.
            properties:
              events:
                description: Gzipped event lines of asciicast v2.
                format: byte
                type: string
              index:
                description: Its place, from 0.
                format: int64
                type: integer
              linesAtUntil:
                description: >-
                  How many lines have that time, in this part and before it. For a break-glass
                  session, how many events the runner had given.
                format: int64
                type: integer
              offset:
                description: How many bytes the parts before it unpack to.
                format: int64
                type: integer
              previous:
                description: The digest of the part before it. It is empty for the first.
                type: string
              recording:
                description: The `Recording`'s name.
                type: string
              signature:
                description: "Ed25519, in hex, of its digest: a SHA-256 of its shell's UID and the rest of the spec."
                type: string
              until:
                description: The time of its last line, in RFC 3339.
                type: string
              user:
                description: Whose shell it is of.
                type: string
            required:
            - events
            - index
            - linesAtUntil
            - offset
            - recording
            - until
            type: object
        required:
        - spec
        title: RecordingPart
        type: object
    selectableFields:
    - jsonPath: .spec.recording
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: recordingkeys.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: RecordingKey
    plural: recordingkeys
    singular: recordingkey
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.publicKey
      name: Public key
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A key that recordings are checked with. Only the manager writes it.
        properties:
          spec:
            description: One manager's public key, and the newest recordings that it has begun.
            properties:
              latest:
                additionalProperties:
                  properties:
                    expiresAt:
                      description: Until when it must.
                      format: date-time
                      type: string
                    name:
                      description: Its name.
                      type: string
                  required:
                  - expiresAt
                  - name
                  type: object
                description: The newest recording of each namespace.
                type: object
              publicKey:
                description: Ed25519, in hex.
                type: string
              signature:
                description: The key's signature of `latest`, in hex.
                type: string
            required:
            - latest
            - publicKey
            - signature
            type: object
        required:
        - spec
        title: RecordingKey
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: shellwatches.nigari.dev
spec:
  group: nigari.dev
  names:
    kind: ShellWatch
    plural: shellwatches
    singular: shellwatch
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.recording
      name: Recording
      type: string
    - jsonPath: .spec.watcher
      name: Watcher
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Watches or ends one live shell. Its owner is told.
        properties:
          spec:
            description: Who watches which shell.
            properties:
              end:
                description: >-
                  If set, the shell is ended for this reason. It needs the verb `end` on
                  `recordings`.
                maxLength: 1024
                minLength: 1
                type: string
              recording:
                description: The shell's `Recording`.
                maxLength: 253
                type: string
              watcher:
                description: Your user name. The API server refuses any other.
                maxLength: 1024
                minLength: 1
                type: string
            required:
            - recording
            - watcher
            type: object
            x-kubernetes-validations:
            - message: a ShellWatch cannot be changed
              rule: self == oldSelf
          status:
            description: What the shell has printed last.
            properties:
              offset:
                description: >-
                  How many bytes came before `output`. It starts again when another manager takes
                  over.
                format: int64
                type: integer
              output:
                description: The latest bytes, in base64.
                type: string
              refusal:
                description: Why this watch is not served.
                type: string
              size:
                description: The owner's window, as `COLUMNSxROWS`.
                type: string
            required:
            - offset
            - output
            type: object
        required:
        - spec
        title: ShellWatch
        type: object
    selectableFields:
    - jsonPath: .spec.recording
    served: true
    storage: true
    subresources:
      status: {}
