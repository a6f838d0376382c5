"""Values, checks, errors and text that the rest of the SDK shares. No I/O."""
