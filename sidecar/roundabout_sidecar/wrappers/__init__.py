"""Programs that run another program as a worker. Each is an ordinary client of the sidecar."""
