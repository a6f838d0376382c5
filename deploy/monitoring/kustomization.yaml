# For the Prometheus Operator, and a Grafana that loads dashboards from labelled ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod-monitor.yaml, rules.yaml]
configMapGenerator:
  - name: roundabout-dashboard
    files: [roundabout.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}
