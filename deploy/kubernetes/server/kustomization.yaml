# What the shared sidecar and the console have in common. Apply one of those.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [stateful-set.yaml, service.yaml, network-policy.yaml]
