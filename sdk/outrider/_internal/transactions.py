"""The scopes that own steps: agents and workflows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from opentelemetry import context
from opentelemetry.context import Context

from outrider._internal import attributes, content, enforcement
from outrider._internal.attributes import OPERATION, Attributes, present
from outrider._internal.scope import Scope, recording
from outrider._internal.state import sdk
from outrider._internal.whereabouts import Identity, Place, declare_identity, declared_identity, here


class _Transaction(Scope):
    def __init__(
        self,
        name: str | None,
        given_input: object,
        user_id: object,
        session_id: object,
        grade_bands: tuple[int, int] | None,
        new_trajectory: bool,
    ) -> None:
        super().__init__(name, given_input)
        self._user = None if user_id is None else str(user_id)
        self._session = None if session_id is None else str(session_id)
        self._grade_bands = grade_bands
        self._new_trajectory = new_trajectory

    def _parent(self) -> Place:
        return Place.of(Context()) if self._new_trajectory else here()

    def _identity(self, outer: Identity) -> Identity:
        return Identity(outer.agents, self._user or outer.user, self._session or outer.session)

    def _inner_context(self, place: Place) -> Context:
        return declare_identity(self._identity(declared_identity(place.context)), place.context)

    def _attributes(self, inner: Context) -> Attributes:
        identity = declared_identity(inner)
        described = present({attributes.USER_ID: identity.user, attributes.SESSION_ID: identity.session})
        bands = attributes.bands_attribute(self._grade_bands or sdk.settings.grade_bands)
        return {OPERATION: self._name_prefix, **described, **bands}


class Agent(_Transaction):
    """One invocation of an agent. Costs, budgets and holds go by its name.

    Inside another span it joins that trace, unless `new_trajectory` is set.

        with outrider.agent("support-bot", user_id="u-7", input=question) as run:
            run.set_output(answer(question))
    """

    _name_prefix = "invoke_agent"

    def __init__(
        self,
        name: str | None = None,
        *,
        user_id: str | int | None = None,
        session_id: str | int | None = None,
        version: str | None = None,
        input: object = None,
        grade_bands: tuple[int, int] | None = None,
        new_trajectory: bool = False,
    ) -> None:
        super().__init__(name, input, user_id, session_id, grade_bands, new_trajectory)
        self._version = version

    def _identity(self, outer: Identity) -> Identity:
        return replace(super()._identity(outer), agents=(self.name, *outer.agents) if self.name else outer.agents)

    def _attributes(self, inner: Context) -> Attributes:
        named = present({attributes.AGENT_NAME: self.name or None, "gen_ai.agent.version": self._version})
        return super()._attributes(inner) | named

    def _entered(self) -> None:
        # Inside the span, so that the refused run shows in the list.
        enforcement.refuse_if_held(Place.of(context.get_current()), (self.name,))


class Workflow(_Transaction):
    """Several agents or nodes that make one piece of work.

    `graph` maps each node to those that may follow it, so that the chart also shows the roads not taken.

        with outrider.workflow("refund", graph={"triage": ["pay", "decline"]}): ...
    """

    _name_prefix = "invoke_workflow"

    def __init__(
        self,
        name: str | None = None,
        *,
        graph: Mapping[str, Iterable[str]] | None = None,
        user_id: str | int | None = None,
        session_id: str | int | None = None,
        input: object = None,
        grade_bands: tuple[int, int] | None = None,
        new_trajectory: bool = False,
    ) -> None:
        super().__init__(name, input, user_id, session_id, grade_bands, new_trajectory)
        self._graph = None
        with recording:
            self._graph = _graph_json(graph) if graph else None

    def _attributes(self, inner: Context) -> Attributes:
        return super()._attributes(inner) | present({"gen_ai.workflow.name": self.name, attributes.GRAPH: self._graph})


def _graph_json(graph: Mapping[str, Iterable[str]]) -> str:
    if graph.keys() == {"nodes", "edges"}:
        return content.whole_json(graph)
    edges = [(source, end) for source, ends in graph.items() for end in ([ends] if isinstance(ends, str) else ends)]
    return content.whole_json({"nodes": list(dict.fromkeys([*graph, *(end for _, end in edges)])), "edges": edges})
