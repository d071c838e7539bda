"""Tells a model request from any other, and reads what it asks for."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import unquote

from outrider._internal import attributes
from outrider._internal.calls.messages import Json, input_messages, pick
from outrider._internal.state import captured, sdk


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    host: str
    # May have a query, which may hold an API key.
    target: str
    # Takes a lower-case name.
    header: Callable[[str], str | None]
    # Bytes, text or parsed JSON; anything else where the body cannot be read without using it up.
    body: Callable[[], object]


@dataclass(frozen=True)
class _Api:
    path: re.Pattern[str]
    provider: str | None
    operation: str = "chat"
    # Other services use such paths too, so the request must also name a model.
    is_ambiguous: bool = False


_APIS = (
    _Api(re.compile(r"/chat/completions$"), "openai"),
    _Api(re.compile(r"/responses(/compact)?$|/completions$"), "openai", is_ambiguous=True),
    _Api(re.compile(r"/embeddings$"), "openai", "embeddings", is_ambiguous=True),
    _Api(re.compile(r"/v1/messages$"), "anthropic", is_ambiguous=True),
    _Api(re.compile(r"/(?P<model>[^/]+):(generateContent|streamGenerateContent)$"), "gcp.gemini"),
    _Api(re.compile(r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$"), "gcp.gemini", "embeddings"),
    _Api(re.compile(r"/models/(?P<model>[^/]+):(rawPredict|streamRawPredict)$"), "gcp.vertex_ai"),
    _Api(re.compile(r"/model/(?P<model>[^/]*embed[^/]*)/invoke$"), "aws.bedrock", "embeddings"),
    _Api(re.compile(r"/model/(?P<model>.+)/(converse(-stream)?|invoke(-with-response-stream)?)$"), "aws.bedrock"),
    _Api(re.compile(r"/api/(chat|generate)$"), None, is_ambiguous=True),
)
_PROVIDERS_BY_HOST = {
    ".openai.azure.com": "azure.ai.openai",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "api.anthropic.com": "anthropic",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "openrouter.ai": "openrouter",
}
_MODEL_CLIENT_HEADERS = ("anthropic-version", "openai-organization", "openai-beta")


@dataclass(frozen=True, slots=True)
class ModelRequest:
    operation: str
    provider: str | None
    model: str | None
    host: str
    body: Json

    @property
    def user(self) -> str | None:
        """The end user, as the provider is told."""
        user = pick(self.body, "safety_identifier", "user", "metadata.user_id")
        return user if isinstance(user, str) else None

    def as_attributes(self) -> attributes.Attributes:
        described = attributes.present(
            {
                attributes.OPERATION: self.operation,
                attributes.PROVIDER: self.provider,
                attributes.REQUEST_MODEL: self.model,
                "server.address": self.host,
            }
        )
        if sdk.settings.capture_content and self.operation == "chat":
            described |= captured(attributes.INPUT_MESSAGES, input_messages(self.body) or None)
        return described


def recognise(request: HttpRequest) -> ModelRequest | None:
    if request.method.upper() != "POST":
        return None
    path = request.target.partition("?")[0].rstrip("/").replace("%3A", ":")
    for api in (*(_Api(pattern, None) for pattern in sdk.settings.model_paths), *_APIS):
        if match := api.path.search(path):
            body = _json_object(request.body())
            model = unquote(match.groupdict().get("model") or "") or body.get("model")
            model = model if isinstance(model, str) else None
            if api.is_ambiguous and not model and not any(map(request.header, _MODEL_CLIENT_HEADERS)):
                return None
            hosted_by = (name for suffix, name in _PROVIDERS_BY_HOST.items() if request.host.endswith(suffix))
            return ModelRequest(api.operation, next(hosted_by, api.provider), model, request.host, body)
    return None


def _json_object(body: object) -> Json:
    if isinstance(body, bytes | bytearray | str):
        try:
            body = json.loads(body)
        except (ValueError, RecursionError):
            return {}
    return body if isinstance(body, dict) else {}
