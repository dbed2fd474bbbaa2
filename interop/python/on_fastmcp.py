"""The differential test's tools on FastMCP, which speaks both eras.

python on_fastmcp.py [PORT]
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import anyio
import mcp_types as types
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from mcp import MCPError

server = FastMCP("on-fastmcp", instructions="Tools that use every part of the protocol.")
NOTE = "note://today"
NAME = {"type": "object", "properties": {"name": {"type": "string"}}}


@dataclass
class Person:
    name: str


def is_modern(ctx: Context) -> bool:
    return ctx.session.protocol_version >= "2026-07-28"


def ask(ctx: Context, question: types.InputRequest) -> str | types.InputRequiredResult:
    if ctx.input_responses is None:
        return types.InputRequiredResult(input_requests={"it": question}, request_state="asked")
    return f"{ctx.request_state}: {ctx.input_responses['it'].model_dump_json(exclude_none=True)}"


@server.tool
async def form(message: str, ctx: Context) -> str | types.InputRequiredResult:
    if is_modern(ctx):
        params = types.ElicitRequestFormParams(message=message, requested_schema=NAME)
        return ask(ctx, types.ElicitRequest(params=params))
    return repr(await ctx.elicit(message, Person))


@server.tool
async def sample(ctx: Context) -> str | types.InputRequiredResult:
    content = types.TextContent(text="The capital of France?")
    messages = [types.SamplingMessage(role="user", content=content)]
    if is_modern(ctx):
        params = types.CreateMessageRequestParams(messages=messages, max_tokens=9)
        return ask(ctx, types.CreateMessageRequest(params=params))
    return (await ctx.session.create_message(messages, max_tokens=9)).model_dump_json()


@server.tool
async def roots(ctx: Context) -> str | types.InputRequiredResult:
    if is_modern(ctx):
        return ask(ctx, types.ListRootsRequest())
    return (await ctx.session.list_roots()).model_dump_json()


@server.tool
async def work(ctx: Context) -> str:
    await ctx.debug("below the level")
    await ctx.warning("at work", extra={"steps": 2})
    for step in (1, 2):
        await ctx.report_progress(step, 2, f"step {step}")
    return "done"


@server.tool
async def count(ctx: Context) -> int:
    calls = (await ctx.get_state("calls") or 0) + 1
    await ctx.set_state("calls", calls)
    return calls


@server.tool
def fail() -> str:
    raise ToolError("The disk is full")


@server.tool
def refuse() -> str:
    raise MCPError(4711, "Not today", {"retry": [1, 2]})


@server.tool
async def change(ctx: Context) -> str:
    if is_modern(ctx):
        await server.notify_resource_updated(NOTE)
        await server.notify_tools_changed()
    else:
        await ctx.session.send_resource_updated(NOTE)
        await ctx.send_notification(types.ToolListChangedNotification())
    return "changed"


@server.tool
async def wait(file: str, ctx: Context) -> None:
    try:
        await ctx.report_progress(0)
        await anyio.sleep_forever()
    finally:
        Path(file).touch()


@server.resource(NOTE)
def note() -> str:
    return "Buy tea"


if len(sys.argv) > 1:
    server.run("http", show_banner=False, host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run(show_banner=False)
