"""Finds the tariff of a model: the operator's word first, then the list that genai-prices bundles."""

import re
from functools import lru_cache

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ClauseEquals, ModelInfo, ModelPrice

from outrider_core.prices import names
from outrider_core.prices.tariff import Tariff
from outrider_core.settings import OwnPrice, PriceSettings


class PriceBook:
    def __init__(self, settings: PriceSettings) -> None:
        self._settings = settings
        self._aliases = {name.lower(): target for name, target in settings.aliases.items()}
        self._own = {name.lower(): _own_tariff(name, price) for name, price in settings.models.items()}

    def find(self, requested: str, answered: str, provider: str, service_tier: str = "") -> Tariff | None:
        # A deployment's name is in the request, and the operator knows better than the answer what is behind it.
        for name in (requested.lower(), answered.lower()):
            if target := self._aliases.get(name):
                return self._own.get(target.lower()) or _listed(target, provider, service_tier)
            if own := self._own.get(name):
                return own
        # Bedrock's price depends on the profile in the request, which the answer leaves out.
        for name in filter(None, (requested, answered) if names.is_bedrock_id(requested) else (answered, requested)):
            if tariff := self._own.get(names.family(name)) or _listed(name, provider, service_tier):
                return tariff
        return None

    def unknown_aliases(self) -> list[str]:
        """The aliases whose target has no price."""
        return [name for name in self._settings.aliases if self.find(name, "", "") is None]


@lru_cache(maxsize=256)
def provider_at(server: str) -> str:
    """The provider that a host name or URL belongs to, if the price list knows it."""
    url = server if "://" in server else f"https://{server}"
    return next((one.id for one in get_snapshot().providers if re.match(one.api_pattern, url)), "")


def _own_tariff(name: str, price: OwnPrice) -> Tariff:
    rates = {f"{kind}_mtok": rate for kind, rate in price.model_dump().items()}
    return Tariff(ModelInfo(name, ClauseEquals(name), prices=ModelPrice(**rates)))


@lru_cache(maxsize=4096)
def _listed(name: str, reported_provider: str, service_tier: str) -> Tariff | None:
    # Not through the snapshot's own look-up, which remembers every miss for ever.
    providers = get_snapshot().providers
    for provider_id, spelling in names.readings(name, names.provider_id(reported_provider)):
        if provider_id:
            provider = find_provider_by_id(providers, provider_id)
        else:
            provider = next((one for one in providers if one.model_match and one.model_match.is_match(spelling)), None)
        model = provider.find_model(spelling, all_providers=providers) if provider else None
        if provider and model and _priced_by_tokens(model):
            # A reseller falls back on the maker's list price, but not on the maker's service tiers.
            return Tariff(model, service_tier if any(model is own for own in provider.models) else "")
    return None


def _priced_by_tokens(model: ModelInfo) -> bool:
    """False for a model sold by the hour or the page, which tokens would price at $0."""
    prices = model.prices if isinstance(model.prices, ModelPrice) else model.prices[-1].prices
    units = [unit for unit, price in vars(prices).items() if price is not None]
    return not units or any(unit.endswith("_mtok") or unit == "requests_kcount" for unit in units)
