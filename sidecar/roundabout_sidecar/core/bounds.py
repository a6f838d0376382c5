"""Sizes that hold both for one message as it arrives, and for what messages add up to."""

# A payload that a program consumes, a run's metadata, or a document.
MACHINE_READ_BYTES = 768 * 1024
MAX_LABELS = 64
