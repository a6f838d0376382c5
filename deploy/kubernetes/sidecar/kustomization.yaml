# Adds a native sidecar to each Deployment, StatefulSet and Job labelled roundabout/inject=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: Deployment|StatefulSet|Job
      labelSelector: roundabout/inject=true
configMapGenerator:
  - name: roundabout-sidecar-policy
    files: [policy.toml]
    options:
      # Under a steady name, a change is reloaded and no pod is replaced.
      disableNameSuffixHash: true
