"""Checks that every client behaves the same. See docs/protocol.md."""
