"""Reading tokens from a file and a variable, and following changes to the file."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from roundabout_sidecar.auth.keyring import Keyring, digest_of
from roundabout_sidecar.auth.permissions import Principal, Role
from roundabout_sidecar.errors import Refused, SetupError
from roundabout_sidecar.intake.ids import check_id
from roundabout_sidecar.server.followed_file import FollowedFile

log = logging.getLogger(__name__)

TOKENS_VARIABLE = "ROUNDABOUT_TOKENS"
_SHORTEST_TOKEN = 16
_COMMENT = re.compile(r"(^|\s)#.*")


class TokenFile(FollowedFile):
    def __init__(self, path: Path | None, variable: str) -> None:
        super().__init__(path)
        self._variable = variable
        self.keyring = Keyring()
        if path or variable:
            if not (principals := self._read()):
                raise SetupError(f"{path or TOKENS_VARIABLE} holds no tokens")
            self.keyring = Keyring(principals)

    async def follow(self) -> None:
        async for _ in self.changes():
            try:
                principals = self._read()
            except SetupError as error:
                log.error("tokens_rejected", extra={"error": str(error)})
            else:
                self.keyring.replace(principals)
                log.info("tokens_reloaded", extra={"count": len(principals)})

    def _read(self) -> dict[bytes, Principal]:
        principals: dict[bytes, Principal] = {}
        for place, entry in self._entries():
            if not (words := entry.split()):
                continue
            try:
                digest, principal = _parse(words)
            except (SetupError, Refused) as error:
                raise SetupError(f"{place}: {error}") from None
            if principals.setdefault(digest, principal) != principal:
                raise SetupError(f"{place}: an earlier entry has the same token")
        return principals

    def _entries(self) -> Iterator[tuple[str, str]]:
        lines = [_COMMENT.sub("", line) for line in self._variable.splitlines()]
        for number, entry in enumerate(";".join(lines).split(";"), 1):
            yield f"{TOKENS_VARIABLE}, entry {number}", entry
        try:
            text = self.path.read_text("utf-8-sig", errors="replace") if self.path else ""
        except OSError as error:
            raise SetupError(f"cannot read {self.path}: {error.strerror}") from None
        for number, line in enumerate(text.splitlines(), 1):
            yield f"{self.path}, line {number}", _COMMENT.sub("", line)


def _parse(words: list[str]) -> tuple[bytes, Principal]:
    """No error quotes a word, since any of them could be a misplaced token."""
    if len(words) not in (3, 4):
        raise SetupError("expected NAME ROLE TOKEN [OWNER]")
    name, role, token, owner = [*words, ""][:4]
    check_id(name, "NAME")
    if role not in list(Role):
        raise SetupError(f"ROLE: must be one of {', '.join(Role)}")
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise SetupError(f"TOKEN: must be {_SHORTEST_TOKEN} or more printable ASCII characters")
    if owner:
        check_id(owner, "OWNER")
    return digest_of(token), Principal(name, Role(role), owner)
