"""The scopes inside an agent or a workflow."""

from collections.abc import Sequence
from typing import Any, Self

from opentelemetry import context, trace
from opentelemetry.context import Context

from outrider._internal import attributes, content, enforcement
from outrider._internal.attributes import OPERATION, STEP_KIND, Attributes, present
from outrider._internal.calls.messages import parts_of
from outrider._internal.calls.usage import Usage
from outrider._internal.scope import Scope, recording
from outrider._internal.state import captured, sdk
from outrider._internal.whereabouts import Place, here

_NODE_PATH = context.create_key("outrider-node-path")


class Node(Scope):
    """One node of a graph. It records the state that came in, what changed, and the edge taken, even if it raises.

    The state is a mapping, a dataclass or a pydantic model. Changes made in place are found; report others with
    `set_output`. As a decorator, it takes the first argument as the state and the return value as the update.

        with outrider.node("triage", state) as step:
            state["intent"] = "refund"
            step.take_edge("pay")
    """

    def __init__(self, name: str | None = None, state: object = None) -> None:
        super().__init__(name, state)
        self._before: dict[object, str] = {}
        self._update: object = None

    def take_edge(self, to: str) -> None:
        """Names the node that comes next."""
        self.span.set_attribute("outrider.node.edge", to)

    def set_output(self, value: object) -> None:
        self._update = value

    def _called_with(self, arguments: dict[str, Any]) -> None:
        if self._input is None:
            self._input = next(iter(arguments.values()), None)

    def _inner_context(self, place: Place) -> Context:
        outer = context.get_value(_NODE_PATH, place.context)
        return context.set_value(_NODE_PATH, f"{outer}/{self.name}" if outer else self.name, place.context)

    def _attributes(self, inner: Context) -> Attributes:
        return {STEP_KIND: "node", "outrider.node.path": str(context.get_value(_NODE_PATH, inner))}

    def _entered(self) -> None:
        with recording:
            fields = content.fields_of(self._input) if sdk.settings.capture_content else None
            self._before = {key: content.whole_json(value) for key, value in (fields or {}).items()}

    def _leaving(self) -> None:
        if not sdk.settings.capture_content:
            return
        state, update = content.fields_of(self._input), content.fields_of(self._update)
        if update is None and (self._update is not None or state is None):
            super().set_output(self._update)
            return
        after = {**dict.fromkeys(self._before), **(state or {}), **(update or {})}
        changed = {key: value for key, value in after.items() if content.whole_json(value) != self._before.get(key)}
        super().set_output(changed)


class Tool(Scope):
    """One call of a tool. Its arguments are how the sidecar sees a loop.

    with outrider.tool("search", {"query": query}) as call:
        call.set_output(search(query))
    """

    _name_prefix = "execute_tool"
    _input_key = "gen_ai.tool.call.arguments"
    _output_key = "gen_ai.tool.call.result"

    def __init__(self, name: str | None = None, arguments: object = None, *, call_id: str | None = None) -> None:
        super().__init__(name, arguments)
        self._call_id = call_id

    def _called_with(self, arguments: dict[str, Any]) -> None:
        self._input = arguments if self._input is None else self._input

    def _attributes(self, inner: Context) -> Attributes:
        return present({OPERATION: "execute_tool", "gen_ai.tool.name": self.name, "gen_ai.tool.call.id": self._call_id})


class Thought(Scope):
    """A piece of the agent's reasoning.

    outrider.thought("The order is late, so a refund applies.").record()
    """

    def __init__(self, text: str | None = None, *, name: str | None = None) -> None:
        super().__init__(name)
        self._text = text

    def _attributes(self, inner: Context) -> Attributes:
        return {STEP_KIND: "thought", **captured(attributes.OUTPUT, self._text)}


