"""The real client libraries, called as an application would. Each function returns the model's text."""

import asyncio
import functools
import importlib.util
import inspect
import json
import threading
from collections.abc import Callable
from typing import Any

import httpx2
import pytest

import outrider

_CHAT = "/v1/chat/completions"
_CLAUDE_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
_creating = threading.RLock()


def needs(*modules: str) -> pytest.MarkDecorator:
    """Like `importorskip`, without importing into pytest's own process."""

    def is_missing(name: str) -> bool:
        try:
            return importlib.util.find_spec(name) is None
        except ModuleNotFoundError:
            return True

    missing = ", ".join(filter(is_missing, modules))
    return pytest.mark.skipif(bool(missing), reason=f"needs {missing}, from the frameworks extra")


def shared(create: Callable[..., Any]) -> Callable[..., Any]:
    """One client for all runs, so that neighbours share its connections."""
    cached = functools.cache(create)

    def get(*args: Any) -> Any:
        with _creating:
            return cached(*args)

    return get


@shared
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Async functions all run on one loop, as in a server."""
    if inspect.iscoroutinefunction(function):
        return asyncio.run_coroutine_threadsafe(function(*args), _loop()).result()
    return function(*args)


def as_agent(client: Callable[..., Any], url: str, prompt: str, stream: bool = False, **options: Any) -> str:
    """An agent that tries again after any failure, as runaway agents do."""
    _loop()
    with outrider.agent(options.pop("name", "support-bot"), **options):
        try:
            return call(client, url, prompt, stream)
        except Exception:
            return call(client, url, prompt, stream)


def _messages(prompt: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}]


def _chat_request(prompt: str, stream: bool) -> dict[str, Any]:
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return {"model": "gpt-4o", "messages": _messages(prompt), **streaming}


def _chat_text(reply: Any, stream: bool) -> str:
    if not stream:
        return reply.choices[0].message.content
    return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)


async def _gathered(reply: Any, stream: bool) -> Any:
    return [chunk async for chunk in reply] if stream else reply


@shared
def _http() -> httpx2.Client:
    return httpx2.Client(timeout=120)


def plain(url: str, prompt: str, stream: bool = False) -> str:
    """With no model client, so it needs no extra."""
    return _plain_text(_http(), url, prompt, stream)


def _plain_text(client: Any, url: str, prompt: str, stream: bool) -> str:
    response = client.post(url + _CHAT, json=_chat_request(prompt, stream))
    response.raise_for_status()
    if not stream:
        return response.json()["choices"][0]["message"]["content"]
    events = [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events if event["choices"])


@shared
def _older_http2() -> Any:
    import httpx

    return httpx.Client(http1=False, http2=True, timeout=120)


def httpx_http2(url: str, prompt: str, stream: bool) -> str:
    return _plain_text(_older_http2(), url, prompt, stream)


@shared
def _requests() -> Any:
    import requests

    return requests.Session()


def requests_plain(url: str, prompt: str, stream: bool) -> str:
    return _plain_text(_requests(), url, prompt, stream)


@shared
def openai_client(url: str, is_async: bool = False, http2: bool = False) -> Any:
    import openai

    kind, http = (openai.AsyncOpenAI, httpx2.AsyncClient) if is_async else (openai.OpenAI, httpx2.Client)
    return kind(base_url=f"{url}/v1", http_client=http(http1=False, http2=True, timeout=120) if http2 else None)


def openai_sync(url: str, prompt: str, stream: bool, http2: bool = False) -> str:
    return _chat_text(openai_client(url, False, http2).chat.completions.create(**_chat_request(prompt, stream)), stream)


async def openai_async(url: str, prompt: str, stream: bool, http2: bool = False) -> str:
    reply = await openai_client(url, True, http2).chat.completions.create(**_chat_request(prompt, stream))
    return _chat_text(await _gathered(reply, stream), stream)


def openai_http2(url: str, prompt: str, stream: bool) -> str:
    return openai_sync(url, prompt, stream, http2=True)


async def openai_http2_async(url: str, prompt: str, stream: bool) -> str:
    return await openai_async(url, prompt, stream, http2=True)


def openai_responses(url: str, prompt: str, stream: bool) -> str:
    reply = openai_client(url).responses.create(model="gpt-4o", input=prompt, stream=stream)
    return "".join(getattr(event, "delta", "") for event in reply) if stream else reply.output_text


@shared
def _anthropic(url: str, is_async: bool) -> Any:
    import anthropic

    create = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(base_url=url).messages.create
    return functools.partial(create, model="claude-sonnet-4-6", max_tokens=100)


def _anthropic_text(reply: Any, stream: bool) -> str:
    if not stream:
        return reply.content[0].text
    return "".join(event.delta.text for event in reply if event.type == "content_block_delta")


def anthropic_sync(url: str, prompt: str, stream: bool) -> str:
    return _anthropic_text(_anthropic(url, False)(messages=_messages(prompt), stream=stream), stream)


async def anthropic_async(url: str, prompt: str, stream: bool) -> str:
    reply = await _anthropic(url, True)(messages=_messages(prompt), stream=stream)
    return _anthropic_text(await _gathered(reply, stream), stream)


@shared
def _gemini(url: str) -> Any:
    from google import genai

    return genai.Client(api_key="test", vertexai=False, http_options={"base_url": url})


def _gemini_reply(models: Any, prompt: str, stream: bool) -> Any:
    generate = models.generate_content_stream if stream else models.generate_content
    return generate(model="gemini-2.5-flash", contents=prompt)


def gemini_sync(url: str, prompt: str, stream: bool) -> str:
    reply = _gemini_reply(_gemini(url).models, prompt, stream)
    return "".join(chunk.text for chunk in reply) if stream else reply.text


async def gemini_async(url: str, prompt: str, stream: bool) -> str:
    reply = await _gemini_reply(_gemini(url).aio.models, prompt, stream)
    return "".join([chunk.text async for chunk in reply]) if stream else reply.text


@shared
def _litellm() -> Any:
    import litellm

    litellm.telemetry = False
    litellm.suppress_debug_info = True
    return litellm


def litellm_sync(url: str, prompt: str, stream: bool) -> str:
    return _chat_text(_litellm().completion(api_base=f"{url}/v1", **_chat_request(prompt, stream)), stream)


async def litellm_async(url: str, prompt: str, stream: bool) -> str:
    reply = await _litellm().acompletion(api_base=f"{url}/v1", **_chat_request(prompt, stream))
    return _chat_text(await _gathered(reply, stream), stream)


@shared
def _bedrock(url: str) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(retries={"mode": "standard", "total_max_attempts": 2})
    return boto3.client("bedrock-runtime", endpoint_url=url, region_name="us-east-1", config=config)


def boto3_converse(url: str, prompt: str, stream: bool) -> str:
    request = {"modelId": _CLAUDE_ON_BEDROCK, "messages": [{"role": "user", "content": [{"text": prompt}]}]}
    if not stream:
        return _bedrock(url).converse(**request)["output"]["message"]["content"][0]["text"]
    events = _bedrock(url).converse_stream(**request)["stream"]
    return "".join(event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event)


def boto3_invoke(url: str, prompt: str, stream: bool) -> str:
    request = {"modelId": _CLAUDE_ON_BEDROCK, "body": json.dumps({"messages": _messages(prompt)})}
    if not stream:
        return json.load(_bedrock(url).invoke_model(**request)["body"])["content"][0]["text"]
    chunks = _bedrock(url).invoke_model_with_response_stream(**request)["body"]
    return "".join(json.loads(chunk["chunk"]["bytes"]).get("delta", {}).get("text", "") for chunk in chunks)


def case(client: Callable[..., Any], *more: Any) -> Any:
    """A pytest parameter that skips without the client's library."""
    library = client.__name__.partition("_")[0]
    modules = {"plain": (), "gemini": ("google.genai",)}.get(library, (library,))
    return pytest.param(client, *more, marks=needs(*modules), id=client.__name__)


ALL = (
    plain,
    httpx_http2,
    requests_plain,
    openai_sync,
    openai_async,
    openai_http2,
    openai_http2_async,
    openai_responses,
    anthropic_sync,
    anthropic_async,
    gemini_sync,
    gemini_async,
    litellm_sync,
    litellm_async,
    boto3_converse,
    boto3_invoke,
)
