apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: mullzero

resources:
  - deployments.yaml
  - volumes.yaml
  - network.yaml
  # - agent.yaml

images:
  - name: mullzero
    newName: mullzero  # your registry's name for it
    newTag: cpu

# The working folder of every service. Add your environment's code here.
configMapGenerator:
  - name: work
    files: [run.yaml]

labels:
  - pairs: {app.kubernetes.io/name: mullzero}
    includeSelectors: true

patches:
  - path: every-service.yaml
    target: {kind: Deployment}
  - path: every-worker.yaml
    target: {kind: Deployment, name: replay|learner|reanalyzer|actor|evaluator|agent}
  - path: store.yaml
    target: {kind: Deployment, name: param-server|replay|learner}
  # It owns no volume, so an old replica may answer until a new one does.
  - target: {kind: Deployment, name: agent}
    patch: |-
      - {op: replace, path: /spec/strategy/type, value: RollingUpdate}
