"""The fleet flags of `serve`. Nothing of the fleet is loaded without them."""

import importlib.util
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.errors import Refused, SetupError, needs_extra
from roundabout_sidecar.intake.ids import check_id

if TYPE_CHECKING:
    from roundabout_sidecar.fleet.member import Member


@dataclass(frozen=True)
class Membership:
    urls: list[str]
    replicas: int
    console: list[str]

    @classmethod
    def parse(cls, nats: str, replicas: int, console: str) -> "Membership | None":
        urls, owners = (
            [part.strip() for part in text.split(",") if part] for text in (nats, console)
        )
        if not urls:
            if owners:
                raise SetupError("--console needs --nats")
            return None
        if not importlib.util.find_spec("nats"):
            raise SetupError(needs_extra("--nats", "fleet"))
        # A URL may hold a password, so errors never quote it.
        if not all(map(_is_nats_url, urls)):
            raise SetupError("--nats: expected URLs such as nats://HOST:4222 or tls://HOST:4222")
        try:
            for owner in set(owners) - {"*"}:
                check_id(owner, "--console")
        except Refused as refused:
            raise SetupError(str(refused)) from None
        return cls(urls, replicas, owners)

    def cursor_names(self) -> list[str]:
        from roundabout_sidecar.fleet.wire import LANES

        return [lane.cursor_name for lane in LANES]

    async def join(self, engine: Engine) -> "Member":
        from roundabout_sidecar.fleet.member import Member

        member = Member(engine.replication, self.urls, self.replicas, self.console)
        await member.start()
        return member


def _is_nats_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("nats", "tls") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
