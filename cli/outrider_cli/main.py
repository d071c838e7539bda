"""The `outrider` command. Each subcommand imports what it needs when it runs, so that all of them start fast."""

from typing import Annotated

from typer import Context, Exit, Option, Typer

from outrider_cli import copy_store, generate, inspection, orders, outcomes, reports
from outrider_cli.errors import reported
from outrider_cli.options import Config, DataDir

app = Typer(
    help="True cost metrics, live trajectories and a stop button for AI agents.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print("outrider", version("outrider"))
        raise Exit


@app.callback()
def _common(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


def _listen(what: str, default: int) -> object:
    return Option(metavar="HOST:PORT", help=f"Where to listen for {what}. Default: 127.0.0.1:{default}")


@app.command("demo", help="Run the sidecar with sample agents at work.")
@app.command("serve", help="Run the sidecar.")
def serve(
    context: Context,
    config: Config = None,
    data_dir: DataDir = None,
    forward: Annotated[
        str | None, Option(metavar="URL", help="Where traces go on to: grpc://, grpcs://, http:// or https://.")
    ] = None,
    otlp_grpc: Annotated[str | None, _listen("OTLP over gRPC", 4317)] = None,
    otlp_http: Annotated[str | None, _listen("OTLP over HTTP", 4318)] = None,
    control: Annotated[str | None, _listen("the SDKs' control streams", 4319)] = None,
    web: Annotated[str | None, _listen("scrapes, the API and the pages", 4380)] = None,
) -> None:
    from outrider_cli import process
    from outrider_cli.config import load_settings
    from outrider_cli.demo import run_sample_agents
    from outrider_cli.reloading import Reloader

    with reported():
        listeners = {"otlp_grpc": otlp_grpc, "otlp_http": otlp_http, "control": control, "web": web}
        configuration = Reloader(config, lambda: load_settings(config, data_dir=data_dir, forward=forward, **listeners))
        process.serve(configuration, run_sample_agents if context.info_name == "demo" else None)


for module in (inspection, orders, reports, outcomes, generate, copy_store):
    app.add_typer(module.commands)
