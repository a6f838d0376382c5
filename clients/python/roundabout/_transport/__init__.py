"""Talks to the sidecar. Importing this package must not load gRPC, which is slow to import."""
