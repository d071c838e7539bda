"""What `outrider.feedback` refuses, and that no sampler or second exporter changes what arrives."""

import json

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON

import outrider
from tests.sdk.waiting import PATIENCE_SECONDS

RUN = "a" * 32


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"trajectory_id": RUN, "score": 5}, "from 0 to 1"),
        ({"trajectory_id": RUN, "score": float("nan")}, "from 0 to 1"),
        ({"trajectory_id": RUN}, "give a score"),
        ({"trajectory_id": "run-7", "score": 1}, "hex digits"),
        ({"trajectory_id": RUN, "signal": "two words"}, "signal must be"),
        ({"score": 1}, "outside a run"),
    ],
)
def test_what_the_sidecar_would_refuse_raises(given, complaint):
    with pytest.raises(ValueError, match=complaint):
        outrider.feedback(**given)


def give(samples, own_exporter, **options):
    provider = TracerProvider(ALWAYS_ON if samples else ALWAYS_OFF)
    if own_exporter:
        provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    outrider.init(tracer_provider=provider, **options)
    outrider.feedback(RUN, 0.5, "So-so")
    return outrider.flush(PATIENCE_SECONDS)


@pytest.mark.parametrize(
    ("samples", "own_exporter", "options"),
    [(False, False, {}), (False, True, {}), (True, True, {"export": False}), (True, True, {"capture_content": False})],
)
def test_it_arrives_once(launch, own_sidecar, samples, own_exporter, options):
    assert launch(own_sidecar.port).run(give, samples, own_exporter, **options)
    [[span]] = own_sidecar.exported.values()
    said = json.loads(span.events["gen_ai.evaluation.result"]["outrider.feedback"])
    assert (said["trajectory_id"], said["score"]) == (RUN, 0.5)
    assert said["comment"] == ("So-so" if options.get("capture_content", True) else None)
