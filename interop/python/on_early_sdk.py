"""One tool on an early Python SDK, or on FastMCP 2.

python on_early_sdk.py (mcp.server.fastmcp|fastmcp) (stdio|sse|streamable-http) [PORT]
"""

import importlib
import sys

module, transport, *port = sys.argv[1:]
server = importlib.import_module(module).FastMCP("early", host="127.0.0.1", port=int(*port))


@server.tool()
def echo(message: str) -> str:
    return message


server.run(transport)
