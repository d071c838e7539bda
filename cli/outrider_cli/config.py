"""Every package's settings as one, read from flags, then `OUTRIDER_*` variables, then the YAML file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, HttpUrl, PlainValidator, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsError

from outrider_access.listeners import Address
from outrider_access.settings import AccessSettings
from outrider_alerts.settings import AlertSettings
from outrider_cli.defaults import DEFAULT_WEB, default_data_dir
from outrider_cli.errors import Problem
from outrider_cli.secret_files import file_variables, types_under, with_files_read
from outrider_cli.yaml_files import read_yaml
from outrider_core.prices.book import PriceBook
from outrider_core.settings import CoreSettings
from outrider_dashboards.settings import GrafanaSettings
from outrider_outcomes.settings import OutcomeSettings, Rubric
from outrider_receiver.settings import ReceiverSettings
from outrider_store.settings import StoreSettings

_PREFIX = "OUTRIDER_"
_FLAGS, _VARIABLES = "the command line", "the environment"
Listen = Annotated[Address, NoDecode, PlainValidator(lambda text: Address.parse(str(text)))]


class Settings(CoreSettings, ReceiverSettings, AccessSettings):
    data_dir: Path = Field(default_factory=default_data_dir)
    """Holds the journal, the store and the tokens of one sidecar. On Linux, `~/.local/share/outrider` if unset."""
    public_url: HttpUrl | None = None
    """The web port as people reach it, for links. It may have a sub-path."""
    otlp_grpc: Listen = Address.parse("127.0.0.1:4317")
    """Where to listen for OTLP over gRPC."""
    otlp_http: Listen = Address.parse("127.0.0.1:4318")
    """Where to listen for OTLP over HTTP."""
    control: Listen = Address.parse("127.0.0.1:4319")
    """Where to listen for the SDKs' control streams."""
    web: Listen = Address.parse(DEFAULT_WEB)
    """Where to serve the metrics, the API and the pages."""
    store: StoreSettings = StoreSettings()
    """The database of trajectories, spend and holds."""
    outcomes: OutcomeSettings = OutcomeSettings()
    """The log of requests, responses, feedback and scores."""
    alerts: AlertSettings = AlertSettings()
    """The alert rules and routes that `outrider generate` writes."""
    grafana: GrafanaSettings = GrafanaSettings()
    """The dashboards that `outrider generate` writes, and the links to and from Grafana."""

    def local_url(self, listener: Address) -> str:
        """Where a program on this machine reaches that listener."""
        return f"{'https' if self.tls else 'http'}://{listener.local}"


class _FromEnvironment(BaseSettings, Settings):  # type: ignore[misc]
    """Only lends its fields to the reader of variables."""


@dataclass
class _Source:
    name: str
    values: dict[str, Any]

    def holds(self, path: tuple[Any, ...]) -> int:
        """How much of the path leads somewhere here."""
        level: Any = self.values
        for depth, key in enumerate(path):
            try:
                level = level[key]
            except KeyError, IndexError, TypeError:
                return depth
        return len(path)


def load_settings(config: Path | None, **flags: object) -> Settings:
    sources = [
        _Source(_FLAGS, {name: value for name, value in flags.items() if value is not None}),
        _Source(_VARIABLES, _read_environment()),
        _Source(str(config), _read_settings(config) if config else {}),
    ]
    merged: dict[str, Any] = {}
    for source in reversed(sources):
        if isinstance(source.values.get("forward"), str):
            source.values["forward"] = {"endpoint": source.values["forward"]}
        source.values = with_files_read(source.values, Settings, f"{source.name}: ")
        _read_rubric(source.values, config.parent if config and source is sources[-1] else Path())
        merged = _overlay(merged, source.values)
    try:
        settings = Settings.model_validate(merged)
    except ValidationError as error:
        raise Problem("\n".join(_explain(fault, sources) for fault in error.errors())) from None
    for alias in PriceBook(settings.prices).unknown_aliases():
        fault = ErrorDetails(
            type="", loc=("prices", "aliases", alias), msg="expected a model that has a price", input=""
        )
        raise Problem(_explain(fault, sources))
    return settings.model_copy(update={"data_dir": settings.data_dir.expanduser()})


def _read_rubric(values: dict[str, Any], folder: Path) -> None:
    """Puts a rubric in place of the name of its file."""
    judge = values["outcomes"].get("judge") if isinstance(values.get("outcomes"), dict) else None
    if not (isinstance(judge, dict) and isinstance(judge.get("rubric"), str)):
        return
    path = folder / Path(judge["rubric"]).expanduser()
    # Only at the top: a criterion without its meaning is a mistake.
    source = _Source(str(path), {key: value for key, value in read_yaml(path).items() if value is not None})
    try:
        judge["rubric"] = Rubric.model_validate(source.values)
    except ValidationError as error:
        raise Problem("\n".join(_explain(fault, [source], Rubric) for fault in error.errors())) from None


