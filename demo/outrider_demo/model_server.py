"""A scripted stand-in for a model provider. It speaks OpenAI's chat API on loopback, and needs no key."""

import json
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from outrider_demo import pace


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # The caller's script says what to answer, and how long to think.
        script = request["metadata"]
        pace.pause(script["seconds"])
        message = json.loads(script["message"])
        prompt = 900 + len(json.dumps(request["messages"])) // 3
        cached = 768 if len(request["messages"]) > 2 else 0
        answer = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "model": request["model"],
            "choices": [
                {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop", "message": message}
            ],
            "usage": {
                "prompt_tokens": prompt,
                "completion_tokens": 20 + len(script["message"]) // 3,
                "prompt_tokens_details": {"cached_tokens": cached},
            },
        }
        body = json.dumps(answer).encode()
        with suppress(ConnectionError):  # a stop cuts the call
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64  # All the agents call at once.


def start() -> str:
    """Returns the base URL."""
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"
