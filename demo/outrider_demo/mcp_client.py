"""Calls a tool of the shop's MCP server, which runs as a process of its own."""

import json
import sys
from subprocess import PIPE, Popen

import outrider
from outrider_demo import mcp_server
from outrider_demo.chat import Json


def _send(server: Popen[str], message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def _request(server: Popen[str], request_id: int, method: str, params: Json) -> Json:
    _send(server, {"id": request_id, "method": method, "params": params})
    assert server.stdout
    reply = json.loads(server.stdout.readline())
    if "error" in reply:
        raise RuntimeError(reply["error"]["message"])
    return dict(reply["result"])


def call_tool(name: str, /, **arguments: object) -> Json:
    command = [sys.executable, "-m", mcp_server.__name__]
    with outrider.tool(name, arguments) as call, Popen(command, stdin=PIPE, stdout=PIPE, text=True) as server:
        call.span.set_attributes({"mcp.method.name": "tools/call", "network.transport": "pipe"})
        client = {"name": "outrider-demo", "version": outrider.__version__}
        greeting = {"protocolVersion": mcp_server.PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client}
        _request(server, 1, "initialize", greeting)
        _send(server, {"method": "notifications/initialized"})
        result: Json = _request(server, 2, "tools/call", {"name": name, "arguments": arguments})["structuredContent"]
        call.set_output(result)
        return result
