"""Patches a library once it is imported, and says so plainly when its internals are not the expected ones."""

import operator
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeAlias

import wrapt

from outrider._internal.faults import warn_once
from outrider._internal.state import sdk

Original: TypeAlias = Callable[..., Any]
Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]
Wrapper: TypeAlias = Callable[[Original, Any, Args, Kwargs], Any]


def patch_on_import(module_name: str, wrappers: Mapping[str, Wrapper], on_mismatch: Callable[[str], None]) -> None:
    """Applies all of the wrappers, or none: half of them could cut a connection that a neighbour has taken over."""

    def patch(module: ModuleType) -> None:
        try:
            for path in wrappers:
                operator.attrgetter(path)(module)
            for path, wrapper in wrappers.items():
                wrapt.wrap_function_wrapper(module, path, wrapper)
        except Exception as error:
            on_mismatch(str(error))

    wrapt.register_post_import_hook(patch, module_name)


def patch_http_library(library: str, *groups: Mapping[str, Wrapper]) -> None:
    for wrappers in groups:
        patch_on_import(library, wrappers, lambda detail: report_cannot_cut(library, detail))


def patch_framework(module_name: str, wrappers: Mapping[str, Wrapper], consequence: str) -> None:
    def warn(detail: str) -> None:
        warn_once(module_name, f"this version of {module_name} is not supported ({detail}), so {consequence}.")

    patch_on_import(module_name, wrappers, warn)


def report_cannot_cut(library: str, detail: str) -> None:
    warn_once(
        library,
        f"this version of {library} is not supported ({detail}), so a stop cannot cut its model calls in flight. "
        "Upgrade the Outrider SDK, or use another version of that library.",
    )
    if library not in sdk.cannot_cut:
        sdk.cannot_cut += (library,)
        if sdk.link:
            sdk.link.notify()


def argument(args: Args, kwargs: Kwargs, position: int, name: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(name)
