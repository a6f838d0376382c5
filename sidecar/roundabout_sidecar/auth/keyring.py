"""The tokens in force. Only their digests are kept."""

import contextlib
import hashlib
import hmac
from collections.abc import Callable, Iterator, Mapping

from roundabout_sidecar.auth.permissions import ANYONE, Principal
from roundabout_sidecar.errors import FORBIDDEN, Refused


class Unauthenticated(Refused):
    def __init__(self, message: str) -> None:
        super().__init__(FORBIDDEN, message)


def digest_of(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest() if token else b""


def bearer(authorization: str) -> bytes:
    """The digest of the token in an Authorization header. Empty if it has none."""
    scheme, _, token = authorization.partition(" ")
    return digest_of(token.strip()) if scheme.lower() == "bearer" else b""


class Keyring:
    def __init__(self, principals: Mapping[bytes, Principal] | None = None) -> None:
        """By their tokens' digests. None lets anyone in, and an empty mapping nobody."""
        self.required = principals is not None
        self._principals = principals or {}
        self._watchers: dict[Callable[[], None], bytes] = {}

    def identify(self, digest: bytes) -> Principal:
        if not self.required:
            return ANYONE
        if not digest:
            raise Unauthenticated("this sidecar needs a token")
        found = [who for key, who in self._principals.items() if hmac.compare_digest(key, digest)]
        if not found:
            raise Unauthenticated("this sidecar does not know that token")
        return found[0]

    def replace(self, principals: Mapping[bytes, Principal]) -> None:
        before, self._principals = self._principals, principals
        for revoked, digest in list(self._watchers.items()):
            if principals.get(digest) != before.get(digest):
                del self._watchers[revoked]
                revoked()

    @contextlib.contextmanager
    def watching(self, digest: bytes, revoked: Callable[[], None]) -> Iterator[None]:
        """Call `revoked` if the token is removed, or its entry changes, during the block."""
        self._watchers[revoked] = digest
        try:
            yield
        finally:
            self._watchers.pop(revoked, None)
