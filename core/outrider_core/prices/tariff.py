"""A model's rates, resolved once. genai-prices gives the same result a hundred times slower; a test holds us to it."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from outrider_core.step import Usage

# Prices change by the day, and off-peak windows open on a quarter hour.
_PERIOD_NS = 15 * 60 * 10**9


@dataclass(frozen=True, slots=True)
class _Rates:
    """Dollars per token, and per request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    input_audio: float
    output_audio: float
    request: float


class Tariff:
    def __init__(self, model: ModelInfo, service_tier: str = "") -> None:
        self._model = model
        self._context = {"service_tier": service_tier} if service_tier else None
        self._periods: dict[int, tuple[list[int], list[_Rates]]] = {}

    def price(self, usage: Usage, at_ns: int) -> tuple[float, float]:
        """What the call cost, and what the cache saved: negative when writing it cost more than reading saved."""
        thresholds, tiers = self._periods.get(period := at_ns // _PERIOD_NS) or self._resolve(period)
        tokens_in, tokens_out = usage.input or 0, usage.output or 0
        rates = tiers[bisect_left(thresholds, tokens_in)]
        cost = tokens_in * rates.input + tokens_out * rates.output + rates.request
        savings = 0.0
        if usage.cache_read or usage.cache_write:
            savings = (
                usage.cache_read * (rates.input - rates.cache_read)
                + (usage.cache_write - usage.cache_write_1h) * (rates.input - rates.cache_write)
                + usage.cache_write_1h * (rates.input - rates.cache_write_1h)
            )
        if usage.reasoning or usage.input_audio or usage.output_audio:
            uncached = tokens_in - usage.cache_read - usage.cache_write
            cost += usage.reasoning * (rates.reasoning - rates.output)
            cost += min(usage.input_audio, uncached) * (rates.input_audio - rates.input)
            cost += min(usage.output_audio, tokens_out) * (rates.output_audio - rates.output)
        return cost - savings, savings

    def _resolve(self, period: int) -> tuple[list[int], list[_Rates]]:
        prices = self._model.get_prices(datetime.fromtimestamp(period * _PERIOD_NS // 10**9, UTC), self._context)
        tiered = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]
        thresholds = sorted({tier.start for price in tiered for tier in price.tiers})
        if len(self._periods) > 8:
            self._periods.clear()
        resolved = thresholds, [_rates(prices, above + 1) for above in (-1, *thresholds)]
        self._periods[period] = resolved
        return resolved


def _rates(prices: ModelPrice, input_tokens: int) -> _Rates:
    def rate(key: str, otherwise: float, per: int = 1_000_000) -> float:
        price: Decimal | TieredPrices | None = vars(prices).get(key)
        if isinstance(price, TieredPrices):
            price = next((tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base)
        return otherwise if price is None else float(price / per)

    plain_in, plain_out = rate("input_mtok", 0.0), rate("output_mtok", 0.0)
    cache_write = rate("cache_write_mtok", plain_in)
    return _Rates(
        plain_in,
        plain_out,
        rate("cache_read_mtok", plain_in),
        cache_write,
        rate("cache_write_1h_mtok", cache_write),
        rate("output_reasoning_mtok", plain_out),
        rate("input_audio_mtok", plain_in),
        rate("output_audio_mtok", plain_out),
        rate("requests_kcount", 0.0, per=1_000),
    )
