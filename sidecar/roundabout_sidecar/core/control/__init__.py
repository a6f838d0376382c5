"""Decisions about commands, requests, permits and limits."""
