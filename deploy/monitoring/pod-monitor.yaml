apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: roundabout
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: roundabout/role, operator: Exists}
  podMetricsEndpoints:
    - port: roundabout-ops
      interval: 30s
      relabelings:
        - {targetLabel: job, replacement: roundabout}
        - {targetLabel: role, sourceLabels: [__meta_kubernetes_pod_label_roundabout_role]}
        # A fleet is a namespace, unless its pods have a roundabout/fleet label.
        - {targetLabel: fleet, sourceLabels: [__meta_kubernetes_namespace]}
        - targetLabel: fleet
          sourceLabels: [__meta_kubernetes_pod_label_roundabout_fleet]
          regex: (.+)
