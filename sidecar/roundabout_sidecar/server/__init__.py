"""The daemon: start, stop, settings and reloading."""
