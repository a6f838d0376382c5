"""A module for each alert, with the escalation steps and timers that they share."""
