"""Who may use a gateway that stands alone, and whose workers their calls become."""

import contextlib
from urllib.parse import urlsplit

from aiohttp import web

from roundabout_sidecar.auth.keyring import Keyring, Unauthenticated, digest_of
from roundabout_sidecar.auth.permissions import Caller, Operation
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.wrappers.gateway.settings import NotAdmitted

# Not Authorization, which holds the provider's key.
TOKEN_HEADER = "X-Roundabout-Token"

_BROWSER_HEADERS = ("Origin", "Sec-Fetch-Site")


class Access:
    def __init__(self, keyring: Keyring, bound_host: str, owner: str) -> None:
        """`owner` is for callers whose token names none."""
        self._keyring = keyring
        self._hosts = ("localhost", "127.0.0.1", "::1", bound_host.lower())
        self._owner = owner

    def admit(self, request: web.BaseRequest, in_path: str) -> str:
        """Returns the owner. Raises NotAdmitted."""
        if not self._keyring.required:
            self._refuse_web_pages(request)
            return self._owner
        if not (token := request.headers.get(TOKEN_HEADER) or in_path):
            raise NotAdmitted(f"a token is needed, in {TOKEN_HEADER} or first in the URL's path")
        try:
            caller = Caller(self._keyring.identify(digest_of(token)))
            caller.require(Operation.PUBLISH)
        except Unauthenticated:
            raise NotAdmitted("that token is not known") from None
        except Refused as refusal:
            raise NotAdmitted(str(refusal), 403) from None
        return caller.owner or self._owner

    def _refuse_web_pages(self, request: web.BaseRequest) -> None:
        """Any page can make a browser call a local port, or point its own name at loopback."""
        if any(name in request.headers for name in _BROWSER_HEADERS):
            raise NotAdmitted("without tokens, it does not serve web pages", 403)
        with contextlib.suppress(ValueError):
            if urlsplit(f"//{request.headers.get('Host', '')}").hostname in self._hosts:
                return
        raise NotAdmitted("without tokens, it must be called by a loopback address", 403)
