import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from pytest import approx

from outrider_core.prices.tariff import Tariff
from outrider_core.step import Usage
from tests.support.spans import CHAT_USD, EPOCH_NS, agent, chat, request, span

SONNET = "claude-sonnet-4-5"


def metrics_of(rig, tokens, model="gpt-4o-mini", usage=None, attrs=None, **more):
    details = {f"gen_ai.usage.{key}": count for key, count in (usage or {}).items()}
    return rig.send(request(chat(None, tokens, details | (attrs or {}), model, **more))).wait().metrics


def test_resolved_rates_agree_with_the_library_on_every_model():
    chance, compared = random.Random(1), 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            for tokens_in, tier in ((3_000, ""), (200_000, "flex"), (200_001, ""), (900_000, "priority")):
                at = EPOCH_NS + chance.randrange(-400, 200) * 86_400 * 10**9 + chance.randrange(86_400) * 10**9
                usage = Usage(tokens_in, 700, 1_000, 500, 200, 300)
                theirs = genai_prices.Usage(
                    input_tokens=tokens_in,
                    output_tokens=700,
                    cache_read_tokens=1_000,
                    cache_write_tokens=500,
                    cache_write_1h_tokens=200,
                    output_reasoning_tokens=300,
                )
                context = {"service_tier": tier} if tier else None
                when = datetime.fromtimestamp(at // 10**9, UTC)
                expected = model.calc_price(theirs, provider, genai_request_timestamp=when, price_context=context)
                assert Tariff(model, tier).price(usage, at)[0] == approx(float(expected.total_price)), model.id
                compared += 1
    assert compared > 5_000


def test_audio_tokens_have_their_own_rate(rig):
    metrics = metrics_of(rig, (1000, 100), "gemini-2.5-flash", {"details.input_audio_tokens": 600})
    assert metrics.cost == approx((400 * 0.3 + 600 * 1 + 100 * 2.5) / 1e6)


@pytest.mark.parametrize(
    ("tokens_in", "usage", "attrs", "uncached"),
    [
        (9711, {}, {}, 177),
        (9711, {"total_tokens": 9944}, {}, 177),
        (177, {"total_tokens": 9944}, {}, 177),
        (177, {}, {}, 177),
        (177, {"total_tokens": 410}, {}, 177),
        (20_000, {"total_tokens": 29_767}, {}, 20_000),
        (20_000, {}, {"ai.usage.inputTokenDetails.noCacheTokens": 20_000}, 20_000),
    ],
)
def test_input_with_or_without_the_cache(rig, tokens_in, usage, attrs, uncached):
    metrics = metrics_of(rig, (tokens_in, 233), SONNET, usage | {"cache_read_input_tokens": 9534}, attrs)
    assert metrics.tokens == (uncached + 9534, 233)
    assert metrics.cost == approx((uncached * 3 + 9534 * 0.3 + 233 * 15) / 1e6)
    assert metrics.total("agent_cache_savings_usd_total") == approx(9534 * 2.7 / 1e6)


def test_anthropics_own_usage_object_leaves_the_cache_out(rig):
    usage = (
        "{'input_tokens': 5000, 'cache_creation_input_tokens': 0, 'cache_read_input_tokens': 100, 'output_tokens': 9}"
    )
    call = span("raw_gen_ai_request", attrs={"llm.anthropic.usage": usage, "llm.anthropic.model": SONNET})
    assert rig.send(request(call)).wait().metrics.tokens == (5100, 9)


def test_one_hour_cache_writes(new_rig):
    rig = new_rig(prices={"models": {"big": {"input": 10, "cache_write": 12.5, "cache_write_1h": 20}}})
    hour = {"anthropic.usage.cache_creation.ephemeral_1h_input_tokens": 37_175}
    assert metrics_of(rig, (37_175, 0), "big", {"cache_write.input_tokens": 37_175}, hour).cost == approx(0.7435)
    listed = metrics_of(new_rig(), (37_175, 0), SONNET, {"cache_creation.input_tokens": 37_175}, hour)
    assert listed.cost == approx(37_175 * 6 / 1e6)


def test_a_long_context_changes_the_cache_rates_too(rig):
    metrics = metrics_of(rig, (300_000, 1000), SONNET, {"cache_read.input_tokens": 250_000})
    assert metrics.cost == approx((50_000 * 6 + 250_000 * 0.6 + 1000 * 22.5) / 1e6)


def test_a_service_tier(rig):
    in_december = (190 * 86_400, 190 * 86_400 + 1)
    flex = metrics_of(rig, (1000, 100), "gpt-5", attrs={"openai.response.service_tier": "flex"}, at=in_december)
    assert flex.cost == approx((1000 * 1.25 + 100 * 10) / 2e6)


@pytest.mark.parametrize(
    ("tokens", "attrs", "billed"),
    [
        ((50, 1970), {"ai.usage.reasoningTokens": 956}, 1970),
        ((341, 3362), {"gen_ai.usage.reasoning.output_tokens": 3347, "gen_ai.usage.total_tokens": 3703}, 3362),
        ((15, 359), {"gen_ai.usage.details.thoughts_tokens": 661, "gen_ai.usage.total_tokens": 1035}, 1020),
        ((15, 700), {"gen_ai.usage.reasoning_tokens": 661, "gen_ai.usage.total_tokens": 1376}, 1361),
    ],
)
def test_reasoning_is_billed_once(rig, tokens, attrs, billed):
    assert metrics_of(rig, tokens, "gemini-2.5-flash", attrs=attrs).tokens[1] == billed


@pytest.mark.parametrize(
    ("model", "provider", "usd_per_million"),
    [
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", None, 0.8),
        ("claude-haiku-4-5@20251001", None, 1),
        ("claude-haiku-4-5@20251001", "gcp.vertex_ai", 1),
        ("claude-opus-4-8[1m]", "anthropic", 5),
        ("openai/gpt-4o", None, 2.5),
        ("openai/gpt-4o", "openai", 2.5),
        ("GPT-4o-2024-08-06", "azure.ai.inference", 2.5),
        ("models/gemini-2.5-pro", "gcp.gen_ai", 1.25),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock", 3),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws.bedrock", 3.3),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", "litellm", 3.3),
        ("claude-sonnet-4-5", "openai", 3),
        ("grok-3", "x_ai", 3),
    ],
)
def test_decorated_names(rig, model, provider, usd_per_million):
    assert metrics_of(rig, (1000, 0), model, attrs={"gen_ai.provider.name": provider}).cost == approx(
        usd_per_million / 1e3
    )


