"""The roundabout command."""
