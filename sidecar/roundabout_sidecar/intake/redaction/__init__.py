"""Finds secrets by name, by shape and by context, and replaces them."""
