"""The limit on open files."""

import contextlib
import resource


def allow_more_files() -> None:
    """Each connection is a file, and the usual soft limit is 1,024 (on macOS, 256)."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS calls its hard limit infinite, and may refuse more than 10,240.
    for wanted in (hard, 10_240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
            return
