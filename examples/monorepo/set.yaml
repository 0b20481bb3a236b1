apiVersion: nigari.dev/v1alpha1
kind: TerraformSet
metadata: {name: platform}
spec:
  git: {url: "https://git.example.com/team/infra.git"}
  adopt: true
  generators:
    - matrix:
        - list: [{env: dev}, {env: staging}, {env: prod}]
        - directories: {include: ["envs/<< .env >>/*"]}
  template:
    metadata:
      name: << .env >>-<< .name >>
      labels: {env: "<< .env >>"}
    spec:
      interval: 1h
      path: << .path >>
      approvePlan: auto
      # backendConfig: {disable: true}  # if the modules declare their backends
      writeOutputsToSecret: {name: "<< .env >>-<< .name >>"}
      # The database needs the network, and every other stack the database's outputs.
      dependsOn:
        - name: << if eq .name "database" >><< .env >>-network<< else if ne .name "network" >><< .env >>-database<< end >>
      varsFrom:
        - kind: Secret
          name: << if not (list "network" "database" | has .name) >><< .env >>-database<< end >>
  stages:
    - {name: dev, selector: {matchLabels: {env: dev}}}
    - {name: staging, selector: {matchLabels: {env: staging}}}
    - {name: prod, selector: {matchLabels: {env: prod}}, soak: 1h, maxParallel: 2, manual: true}
