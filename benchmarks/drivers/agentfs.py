"""Tool calls as rows, through agentfs-sdk's `tools.record`."""

import asyncio
import time

from agentfs_sdk import AgentFS, AgentFSOptions

from benchmarks.drivers import Call, Findings, serve, values


async def drive(calls: list[Call], folder: str) -> Findings:
    rows = [(call, *values(call)) for call in calls]
    now = int(time.time())
    async with await AgentFS.open(AgentFSOptions(path=f"{folder}/agent.db")) as agent:
        began = time.perf_counter()
        for call, parameters, result in rows:
            await agent.tools.record(
                call.tool, now, now, parameters, None if call.error else result, call.error or None
            )
        seconds = time.perf_counter() - began
        return {"seconds": seconds, "read": len(await agent.tools.get_recent(since=0))}


if __name__ == "__main__":
    serve(lambda **work: asyncio.run(drive(**work)))
