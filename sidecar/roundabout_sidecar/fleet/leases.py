"""Each node publishes heartbeats, and watches those of the nodes whose workers it has copies of."""

import asyncio

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from roundabout_sidecar.core.lifecycle.presence import MISSED_HEARTBEATS
from roundabout_sidecar.engine.replication import Replication
from roundabout_sidecar.fleet import wire


class Leases:
    def __init__(self, client: Client, replication: Replication) -> None:
        self._client = client
        self._replication = replication
        self._subscriptions: dict[str, Subscription] = {}
        self._missed: dict[str, int] = {}
        self._silent: set[str] = set()

    async def run(self) -> None:
        while True:
            seconds = self._replication.policy.sidecar.heartbeat_seconds
            await self._client.publish(wire.lease_subject(self._replication.log_id))
            await self._listen_to(self._replication.nodes_depended_on())
            # Count missed heartbeats only while our connection works. Otherwise our own outage
            # would mark every other node as lost.
            try:
                await self._client.flush(timeout=max(1, round(seconds)))
            except BaseException:
                self._missed = dict.fromkeys(self._missed, 0)
                raise
            self._count()
            await asyncio.sleep(seconds)

    async def _listen_to(self, nodes: set[str]) -> None:
        for node in nodes - self._subscriptions.keys():
            subject = wire.lease_subject(node)
            self._subscriptions[node] = await self._client.subscribe(subject, cb=self._hear)
            self._missed[node] = 0
        for node in self._subscriptions.keys() - nodes:
            del self._missed[node]
            await self._subscriptions.pop(node).unsubscribe()

    async def _hear(self, message: Msg) -> None:
        if (node := message.subject.rpartition(".")[2]) in self._missed:
            self._missed[node] = 0

    def _count(self) -> None:
        self._missed = {node: missed + 1 for node, missed in self._missed.items()}
        silent = {node for node, missed in self._missed.items() if missed > MISSED_HEARTBEATS + 1}
        if silent or self._silent:
            self._replication.report_nodes(silent=silent, heard=self._silent - silent)
        self._silent = silent
