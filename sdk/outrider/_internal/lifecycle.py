"""`init` and `flush`."""

import re
from collections.abc import Iterable
from functools import partial

from opentelemetry.trace import TracerProvider

from outrider._internal import settings
from outrider._internal.faults import Contained
from outrider._internal.state import sdk


def init(
    service_name: str | None = None,
    *,
    environment: str | None = None,
    endpoint: str | None = None,
    control: str | None = None,
    token: str | None = None,
    tenant: str | None = None,
    ca_file: str | None = None,
    cert_file: str | None = None,
    key_file: str | None = None,
    tracer_provider: TracerProvider | None = None,
    export: bool | None = None,
    capture_content: bool | None = None,
    grade_bands: tuple[int, int] | None = None,
    blocked_users: Iterable[str] = (),
    propagate_to: Iterable[str] = (),
    model_paths: Iterable[str] = (),
) -> None:
    """Connects this process to the sidecar. Call it after setting up your own tracer provider, if you have one.

    It neither waits nor raises: a mistake is logged. Later calls do nothing.

    Args:
        service_name: Else `OTEL_SERVICE_NAME`. A provider that is joined keeps its own.
        environment: Else `deployment.environment.name` in `OTEL_RESOURCE_ATTRIBUTES`. Likewise.
        endpoint: Where spans go. Else `OTEL_EXPORTER_OTLP_ENDPOINT`.
        control: `host:port` or `grpcs://host:port`. Else `OUTRIDER_CONTROL`.
        token: Else `OUTRIDER_INGEST_TOKEN`.
        tenant: Else `X-Scope-OrgID` in `OTEL_EXPORTER_OTLP_HEADERS`.
        ca_file: For TLS, as are `cert_file` and `key_file`. Else `OUTRIDER_CA_FILE` and so on.
        tracer_provider: The one to join, if not the global one.
        export: Whether to send spans. By default yes, unless the provider has an exporter to the same endpoint.
        capture_content: Whether to record prompts, answers and arguments. Else `OUTRIDER_CAPTURE_CONTENT`, or yes.
        grade_bands: The counts of model calls from which a run is `middle` and `heavy`.
        blocked_users: Users whose model calls fail before they are sent.
        propagate_to: Hosts, with wildcards, that get the agent, user and session as baggage, as private hosts do.
        model_paths: Regular expressions for further URL paths that are model calls.
    """
    with Contained("Starting the SDK"):
        # Here, so that importing the package stays cheap.
        from outrider._internal import startup

        chosen = settings.Settings(
            capture_content=settings.content_is_wanted() if capture_content is None else capture_content,
            grade_bands=grade_bands,
            blocked_users=frozenset(_strings(blocked_users)),
            propagate_to=tuple(host.lower() for host in _strings(propagate_to)),
            model_paths=_patterns(model_paths),
        )
        if not startup.install(chosen, tracer_provider, service_name, environment):
            return
        # A worker could not repeat the application's own set-up of a provider, and ours would take its place.
        if sdk.owns_provider:
            sdk.repeat_init = partial(
                init,
                service_name,
                environment=environment,
                endpoint=endpoint,
                control=control,
                token=token,
                tenant=tenant,
                ca_file=ca_file,
                cert_file=cert_file,
                key_file=key_file,
                export=export,
                capture_content=chosen.capture_content,
                grade_bands=grade_bands,
                blocked_users=chosen.blocked_users,
                propagate_to=chosen.propagate_to,
                model_paths=[path.pattern for path in chosen.model_paths],
            )
        headers = settings.identifying_headers(token, tenant)
        certificates = settings.Certificates(ca_file, cert_file, key_file)
        with Contained("Reading the control address"):
            startup.connect(settings.control_target(control, headers, certificates))
        with Contained("Reading the OTLP endpoint"):
            if export is not False:
                startup.deliver(settings.export_target(endpoint, headers, certificates), always=bool(export))


def flush(timeout: float = 5.0) -> bool:
    """Sends the finished spans now, and says whether they arrived. For hosts that freeze a process between requests."""
    return sdk.delivery is None or sdk.delivery.flush(timeout)


def _strings(values: Iterable[object]) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values]


def _patterns(expressions: Iterable[str]) -> tuple[re.Pattern[str], ...]:
    patterns = []
    for expression in _strings(expressions):
        with Contained(f"Reading the model path {expression!r}"):
            patterns.append(re.compile(expression))
    return tuple(patterns)
