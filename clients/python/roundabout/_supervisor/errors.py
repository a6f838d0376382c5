"""What a supervisor's calls raise."""


class Refused(Exception):
    """The sidecar would not do it, and nothing changed.

    `code` is invalid, limit, not_found, ambiguous, finished, cycle, settled, stale_revision,
    forbidden or unavailable.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Unreachable(ConnectionError):
    """No sidecar answered in time. A command may or may not have been stored."""


class Closed(Exception):
    """Another thread closed the connection."""
