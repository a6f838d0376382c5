resources: [../../../deploy/kubernetes/shared]
components: [../../../deploy/kubernetes/tls]
