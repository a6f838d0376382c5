"""The web edge: the console, an event stream and a small JSON API."""
