# A sidecar that keeps every record of the fleet.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../server]
nameSuffix: -console
labels:
  - pairs: {roundabout/role: console}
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
patches:
  - target: {kind: StatefulSet}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--console=*"}
      - {op: remove, path: /spec/template/spec/containers/0/envFrom/0/secretRef/optional}
