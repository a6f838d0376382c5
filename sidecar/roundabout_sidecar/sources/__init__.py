"""Converters and handlers for agents that do not speak the protocol."""