def _read_environment() -> dict[str, Any]:
    # A bare URL is no JSON, so it must not reach the reader of nested values.
    reader = EnvSettingsSource(_FromEnvironment, env_prefix=_PREFIX, env_nested_delimiter="__", env_ignore_empty=True)
    url = os.environ.get(f"{_PREFIX}FORWARD", "")
    if url and not url.startswith("{"):
        reader.env_vars = {**reader.env_vars, "outrider_forward": "{}", "outrider_forward__endpoint": url}
    try:
        return reader() | file_variables(_PREFIX, Settings)
    except SettingsError as error:
        raise Problem(f"the environment: {error}: expected JSON") from None


def misspelt_variables() -> Iterator[tuple[str, str]]:
    """Each that is ignored though it resembles a setting's, with that one.

    They cannot be refused: the SDK, the commands and Kubernetes' service links have the same prefix.
    """
    meant = {name: name for name in Settings.model_fields}
    for name in Settings.model_fields:
        for section in types_under(Settings, name):
            meant |= {f"{name}_{key}": f"{name}__{key}" for key in getattr(section, "model_fields", ())}
    read = Settings.model_fields.keys() | file_variables(_PREFIX, Settings)
    for variable, value in sorted(os.environ.items()):
        if value and variable.upper().startswith(_PREFIX):
            name, nesting, rest = variable[len(_PREFIX) :].lower().partition("__")
            if name not in read and (close := get_close_matches(name, meant, n=1, cutoff=0.85)):
                yield variable, _PREFIX + (meant[close[0]] + nesting + rest).upper()


def _read_settings(path: Path) -> dict[str, Any]:
    document = read_yaml(path)
    _refuse_blank_budget_keys(path, document.get("budgets"))
    _refuse_blank_prices(path, document.get("prices"))
    return _without_blanks(document)


def _refuse_blank_budget_keys(path: Path, budgets: object) -> None:
    """A template's unset variable would otherwise drop a limit, or widen it to every agent or scope."""
    for number, budget in enumerate(budgets if isinstance(budgets, list) else ()):
        for key, value in budget.items() if isinstance(budget, dict) else ():
            if value is None or (key, value) == ("agent", ""):
                raise Problem(f"{path}: budgets.{number}.{key}: expected a value; or leave the key out")


def _refuse_blank_prices(path: Path, prices: object) -> None:
    """The tokens would otherwise be free, or priced as another model's."""
    models = prices.get("models") if isinstance(prices, dict) else None
    for model, rates in models.items() if isinstance(models, dict) else ():
        if rates is None or (isinstance(rates, dict) and None in rates.values()):
            raise Problem(f"{path}: prices.models.{model}: expected a number for each rate; or leave the key out")


def _without_blanks(level: dict[Any, Any]) -> dict[Any, Any]:
    """A key with nothing after it, such as a section whose lines are commented out, keeps its default."""
    return {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in level.items() if v is not None}


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    nested = [key for key in above if isinstance(above[key], dict) and isinstance(below.get(key), dict)]
    return below | above | {key: _overlay(below[key], above[key]) for key in nested}


def _explain(fault: ErrorDetails, sources: list[_Source], shape: type[BaseModel] = Settings) -> str:
    path = tuple(part for part in fault["loc"] if part != "[key]")
    source = max(sources, key=lambda source: source.holds(path))
    key = ".".join(map(str, path))
    if source.name == _FLAGS:
        key = "--" + str(path[0]).replace("_", "-")
    elif source.name == _VARIABLES:
        key = _PREFIX + key.upper().replace(".", "__").replace("FORWARD__ENDPOINT", "FORWARD")
    expected = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        known = _keys_beside(path, shape)
        close = get_close_matches(str(path[-1]), known, n=1)
        expected = (
            f"unknown setting; did you mean `{close[0]}`?" if close else f"unknown setting; expected {', '.join(known)}"
        )
    elif fault["type"] == "model_type":
        expected = "expected a section of `key: value` lines"
    return f"{source.name}: {key}: {expected}"


def _keys_beside(path: tuple[Any, ...], section: Any) -> list[str]:
    for part in path[:-1]:
        fields = getattr(section, "model_fields", {})
        section = fields[part].annotation if part in fields else section.__args__[-1]
        if type(None) in getattr(section, "__args__", ()):
            section = section.__args__[0]
    return sorted(section.model_fields)
