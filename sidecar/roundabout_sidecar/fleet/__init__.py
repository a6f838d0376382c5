"""The fleet edge: forwards and follows records over NATS JetStream."""
