"""The sidecar, workers and supervisor that `roundabout demo` runs."""
