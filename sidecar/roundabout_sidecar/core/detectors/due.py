"""Compares times with now, and remembers the earliest that is still ahead."""

from roundabout_sidecar.core.tree import NEVER


class Due:
    __slots__ = ("next", "now")

    def __init__(self, now: int) -> None:
        self.now = now
        self.next = NEVER

    def passed(self, when: int) -> bool:
        if self.now < when < self.next:
            self.next = when
        return when <= self.now
