"""The ways in which a model's name gets decorated on its way into a span."""

import re
from collections.abc import Iterator
from functools import lru_cache

# Spellings that the price list does not know, by their first word.
_PROVIDERS = {
    "amazon": "aws",
    "bedrock": "aws",
    "bedrock_converse": "aws",
    "azure_ai": "azure",
    "azure_openai": "azure",
    "gcp": "google",
    "google_genai": "google",
    "google_vertexai": "google",
    "vertex_ai": "google",
    "x_ai": "x-ai",
    "xai": "x-ai",
    "mistralai": "mistral",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
}
# These run open models on the user's own machines, where a hosted price for the same name would be wrong.
SELF_HOSTED = frozenset({"ollama", "ollama_chat", "vllm", "hosted_vllm", "llama_cpp", "llamacpp", "lm_studio"})

_BEDROCK_ID = re.compile(r"(?:[a-z-]{2,6}\.)?(?:anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen|ai21)\.")
# As LangChain and pydantic-ai spell it. A fine-tuned model starts with `ft:`, and Ollama's sizes follow a colon too.
_PROVIDER_PREFIX = re.compile(r"^(openai|anthropic|azure|azure_openai|bedrock|google|groq|ollama)[a-z_-]*:")
_CONTEXT_SIZE = re.compile(r"\[\w+\]$")
_RELEASE = re.compile(r"(?:[-@](?:\d{8}|\d{4}-\d\d-\d\d|latest))?(?:-v\d+(?::\d+)?)?$")


def provider_id(reported: str) -> str:
    word = reported.lower().partition(".")[0]
    return _PROVIDERS.get(word, word)


def is_bedrock_id(name: str) -> bool:
    return bool(_BEDROCK_ID.match(_undecorated(name).rpartition("/")[2]))


def _undecorated(name: str) -> str:
    return _PROVIDER_PREFIX.sub(r"\1/", _CONTEXT_SIZE.sub("", name.lower().strip()))


def readings(name: str, provider: str) -> Iterator[tuple[str, str]]:
    """Each (provider, model) that a name may stand for, the most literal first. An empty provider is "any"."""
    name = _undecorated(name)
    if name.startswith("arn:aws"):
        yield "aws", name
        return
    *route, bare = name.split("/")
    if provider in SELF_HOSTED or (route and route[0] in SELF_HOSTED):
        return
    if _BEDROCK_ID.match(bare):
        yield "aws", bare
        return
    if route:
        yield provider or "none", name
        yield provider_id(route[0]), name.partition("/")[2]
    for spelling in dict.fromkeys((bare, bare.replace("@", "-"), _RELEASE.sub("", bare))):
        yield provider, spelling
        yield "", spelling
    # The price list does not know these makers by the names of their embedding models.
    for maker in ("openai", "cohere", "voyageai"):
        yield maker, bare


@lru_cache(maxsize=1024)
def family(name: str) -> str:
    """What stays of a name without its route, region and release."""
    bare = _undecorated(name).rpartition("/")[2]
    prefix = _BEDROCK_ID.match(bare)
    return _RELEASE.sub("", bare[prefix.end() :] if prefix else bare, count=1)
