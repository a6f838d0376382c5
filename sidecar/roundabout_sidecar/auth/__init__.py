"""Roles, tokens, and the table of what each role may do."""
