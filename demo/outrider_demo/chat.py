"""A conversation with the scripted model, over HTTP as with a real one."""

import functools
import json
import uuid
from collections.abc import Callable
from typing import Any

import httpx2

from outrider_demo import model_server

Json = dict[str, Any]


@functools.cache
def connect() -> httpx2.Client:
    return httpx2.Client(base_url=model_server.start(), timeout=None, trust_env=False)


class Chat:
    def __init__(self, model: str, role: str, question: str) -> None:
        self._model = model
        self._messages: list[Json] = [{"role": "system", "content": role}, {"role": "user", "content": question}]

    def answer(self, scripted: str, seconds: float = 1.2) -> str:
        return str(self._turn({"content": scripted}, seconds)["content"])

    def choose_tool(self, name: str, arguments: Json, seconds: float = 0.9) -> Json:
        """The call that the model asks for: its `id`, `name` and `arguments`."""
        function = {"name": name, "arguments": json.dumps(arguments)}
        scripted = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}
        [call] = self._turn({"content": None, "tool_calls": [scripted]}, seconds)["tool_calls"]
        asked = call["function"]
        return {"id": call["id"], "name": asked["name"], "arguments": json.loads(asked["arguments"])}

    def run_tool(self, call: Json, tool: Callable[..., Json]) -> Json:
        """Tells the model the result. A time-out is a result too, for the agent to act on."""
        try:
            result = tool(**call["arguments"])
        except TimeoutError as error:
            result = {"error": str(error)}
        self._messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
        return result

    def tell(self, news: object) -> None:
        self._messages.append({"role": "user", "content": json.dumps(news)})

    def show(self, image_url: str) -> None:
        self._messages.append({"role": "user", "content": [{"type": "image_url", "image_url": {"url": image_url}}]})

    def keep_last(self, count: int) -> None:
        del self._messages[2:-count]

    def _turn(self, scripted: Json, seconds: float) -> Json:
        script = {"message": json.dumps({"role": "assistant", **scripted}), "seconds": seconds}
        request = {"model": self._model, "messages": self._messages, "metadata": script}
        reply = connect().post("/chat/completions", json=request).raise_for_status()
        message: Json = reply.json()["choices"][0]["message"]
        self._messages.append(message)
        return message
