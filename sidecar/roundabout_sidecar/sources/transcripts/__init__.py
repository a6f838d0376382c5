"""Recorded runs: `json_reader` reads files, `recognise` picks a converter, and that makes events."""
