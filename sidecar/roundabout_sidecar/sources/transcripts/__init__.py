"""Converts the transcripts that other tools record, and reads exports."""
