# Adds a gateway to each workload that has the sidecar and is labelled roundabout/gateway=true.
# List it after the sidecar component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: patch.yaml
    target:
      kind: Deployment|StatefulSet|Job
      labelSelector: roundabout/inject=true,roundabout/gateway=true
