"""Calls a tool with the Python SDK, once for each JSON object of arguments, and prints each result's first part.

It approves a form if that has "say yes" in it. MODE is `auto` or `legacy` for the SDK 2.x, and `1.x` for that one.

python calling.py MODE URL TOOL ARGUMENTS...
"""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import mcp
from mcp.types import ElicitResult


async def answer(_context, form):
    return ElicitResult(action="accept", content={"ok": "say yes" in form.message})


@asynccontextmanager
async def old_session(url):
    from mcp.client.streamable_http import streamable_http_client

    async with (
        streamable_http_client(url) as (read, write, _),
        mcp.ClientSession(read, write, elicitation_callback=answer) as session,
    ):
        await session.initialize()
        yield session


async def main(mode, url, tool, *calls):
    connecting = old_session(url) if mode == "1.x" else mcp.Client(url, mode=mode, elicitation_callback=answer)
    async with connecting as client:
        for arguments in calls:
            part = (await client.call_tool(tool, json.loads(arguments))).content[0]
            print(part.text if part.type == "text" else f"{part.type} of {len(part.data)}")


asyncio.run(main(*sys.argv[1:]))
