# For the cluster that stores Terminals: the manager's account and rights. The manager adds the CRD
# and the webhook configurations when it starts.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base/account
  - ../../base/garden
  - ../../base/people
