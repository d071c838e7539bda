"""Every command and flag, as Typer has them."""

from collections.abc import Iterator
from typing import Any

from typer import Context, Typer
from typer.main import get_group

from outrider_cli.reference import fields
from outrider_cli.reference.markdown import code, required, table

_HEADER = ("flag", "variable", "default", "meaning")
_CONNECTION = ("url", "data_dir", "config", "as_json")
# One function serves both.
_SAME_FLAGS = {"demo": "serve", "unblock": "block"}


def blocks(app: Typer) -> Iterator[str]:
    commands = sorted(get_group(app).commands.items())
    shared = {flag.name: _row(one, flag) for _, one in commands for flag in one.params if flag.name in _CONNECTION}
    yield "## Connection flags"
    yield table(_HEADER, (shared[name] for name in _CONNECTION))
    for name, command in commands:
        yield f"## `outrider {name}`"
        meaning, own = required(command.help, f"outrider {name}"), command.params
        if twin := _SAME_FLAGS.get(name):
            yield f"{meaning} It takes the flags of [`outrider {twin}`](#outrider-{twin})."
            continue
        if {flag.name for flag in own} >= set(_CONNECTION):
            meaning += " It takes the [connection flags](#connection-flags)."
            own = [flag for flag in own if flag.name not in _CONNECTION]
        yield meaning
        if own:
            yield table(_HEADER, (_row(command, flag) for flag in own))


def _row(command: Any, flag: Any) -> tuple[str, ...]:
    usage = flag.metavar if flag.param_type_name == "argument" else flag.get_help_record(Context(command))[0]
    default = fields.default(flag.default or None, flag.required)
    meaning = required(flag.help, f"outrider {command.name} {usage}")
    return code(usage), code(flag.envvar) if flag.envvar else "", default, meaning
