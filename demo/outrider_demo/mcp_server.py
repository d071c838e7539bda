"""The shop's sales figures, as an MCP server on standard input and output."""

import json
import sys
from typing import Any

PROTOCOL_VERSION = "2025-06-18"
_SALES = {"north": {"bikes": 37, "revenue": 48210}, "harbour": {"bikes": 22, "revenue": 30480}}
_TOOL = {
    "name": "weekly_sales",
    "description": "What a branch sold last week.",
    "inputSchema": {"type": "object", "properties": {"branch": {"enum": list(_SALES)}}, "required": ["branch"]},
}


def _answer(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method, params:
        case "initialize", _:
            server = {"name": "shop-sales", "version": "1"}
            return {
                "result": {"protocolVersion": PROTOCOL_VERSION, "capabilities": {"tools": {}}, "serverInfo": server}
            }
        case "tools/list", _:
            return {"result": {"tools": [_TOOL]}}
        case "tools/call", {"name": "weekly_sales", "arguments": {"branch": str(branch)}} if branch in _SALES:
            sales = {"branch": branch, **_SALES[branch]}
            return {"result": {"content": [{"type": "text", "text": json.dumps(sales)}], "structuredContent": sales}}
        case "tools/call", _:
            return {"error": {"code": -32602, "message": "unknown tool or branch"}}
    return {"error": {"code": -32601, "message": f"unknown method {method}"}}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:  # A notification gets no answer.
            answer = _answer(request["method"], request.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    main()