class Retrieval(Scope):
    """A search for documents: the query, the chunks found with their scores, and which of them were cited.

    As a decorator, it takes the first argument as the query and the return value as the documents.

        with outrider.retrieval(question) as search:
            search.add("faq-3", score=0.82, content=text, source="faq.md")
            search.cite("faq-3")
    """

    _name_prefix = "retrieval"
    _input_key = "gen_ai.retrieval.query.text"

    def __init__(self, query: str | None = None, *, name: str | None = None) -> None:
        super().__init__(name, query)

    def add(
        self,
        id: str | int,
        *,
        score: float | None = None,
        content: str | None = None,
        source: str | None = None,
        cited: bool = False,
    ) -> None:
        text = content if sdk.settings.capture_content else None
        with recording:
            rank = None if score is None else float(score)  # Also for NumPy's floats.
            self._documents.append({"id": str(id), "score": rank, "content": text, "source": source, "cited": cited})

    def cite(self, *ids: str | int) -> None:
        """Marks the documents that the answer used. Call it before the scope ends."""
        for document in self._documents:
            document["cited"] |= document["id"] in map(str, ids)

    def set_output(self, value: object) -> None:
        """Adds a list of documents: strings, or mappings or objects with the fields of `add`."""
        with recording:
            for document in value if isinstance(value, Sequence) and not isinstance(value, str) else [value]:
                fields = content.fields_of(document) or {"content": str(document)}
                known: dict[str, Any] = {key: fields[key] for key in ("score", "source", "cited") if key in fields}
                text = fields.get("content") or fields.get("page_content") or fields.get("text")
                identifier = len(self._documents) if fields.get("id") is None else fields["id"]
                self.add(str(identifier), content=None if text is None else str(text), **known)

    def _called_with(self, arguments: dict[str, Any]) -> None:
        if self._input is None:
            self._input = next(iter(arguments.values()), None)

    def _admit(self, place: Place) -> None:
        super()._admit(place)
        self._documents: list[dict[str, Any]] = []

    def _attributes(self, inner: Context) -> Attributes:
        return {OPERATION: "retrieval"}

    def _leaving(self) -> None:
        self.span.set_attribute("gen_ai.retrieval.documents", content.as_json(self._documents))


class LlmCall(Scope):
    """A model call that the SDK cannot see by itself, such as one to a model in this process.

    Holds and budgets apply on entering it. Around a call that the SDK does see, the two count once.

        with outrider.llm_call("llama-3.3-70b", provider="local", messages=messages) as call:
            call.set_output(text)
            call.set_usage(input_tokens=812, output_tokens=64)
    """

    _name_prefix = "chat"
    _span_kind = trace.SpanKind.CLIENT
    _input_key = attributes.INPUT_MESSAGES
    _output_key = attributes.OUTPUT_MESSAGES

    def __init__(self, model: str | None = None, *, provider: str | None = None, messages: object = None) -> None:
        super().__init__(model, [{"role": "user", "content": messages}] if isinstance(messages, str) else messages)
        self._model = model
        self._provider = provider
        self._is_async = False

    def set_usage(
        self,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        *,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cache_write_1h_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        response_model: str | None = None,
        response_id: str | None = None,
    ) -> None:
        """The input count includes cache reads and writes, and the output count includes reasoning."""
        cache = (cache_read_tokens, cache_write_tokens, cache_write_1h_tokens)
        response = present({attributes.RESPONSE_MODEL: response_model, attributes.RESPONSE_ID: response_id})
        self.span.set_attributes(
            Usage(input_tokens, output_tokens, *cache, reasoning_tokens).as_attributes() | response
        )

    def set_output(self, value: object) -> None:
        super().set_output([{"role": "assistant", "parts": list(parts_of(value))}] if isinstance(value, str) else value)

    async def __aenter__(self) -> Self:
        place = here()
        await enforcement.await_clearance_async(place, place.identity())
        self._is_async = True
        self.__enter__()
        try:
            await enforcement.await_permission_async(self.span, self._caller)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def _entered(self) -> None:
        if not self._is_async:
            enforcement.await_permission(self.span, self._caller)

    def _called_with(self, arguments: dict[str, Any]) -> None:
        self._input = arguments.get("messages") if self._input is None else self._input

    def _admit(self, place: Place) -> None:
        self._caller = place.identity()
        if not self._is_async:
            enforcement.await_clearance(place, self._caller)
        enforcement.refuse_call_if_stopped_or_held(place, self._caller)

    def _attributes(self, inner: Context) -> Attributes:
        request = present(
            {OPERATION: "chat", attributes.REQUEST_MODEL: self._model, attributes.PROVIDER: self._provider}
        )
        return request | self._caller.as_attributes() | attributes.bands_attribute(sdk.settings.grade_bands)

    def _returned(self, result: Any) -> None:
        if isinstance(result, str):
            self.set_output(result)
