"""The SDK's state in this process. Until `init()` it is inert: scopes make plain spans, and nothing stops."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from opentelemetry import trace

from outrider._internal import attributes, content
from outrider._internal.policy import Policy
from outrider._internal.runs import Runs
from outrider._internal.settings import Settings

if TYPE_CHECKING:
    from outrider._internal.sidecar.delivery import Delivery
    from outrider._internal.sidecar.link import Link

VERSION = "0.1.0"


@dataclass
class State:
    settings: Settings = field(default_factory=Settings)
    provider: trace.TracerProvider | None = None
    tracer: trace.Tracer = field(default_factory=lambda: trace.get_tracer(attributes.SCOPE, VERSION))
    service: str = ""
    environment: str = ""
    runs: Runs = field(default_factory=Runs)
    policy: Policy = field(default_factory=Policy)
    cannot_cut: tuple[str, ...] = ()
    link: "Link | None" = None
    delivery: "Delivery | None" = None
    owns_provider: bool = False
    # The call of `init()`, which can be pickled. It holds the token.
    repeat_init: Callable[[], None] | None = field(default=None, repr=False)


sdk = State()


def captured(key: str, value: object) -> attributes.Attributes:
    """An attribute that holds the application's content, unless that is to stay private."""
    return {key: content.as_text(value)} if value is not None and sdk.settings.capture_content else {}
