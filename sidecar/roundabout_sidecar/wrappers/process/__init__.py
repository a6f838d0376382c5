"""Runs any command as a worker."""
