"""The ops edge: Prometheus metrics and health probes."""

from roundabout_sidecar.metrics.collector import Metrics

__all__ = ["Metrics"]
