"""Holds any client to the same behaviour. See docs/protocol.md."""
