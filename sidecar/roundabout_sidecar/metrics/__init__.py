"""The ops edge: Prometheus metrics and health probes."""
