"""Which calls a worker may make without asking."""

import json
import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from roundabout.v1 import service_pb2, state_pb2

GRANTS_VARIABLE = "ROUNDABOUT_GRANTS"

# Names of tools. None means any tool.
Grants = frozenset[str] | None


class Catalogue(NamedTuple):
    """Policy's tools, and the names and globs of those that need a permit."""

    specs: tuple[state_pb2.ToolSpec, ...] = ()
    guarded: frozenset[str] = frozenset()
    globs: tuple[str, ...] = ()

    @classmethod
    def of(cls, welcome: service_pb2.Welcome) -> "Catalogue":
        specs, globs = tuple(welcome.tools), tuple(welcome.guarded_tools)
        return cls(specs, frozenset(spec.name for spec in specs if spec.permit).union(globs), globs)

    def guards(self, tool: str) -> bool:
        return tool in self.guarded or (bool(self.globs) and matches_any(tool, self.globs))


def matches_any(tool: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(tool, glob) for glob in globs)


class Permissions:
    """Until Terms arrive, `grants` holds the grants given in code.

    Only the sidecar can expand a grant set, so any other tool needs a permit meanwhile.
    """

    def __init__(self, grants: Grants = None) -> None:
        self.grants = grants
        # The grants of its spawn, where the sidecar may not know them.
        self.ceiling: Grants = None
        self.permit_all = False
        self.catalogue = Catalogue()

    def update(self, terms: state_pb2.Terms) -> None:
        self.permit_all = terms.permit_all and not terms.permit_all_for_rules
        given = terms.grants.names if terms.HasField("grants") else None
        self.grants = narrowest(given, self.ceiling)

    def holds(self, tool: str) -> bool:
        return self.grants is None or tool in self.grants

    def must_ask(self, tool: str) -> bool:
        return self.permit_all or self.catalogue.guards(tool) or not self.holds(tool)


def narrowest(*grants: Iterable[str] | None) -> Grants:
    given = [frozenset(each) for each in grants if each is not None]
    return frozenset.intersection(*given) if given else None


def inherited_grants(parent_id: str) -> Grants:
    """What Child.env() passed to this process, if the worker is that parent's child."""
    text = os.environ.get(GRANTS_VARIABLE)
    if not text or parent_id != os.environ.get("ROUNDABOUT_PARENT_ID"):
        return None
    try:
        names = json.loads(text)
    except ValueError:
        names = None
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"{GRANTS_VARIABLE} must be a JSON list of names, not {text!r}")
    return frozenset(names)
