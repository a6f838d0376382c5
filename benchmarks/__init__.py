"""Speed and footprint of a real sidecar process on loopback. Run them with `make bench`."""
