"""Runs an MCP server as a worker."""
