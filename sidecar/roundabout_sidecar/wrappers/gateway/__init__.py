"""The gateway: an HTTP proxy between agents and model providers."""
