"""What a spawn gives its child, which the child repeats in case the sidecar lacks the spawn."""

import json
import os
from typing import NamedTuple

from roundabout._types.options import Identity
from roundabout._types.permissions import Grants, inherited_grants
from roundabout._types.values import to_name
from roundabout._worker.identity import was_assigned
from roundabout.v1 import event_pb2

TERMS_VARIABLE = "ROUNDABOUT_TERMS"


class SpawnTerms(NamedTuple):
    name: str
    # By field of Limits.
    limits: dict[str, int]
    # Names of tools, or of grant sets.
    grants: Grants

    def to_json(self, held: Grants) -> str:
        """`held` goes in the grants variable. Grants are repeated here only if they differ."""
        terms: dict[str, object] = {"name": self.name, "limits": self.limits}
        if self.grants is not None and self.grants != held:
            terms["grants"] = sorted(self.grants)
        return json.dumps(terms)

    def apply_to(self, started: event_pb2.Started) -> Grants:
        """Returns the grants that the SDK must enforce itself, since Started cannot say them.

        Only the sidecar can expand a grant set, so two lists of names cannot be intersected here.
        """
        started.name = self.name or started.name
        started.limits.MergeFrom(event_pb2.Limits(**stricter(self.limits, fields(started.limits))))
        if self.grants is None:
            return None
        if not started.HasField("grants"):
            started.grants.CopyFrom(event_pb2.Grants(names=sorted(self.grants)))
        return None if self.grants.issuperset(started.grants.names) else self.grants


NO_TERMS = SpawnTerms("", {}, None)


def fields(limits: event_pb2.Limits) -> dict[str, int]:
    return {field.name: value for field, value in limits.ListFields()}


def stricter(one: dict[str, int], other: dict[str, int]) -> dict[str, int]:
    return one | {name: min(value, one.get(name, value)) for name, value in other.items()}


def terms_from_environment(worker: Identity) -> SpawnTerms:
    """Limits and grants bind any child of the parent here. The name is the spawned one's alone."""
    grants = inherited_grants(worker.parent_id)
    text = os.environ.get(TERMS_VARIABLE)
    if not text or worker.parent_id != os.environ.get("ROUNDABOUT_PARENT_ID"):
        return SpawnTerms("", {}, grants)
    try:
        terms = json.loads(text)
    except (ValueError, RecursionError):
        terms = None
    match {"name": "", "limits": {}, "grants": None} | terms if isinstance(terms, dict) else None:
        case {"name": str(name), "limits": dict(limits), "grants": None | list() as names} if all(
            map(_is_limit, limits.items())
        ) and all(isinstance(each, str) for each in names or ()):
            name = to_name(name) if was_assigned(worker.worker_id) else ""
            return SpawnTerms(name, limits, grants if names is None else frozenset(names))
    raise ValueError(
        f'{TERMS_VARIABLE} must be JSON like {{"name": "coder", "limits": {{"turns": 5}}}}, '
        f"not {text!r}"
    )


def _is_limit(pair: tuple[str, object]) -> bool:
    name, value = pair
    known = name in event_pb2.Limits.DESCRIPTOR.fields_by_name
    return known and type(value) is int and 0 <= value <= 10**15
