"""The differential test's tools on the official Python SDK 1.x, which is legacy only.

python on_sdk1.py [PORT [streamable-http|sse]]
"""

import sys
from collections import Counter
from pathlib import Path

import anyio
from mcp import UrlElicitationRequiredError, types
from mcp.server.fastmcp import Context, FastMCP
from pydantic import AnyUrl, BaseModel

server = FastMCP("on-sdk1", instructions="Tools that use every part of the protocol.")
NOTE = "note://today"
calls: Counter[object] = Counter()
followed: set[AnyUrl] = set()


class Person(BaseModel):
    name: str


@server.tool()
async def form(message: str, ctx: Context) -> str:
    return repr(await ctx.elicit(message, Person))


@server.tool()
async def sample(ctx: Context) -> str:
    content = types.TextContent(type="text", text="The capital of France?")
    messages = [types.SamplingMessage(role="user", content=content)]
    return (await ctx.session.create_message(messages, max_tokens=9)).model_dump_json()


@server.tool()
async def roots(ctx: Context) -> str:
    return (await ctx.session.list_roots()).model_dump_json()


@server.tool()
async def work(ctx: Context) -> str:
    await ctx.warning("at work")
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
    return "done"


@server.tool()
def count(ctx: Context) -> int:
    calls[ctx.session] += 1
    return calls[ctx.session]


@server.tool()
def fail() -> str:
    raise OSError("The disk is full")


@server.tool()
def refuse() -> str:
    """This is the one protocol error that a tool can raise here."""
    visit = types.ElicitRequestURLParams(
        mode="url", message="Log in first", url="https://login.example", elicitationId="1"
    )
    raise UrlElicitationRequiredError([visit])


@server.tool()
async def change(ctx: Context) -> str:
    for uri in followed:
        await ctx.session.send_resource_updated(uri)
    await ctx.session.send_tool_list_changed()
    return "changed"


@server.tool()
async def wait(file: str, ctx: Context) -> None:
    try:
        await ctx.report_progress(0)
        await anyio.sleep_forever()
    finally:
        Path(file).touch()


@server.resource(NOTE)
def note() -> str:
    return "Buy tea"


# This SDK declares `subscribe: false` even so.
@server._mcp_server.subscribe_resource()
async def subscribe(uri: AnyUrl) -> None:
    followed.add(uri)


@server._mcp_server.unsubscribe_resource()
async def unsubscribe(uri: AnyUrl) -> None:
    followed.discard(uri)


if len(sys.argv) > 1:
    server.settings.port = int(sys.argv[1])
    server.run("sse" if sys.argv[2:] == ["sse"] else "streamable-http")
else:
    server.run()
