# Has the shared sidecar or the console serve gRPC and the web over TLS.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: StatefulSet, labelSelector: "roundabout/role in (shared, console)"}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --tls-server-cert=/etc/roundabout/tls/tls.crt
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --tls-server-key=/etc/roundabout/tls/tls.key
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: tls, mountPath: /etc/roundabout/tls, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: tls, secret: {secretName: roundabout-tls, defaultMode: 288}}
