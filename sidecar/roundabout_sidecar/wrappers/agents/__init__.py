"""Points a command's model calls at a gateway, without changing the user's settings files."""
