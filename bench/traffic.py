"""Loads that ingest was not tuned to: real frameworks' spans, ordinary services' spans, and smaller requests."""

import json
import random
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from bench.load import Load, Totals
from outrider_core.wire import Envelope, InstrumentationScope, Resource, Span, attribute
from outrider_receiver.otlp.from_json import to_protobuf
from outrider_receiver.records import Signal

_CORPUS = Path(__file__).parents[1] / "tests/corpus"
_PER_REQUEST = 512


class Captured:
    """One captured run again and again, under new ids and at new times, batched as an exporter would."""

    def __init__(self, case: str) -> None:
        self.totals = Totals()
        self._truth = json.loads((_CORPUS / case / "truth.json").read_text())
        self._scopes: dict[tuple[bytes, bytes], list[bytes]] = {}
        for path in sorted((_CORPUS / case).glob("[0-9]*")):
            request = to_protobuf(Signal.TRACES, path.read_bytes())[0] if path.suffix == ".json" else path.read_bytes()
            for resource in Envelope.FromString(request).resources:
                for scope in resource.scopes:
                    self._scopes.setdefault((resource.resource, scope.scope), []).extend(scope.items)

    def requests(self, spans: int) -> Iterator[bytes]:
        size = sum(map(len, self._scopes.values()))
        runs = _PER_REQUEST // size
        for _ in range(spans // (runs * size)):
            request = Envelope()
            numbers = range(self.totals.runs, self.totals.runs + runs)
            for (resource, scope), captured in self._scopes.items():
                items = [_repeated(span, number) for number in numbers for span in captured]
                request.resources.add(resource=resource).scopes.add(scope=scope, items=items)
            self.totals.spans += runs * size
            self.totals.runs += runs
            self.totals.calls += runs * self._truth["llm_calls"]
            self.totals.cost += runs * self._truth["cost_usd"]
            yield request.SerializeToString()


def _repeated(encoded: bytes, number: int) -> bytes:
    span, unique = Span.FromString(encoded), number.to_bytes(3, "big")
    span.trace_id, span.span_id = span.trace_id[:3] + span.trace_id[6:] + unique, span.span_id[3:] + unique
    span.parent_span_id = span.parent_span_id and span.parent_span_id[3:] + unique
    span.start_time_unix_nano += number * 10**10
    span.end_time_unix_nano += number * 10**10
    for pair in span.attributes:
        if pair.key.endswith((b"response.id", b"call.id")):
            pair.value.string_value += unique.hex().encode()
    repeated: bytes = span.SerializeToString()
    return repeated


class MostlyOrdinary:
    """Of twenty spans, one is an agent's. The others are web requests with four database calls each."""

    def __init__(self) -> None:
        self.totals = Totals()
        self._agents = Load(False, 26)
        self._chance = random.Random(7)

    def requests(self, spans: int) -> Iterator[bytes]:
        self._agents.totals = self.totals
        scope = InstrumentationScope(name=b"web").SerializeToString()
        for of_agents in self._agents.requests(spans // 20):
            request = Envelope()
            resource = Resource(attributes=[attribute("service.name", f"service-{self._chance.randrange(40)}")])
            items = [span for _ in range(97) for span in self._web_request()]
            request.resources.add(resource=resource.SerializeToString()).scopes.add(scope=scope, items=items)
            self.totals.spans += len(items)
            yield of_agents + request.SerializeToString()

    def _web_request(self) -> Iterator[bytes]:
        chance, now = self._chance, time.time_ns()
        trace_id, root, table = random.randbytes(16), chance.randbytes(8), f"table_{chance.randrange(60)}"
        queried: dict[str, str | int] = {
            "db.system.name": "postgresql",
            "db.namespace": "shop",
            "db.collection.name": table,
            "db.query.text": f"SELECT id, name, state FROM {table} WHERE owner = $1 ORDER BY id",
            "server.address": "db.internal",
            "server.port": 5432,
        }
        served: dict[str, str | int] = {
            "http.request.method": "GET",
            "http.route": f"/{table}/{{id}}",
            "http.response.status_code": 200,
            "url.scheme": "https",
            "url.path": f"/{table}/{chance.randrange(10**6)}",
            "client.address": f"10.0.{chance.randrange(256)}.{chance.randrange(256)}",
            "user.id": f"user-{chance.randrange(5000)}",
        }
        for is_root in (False,) * 4 + (True,):
            yield Span(
                trace_id=trace_id,
                span_id=root if is_root else chance.randbytes(8),
                parent_span_id=b"" if is_root else root,
                name=(f"GET /{table}/{{id}}" if is_root else f"SELECT {table}").encode(),
                kind=2 if is_root else 3,
                start_time_unix_nano=now,
                end_time_unix_nano=now + chance.randrange(10**8),
                attributes=[attribute(*pair) for pair in (served if is_root else queried).items()],
            ).SerializeToString()


def in_requests_of(size: int, requests: Iterable[bytes]) -> Iterator[bytes]:
    for encoded in requests:
        for resource in Envelope.FromString(encoded).resources:
            for scope in resource.scopes:
                spans = iter(scope.items)
                while some := list(islice(spans, size)):
                    request = Envelope()
                    request.resources.add(resource=resource.resource).scopes.add(scope=scope.scope, items=some)
                    yield request.SerializeToString()
