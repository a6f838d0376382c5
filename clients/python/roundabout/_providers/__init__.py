"""Readers for model providers' HTTP formats. They do no I/O and need only the standard library."""
