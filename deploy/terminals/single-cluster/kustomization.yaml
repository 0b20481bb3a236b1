# The manager, its Terminals and their shells in one cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base/account
  - ../base/garden
  - ../base/people
  - ../base/runtime
  - ../base/shells
