"""A server built on the official package."""

import anyio
from mcp.server import MCPServer

server = MCPServer("tools")
searches = []


@server.tool()
def search(query: str) -> str:
    searches.append(query)
    return "nothing found"


@server.tool()
def count() -> int:
    return len(searches)


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


server.run()