@pytest.mark.parametrize(
    ("model", "provider"),
    [
        ("arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc", "aws.bedrock"),
        ("gpt-4o-of-our-own", "openai"),
        ("prod-deployment", "azure.ai.openai"),
        ("deepseek-r1:8b", "ollama"),
        ("whisper-1", "openai"),
    ],
)
def test_unknown_is_unpriced_and_never_free(rig, model, provider):
    metrics = metrics_of(rig, (1000, 100), model, attrs={"gen_ai.provider.name": provider})
    assert (metrics.unpriced, metrics.tokens) == ({"unknown_model": 1}, (1000, 100))
    assert metrics.matching("agent_cost_usd_total") == []
    assert (rig.only()["cost_usd"], rig.only()["unpriced_calls"]) == (None, 1)


def test_an_alias_beats_the_model_in_the_answer(new_rig):
    answer = {"gen_ai.response.model": "gpt-4", "gen_ai.provider.name": "azure.ai.openai"}
    rig = new_rig(prices={"aliases": {"Prod-Chat": "gpt-4-1106-preview"}})
    assert metrics_of(rig, (1000, 0), "prod-chat", attrs=answer).cost == approx(0.01)
    assert metrics_of(new_rig(), (1000, 0), "prod-chat", attrs=answer).cost == approx(0.03)


def test_an_own_price_covers_dated_names(new_rig):
    rig = new_rig(prices={"models": {"gpt-4o-mini": {"input": "0.1", "output": 0.5}}})
    assert metrics_of(rig, (1000, 100), "gpt-4o-mini-2024-07-18").cost == approx(0.00015)


def test_the_price_is_that_of_the_calls_day(new_rig):
    before_the_cut = -400 * 86_400
    assert metrics_of(new_rig(), (1000, 0), "o3", at=(before_the_cut, before_the_cut + 1)).cost == approx(0.01)
    assert metrics_of(new_rig(), (1000, 0), "o3").cost == approx(0.002)


def test_counts_as_text_and_as_floats(rig):
    assert metrics_of(rig, ("177", 33.0)).tokens == (177, 33)


def test_zero_is_not_absent(rig):
    metrics = metrics_of(rig, (0, 0))
    assert (metrics.unpriced, metrics.total("agent_tokens_consumed_count"), rig.only()["cost_usd"]) == ({}, 2, 0)


@pytest.mark.parametrize("count", [-5, float("nan"), float("inf"), "many", True, [1], 2**62])
def test_a_senseless_count_costs_only_its_own_price(rig, count):
    root = agent()
    metrics = rig.send(request(chat(root, (count, 100)), chat(root), root)).wait().metrics
    assert (metrics.calls, metrics.tokens, metrics.unpriced) == (2, (1000, 200), {"no_usage": 1})
    assert metrics.cost == approx(CHAT_USD)


@pytest.mark.parametrize("left", [{}, {"llm.token_count.completion": 40, "llm.model_name": "gpt-4o"}])
def test_usage_that_the_attribute_limit_evicted(rig, left):
    messages = {f"llm.input_messages.{n}.message.role": "user" for n in range(120)}
    call = span("ChatOpenAI", attrs=messages | left | {"openinference.span.kind": "LLM"}, dropped_attributes_count=9)
    metrics = rig.send(request(call)).wait().metrics
    assert (metrics.calls, metrics.unpriced, rig.only()["cost_usd"]) == (1, {"no_usage": 1}, None)


@pytest.mark.parametrize(
    ("failure", "unpriced"),
    [
        ({}, {"no_usage": 1}),
        ({"exception": "asyncio.CancelledError"}, {"no_usage": 1}),
        ({"exception": "openai.APITimeoutError"}, {"no_usage": 1}),
        ({"attrs": {"outrider.stopped": True}}, {"no_usage": 1}),
        ({"exception": "openai.BadRequestError"}, {}),
    ],
)
def test_a_call_without_usage_is_free_only_if_it_was_refused(rig, failure, unpriced):
    assert metrics_of(rig, None, **failure).unpriced == unpriced
