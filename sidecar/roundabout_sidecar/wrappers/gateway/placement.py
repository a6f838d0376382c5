"""Decides which worker a request belongs to, and which workers stand above it."""

import hashlib
import json
from collections.abc import Callable
from typing import NamedTuple

import roundabout
from roundabout._providers import steering
from roundabout._providers.base import Request
from roundabout._types.options import random_id
from roundabout_sidecar.intake.ids import to_id
from roundabout_sidecar.wrappers.gateway.callers import Caller
from roundabout_sidecar.wrappers.gateway.store import Store

# As Claude Code's hooks name it.
_MAIN_WORKER = "main"
_MAX_DEPTH = 16


class Place(NamedTuple):
    # Empty for the default.
    owner: str
    run_id: str
    worker_id: str

    @property
    def key(self) -> str:
        return "/".join(self)


class Node(NamedTuple):
    place: Place
    name: str = ""
    is_subagent: bool = False


class Placement(NamedTuple):
    # From the top of the tree down to the caller's own worker.
    lineage: list[Node]
    # What its steers are saved under. It stays the same if the session is resumed in another run.
    conversation: str
    # It shares the root worker with an agent, for which that worker's steers are meant.
    is_bystander: bool = False


class Placer:
    def __init__(
        self, root: roundabout.Worker | None, store: Store, is_open: Callable[[Place], bool]
    ) -> None:
        self.root = Node(Place(root.owner, root.run_id, root.worker_id)) if root else None
        self._store = store
        self._is_open = is_open
        self._root_session = ""

    def place(
        self, caller: Caller, owner: str, worker: str, request: Request | None, *, billed: bool
    ) -> Placement:
        """`worker` is from the path. A request that is not billed starts nothing."""
        agents = self._agents(caller, owner)
        session = self._store.get("session", f"{owner}/{agents[0]}") if agents else ""
        session = session or caller.session
        if worker:
            lineage = self._under_root(owner, to_id(worker), to_id(worker), worker)
        elif session:
            if billed and not self._root_session:
                self._root_session = session
            lineage = self._session(owner, session, caller.client)
        elif self.root:
            lineage = [self.root]
        else:
            lineage = [self._unnamed(owner, caller.client, request, billed=billed)]
        top = lineage[-1].place
        for agent in agents:
            place = top._replace(worker_id=agent)
            lineage.append(Node(place, caller.agent_type if agent == caller.agent else "", True))
        if session:
            return Placement(lineage, f"{owner}//{session}/{caller.agent}")
        return Placement(lineage, top.key, lineage == [self.root] and bool(self._root_session))

    def remember_reply(self, reply_id: str, request: Request, node: Node) -> None:
        """A later request may name only the reply that it follows."""
        kept = request.format.name == "responses" and request.body.get("store") is not False
        if kept and reply_id and not self.root:
            place = node.place
            self._store.put("reply", f"{place.owner}/{_digest(reply_id)}", json.dumps(node))

    def _agents(self, caller: Caller, owner: str) -> list[str]:
        """The sub-agents from the top down to the caller. Each keeps its first parent."""
        if not caller.agent:
            return []
        if not self._store.get("parent", key := f"{owner}/{caller.agent}"):
            nested = self._store.get("parent", f"{owner}/{caller.parent}")
            self._store.put("parent", key, caller.parent if nested else "/")
            self._store.put("session", key, caller.session)
        agents = [caller.agent]
        while len(agents) < _MAX_DEPTH:
            parent = self._store.get("parent", f"{owner}/{agents[0]}")
            if parent in ("", "/", *agents):
                break
            agents.insert(0, parent)
        return agents

    def _session(self, owner: str, session: str, client: str) -> list[Node]:
        if self.root and session == self._root_session:
            return [self.root]
        worker_id = to_id(f"session-{session}") if self.root else _MAIN_WORKER
        return self._under_root(owner, session, worker_id, client)

    def _under_root(self, owner: str, run_id: str, worker_id: str, name: str) -> list[Node]:
        """Without a root, the worker is the top of a run of its own."""
        if not self.root:
            return [Node(Place(owner, run_id, worker_id), name)]
        place = self.root.place._replace(worker_id=worker_id)
        return [self.root] if place == self.root.place else [self.root, Node(place, name)]

    def _unnamed(self, owner: str, client: str, request: Request | None, *, billed: bool) -> Node:
        """Goes by what the provider holds for the conversation, or else by how it began."""
        mark, is_new = "", True
        if request:
            mark = request.continues or steering.opening_text(request)
            has_replies = any(map(request.format.is_from_model, request.history))
            is_new = not (request.continues or has_replies)
        key = f"{owner}/{_digest(mark)}"
        if request and request.continues and (saved := self._store.get("reply", key)):
            place, name, _ = json.loads(saved)
            return Node(Place(*place), name)
        place = Place(owner, self._store.get("opening", key), _MAIN_WORKER)
        # A program that is run again later begins the same way, but is a new run.
        if not place.run_id or (is_new and not self._is_open(place)):
            place = place._replace(run_id=random_id("r-"))
            if billed:
                self._store.put("opening", key, place.run_id)
        return Node(place, client)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
