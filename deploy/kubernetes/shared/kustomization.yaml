# One sidecar for many pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../server]
nameSuffix: -shared
labels:
  - pairs: {roundabout/role: shared}
    includeTemplates: true
    # Not includeSelectors, which would also ask the label of the NetworkPolicy's clients.
    fields:
      - {kind: StatefulSet, path: spec/selector/matchLabels}
      - {kind: Service, path: spec/selector}
      - {kind: NetworkPolicy, path: spec/podSelector/matchLabels}
configMapGenerator:
  - name: roundabout-policy
    files: [policy.toml]
    options:
      # Under a steady name, a change is reloaded and no pod is replaced.
      disableNameSuffixHash: true
