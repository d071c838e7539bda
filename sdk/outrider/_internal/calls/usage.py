"""Token counts, brought to one meaning: input includes the cache, and output includes reasoning."""

from dataclasses import dataclass

from outrider._internal import attributes
from outrider._internal.calls.messages import Json, pick


@dataclass(frozen=True)
class Usage:
    input: int | None = None
    output: int | None = None
    cache_read: int | None = None
    cache_write: int | None = None
    cache_write_1h: int | None = None
    reasoning: int | None = None

    def as_attributes(self) -> attributes.Attributes:
        return attributes.present(
            {
                attributes.INPUT_TOKENS: self.input,
                "gen_ai.usage.output_tokens": self.output,
                "gen_ai.usage.cache_read.input_tokens": self.cache_read,
                "gen_ai.usage.cache_write.input_tokens": self.cache_write,
                "gen_ai.usage.cache_write_1h.input_tokens": self.cache_write_1h,
                "gen_ai.usage.reasoning.output_tokens": self.reasoning,
            }
        )


def read_usage(reported: Json) -> Usage:
    """From any provider's usage object."""

    def count(*paths: str) -> int | None:
        value = pick(reported, *paths)
        return value if type(value) is int and value >= 0 else None

    # Anthropic and Bedrock count the cache beside the input, and Gemini the prompts of its own tools.
    read_beside = count("cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount")
    write_beside = count("cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount")
    whole_input = count("prompt_tokens")
    if whole_input is None:
        base = count("input_tokens", "inputTokens", "inputTokenCount", "promptTokenCount", "prompt_eval_count")
        whole_input = _sum(base, read_beside, write_beside, count("toolUsePromptTokenCount"))

    output = count("completion_tokens", "output_tokens", "outputTokens", "outputTokenCount", "candidatesTokenCount")
    reasoning = count(
        "completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens", "thoughtsTokenCount"
    )
    # Gemini leaves reasoning out of the output, but not always, and so do some OpenAI look-alikes. The total tells.
    total = count("totalTokenCount", "total_tokens")
    is_beside = total == _sum(whole_input, output, reasoning) if total else "thoughtsTokenCount" in reported
    if reasoning and is_beside:
        output = (output or 0) + reasoning

    read_within = count(
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cachedContentTokenCount",
        "prompt_cache_hit_tokens",
    )
    write_within = count("prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens")
    return Usage(
        input=whole_input,
        output=count("eval_count") if output is None else output,
        cache_read=read_beside or read_within,
        cache_write=write_beside or write_within,
        cache_write_1h=count("cache_creation.ephemeral_1h_input_tokens") or _bedrock_hour_writes(reported),
        reasoning=reasoning,
    )


def _sum(base: int | None, *additions: int | None) -> int | None:
    return None if base is None else base + sum(filter(None, additions))


def _bedrock_hour_writes(reported: Json) -> int | None:
    details = reported.get("cacheDetails")
    counts = [pick(item, "inputTokens") for item in details if pick(item, "ttl") == "1h"] if details else []
    return sum(count for count in counts if isinstance(count, int)) or None
