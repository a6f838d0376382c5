"""Recorded runs: `json_reader` reads files, and `recognise` picks the converter for each."""
