"""The SDK's exceptions."""


class Cancelled(BaseException):
    """The worker was told to stop. `except Exception` does not catch this."""

    def __init__(self, reason: str = "", actor: str = "", superseded: bool = False) -> None:
        super().__init__(reason, actor, superseded)
        self.reason = reason
        self.actor = actor
        # A newer attempt at the same worker has taken over.
        self.superseded = superseded

    def __str__(self) -> str:
        return self.reason or "cancelled"


class Interrupted(Exception):
    """A supervisor ended this one call. The worker goes on."""

    def __init__(self, reason: str = "", actor: str = "") -> None:
        super().__init__(reason, actor)
        self.reason = reason
        self.actor = actor

    def __str__(self) -> str:
        return self.reason or "interrupted"


class Denied(Exception):
    """A call, spawn or question was refused. `rule` names the guard; `actor`, who refused."""

    def __init__(self, message: str, rule: str = "", actor: str = "") -> None:
        super().__init__(message, rule, actor)
        self.message = message
        self.rule = rule
        self.actor = actor

    def __str__(self) -> str:
        return self.message


class Expired(Exception):
    """Nobody answered in time."""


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
