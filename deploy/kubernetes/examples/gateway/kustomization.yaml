apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [job.yaml]
components: [../../sidecar, ../../gateway]
configMapGenerator:
  - name: roundabout-gateway
    literals: [ROUNDABOUT_BUDGET=2]
