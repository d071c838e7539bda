"""What happens to an HTTP request before it is sent, whichever library sends it."""

from collections.abc import Callable

from outrider._internal import enforcement, propagation
from outrider._internal.calls.call import ModelCall
from outrider._internal.calls.request import HttpRequest, ModelRequest, recognise
from outrider._internal.faults import Contained
from outrider._internal.whereabouts import Identity, Place, here

_inspecting = Contained("Inspecting an HTTP request")
_UNREADABLE_ENCODINGS = ("br", "zstd", "deflate")


class Outgoing:
    """Call `admit` or `admit_async`; then set `headers` on the request, and keep the call informed, if any."""

    def __init__(
        self, library: str, describe: Callable[[], HttpRequest], connection_error: Callable[[str], Exception]
    ) -> None:
        self._library = library
        self._connection_error = connection_error
        self._model: tuple[HttpRequest, ModelRequest, Place, Identity] | None = None
        self._call: ModelCall | None = None
        self.headers: dict[str, str] = {}
        with _inspecting:
            request, place = describe(), here()
            if model_request := recognise(request):
                self._model = request, model_request, place, place.identity()
            elif place.span.is_valid and place.is_agent_work:
                self.headers = propagation.headers_for(place, request.host, request.header)

    def admit(self) -> ModelCall | None:
        if self._model:
            enforcement.await_clearance(*self._model[2:])
            if call := self._begin(*self._model):
                with call.guarding():
                    enforcement.await_permission(call.span, self._model[3])
        return self._call

    async def admit_async(self) -> ModelCall | None:
        if self._model:
            await enforcement.await_clearance_async(*self._model[2:])
            if call := self._begin(*self._model):
                with call.guarding():
                    await enforcement.await_permission_async(call.span, self._model[3])
        return self._call

    def _begin(
        self, request: HttpRequest, model_request: ModelRequest, place: Place, identity: Identity
    ) -> ModelCall | None:
        refusal = None
        with _inspecting:
            enforcement.refuse_call_if_stopped_or_held(place, identity)
            refusal = enforcement.user_block(place, identity.user or model_request.user)
            if refusal is None:
                self._call = ModelCall(self._library, model_request, place, identity)
                self.headers = propagation.headers_for(self._call.place, request.host, request.header)
                # The usage is read from the bytes on the wire, with the standard library alone.
                if any(name in (request.header("accept-encoding") or "") for name in _UNREADABLE_ENCODINGS):
                    self.headers["accept-encoding"] = "gzip"
        if refusal:
            raise self._connection_error(refusal)
        return self._call
