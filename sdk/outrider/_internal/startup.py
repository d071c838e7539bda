"""Wires the SDK into a process, and looks after forks and the exit."""

import atexit
import os
import threading
from typing import NoReturn

from opentelemetry import context, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from outrider._internal import attributes, propagation
from outrider._internal.faults import Contained, warn_once
from outrider._internal.hooks import aiohttp, frameworks, httpcore, langchain, urllib3, workers
from outrider._internal.processor import RunTracker, flush_before_exit
from outrider._internal.settings import Settings, Target, from_environment
from outrider._internal.sidecar.delivery import Delivery
from outrider._internal.sidecar.link import Link
from outrider._internal.state import VERSION, sdk

_ENVIRONMENT_KEYS = ("deployment.environment.name", "deployment.environment")
_exit_at_once = os._exit
_lock = threading.Lock()


def install(
    settings: Settings, provider: trace.TracerProvider | None, service: str | None, environment: str | None
) -> bool:
    """Sets up all that needs no sidecar. False if that was done before."""
    with _lock:
        if sdk.provider:
            return False
        sdk.settings = settings
        sdk.provider = provider = _usable_provider(provider, service, environment)
    resource = getattr(provider, "resource", Resource.get_empty()).attributes
    sdk.service = str(resource.get("service.name", service or ""))
    sdk.environment = next((str(resource[key]) for key in _ENVIRONMENT_KEYS if key in resource), "")
    sdk.tracer = provider.get_tracer(attributes.SCOPE, VERSION)
    provider.add_span_processor(RunTracker())  # type: ignore[attr-defined]
    for hooks in (httpcore, urllib3, aiohttp, langchain, frameworks, workers):
        hooks.install()
    if inherited := propagation.from_environment():
        context.attach(inherited)
    atexit.register(_say_goodbye)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    return True


def connect(target: Target) -> None:
    sdk.link = Link(target)
    sdk.link.start()


def deliver(target: Target, *, always: bool) -> None:
    sdk.delivery = Delivery(target, sdk.provider, always=always)
    sdk.delivery.start()


def _usable_provider(
    given: trace.TracerProvider | None, service: str | None, environment: str | None
) -> trace.TracerProvider:
    found = given or trace.get_tracer_provider()
    if hasattr(found, "add_span_processor"):
        return found
    described = attributes.present({"service.name": service, _ENVIRONMENT_KEYS[0]: environment})
    resource = Resource.create(described | attributes.bands_attribute(sdk.settings.grade_bands))
    # By default an unsampled caller would hide the run, and its cost with it.
    provider = TracerProvider(None if from_environment("OTEL_TRACES_SAMPLER") else ALWAYS_ON, resource)
    if isinstance(found, trace.ProxyTracerProvider):
        trace.set_tracer_provider(provider)
        sdk.owns_provider = True
    else:
        warn_once("provider", f"cannot join a {type(found).__name__}, so only Outrider's own spans are seen.")
    return provider


def _say_goodbye() -> None:
    flush_before_exit()
    with Contained("Closing the control stream"):
        if sdk.link:
            sdk.link.close()


def _after_fork() -> None:
    with Contained("Starting afresh after a fork"):
        sdk.runs = sdk.runs.after_fork()
        sdk.link = sdk.link and sdk.link.after_fork()
        sdk.delivery = sdk.delivery and sdk.delivery.after_fork()
        # Forked workers leave this way, which skips `atexit`.
        os._exit = _exit_after_goodbye


def _exit_after_goodbye(status: int) -> NoReturn:
    try:
        _say_goodbye()
    finally:
        _exit_at_once(status)
