"""docs/limits.md states what the code does."""

import re
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name

import pytest
from pydantic import ByteSize, TypeAdapter

from outrider_cli.config import Settings
from outrider_control.alerts import Webhook
from outrider_outcomes.settings import Rubric
from outrider_web.outcomes import EraseBody

_lines = (Path(__file__).parents[2] / "docs/limits.md").read_text().splitlines()
_cells = ([cell.strip() for cell in line.split("|")[1:-1]] for line in _lines if line.startswith("| "))
ROWS = {what: (limit, re.findall(r"`(.+?)`", settings)) for what, limit, _, settings in _cells if what != "what"}


def longest(model, field):
    return model.model_fields[field].metadata[-1].max_length


FIXED = {
    "Spans or log records in a request": "outrider_receiver.otlp.census:MOST_ITEMS",
    "Fields in those of its items and resources that are over 1 MiB": "outrider_receiver.otlp.census:MOST_FIELDS",
    "Requests in memory at once": "outrider_receiver.otlp.room:LEAST_ROOM",
    "gRPC requests that are read at once": "outrider_receiver.otlp.room:MOST_READ",
    "gRPC requests that wait to be read": "outrider_receiver.otlp.room:MOST_WAITING",
    "Seconds to send a gRPC request while others wait": "outrider_receiver.otlp.room:PATIENCE",
    "Opening brackets in a JSON request": "outrider_receiver.otlp.from_json:MOST_BRACKETS",
    "zstd frames in a request": "outrider_receiver.otlp.decompressing:MOST_FRAMES",
    "Levels of JSON in an attribute or a prompt": "outrider_core.nesting:DEEPEST",
    "Accepted, and not yet on disk": "outrider_receiver.intake:_MOST_UNWRITTEN_BYTES",
    "Spans that the destination refused, in `refused/`": "outrider_receiver.forward.courier:_MOST_REFUSED_BYTES",
    "Characters in a name, or a user or session id": "outrider_core.dialects.values:MAX_NAME_LENGTH",
    "Bytes in the names of one row of spend, on PostgreSQL": "outrider_store.spend:KEY_BYTES",
    "Tokens in one count": "outrider_core.dialects.values:MAX_COUNT",
    "Values of one label": "outrider_core.catalogue:MAX_LABEL_VALUES",
    "Label sets of one metric": "outrider_core.catalogue:MAX_LABEL_SETS",
    "Agents with a baseline": "outrider_core.assembly.baselines:MAX_AGENTS",
    "Seconds that a counter waits for the agent's span": "outrider_core.assembly.run:OWNER_WAIT",
    "Seconds of silence before a run is `abandoned`": "outrider_core.assembly.run:ABANDON_AFTER",
    "Ordinary spans, packed, whose trace has shown no agent work yet": "outrider_core.assembly.strays:GENERATION_BYTES",
    "Copies of resources in sorting a request by trace": "outrider_receiver.sampling.sorter:_MOST_CUT_BYTES",
    "Nodes in a drawn graph": "outrider_core.replay.graphs:MOST_NODES",
    "The URL and headers, also on the OTLP port": "outrider_cli.bounded_http:LARGEST_HEAD",
    "A request's body": "outrider_web.bodies:_LARGEST_BODY",
    "Text in one page of outcomes": "outrider_web.outcomes:_LARGEST_PAGE",
    "Alerts in one webhook": longest(Webhook, "alerts"),
    "Users in one erasure": longest(EraseBody, "user_ids"),
    "Stops that the gate and new SDKs know": "outrider_control.stops:MOST_KNOWN",
    "Scrapers that are told apart": "outrider_receiver.metrics.exposition:_MOST_SCRAPERS",
    "Characters in a request or a response": "outrider_outcomes.text:MAX_CHARACTERS",
    "Characters in a comment or a reason": "outrider_outcomes.text:MAX_COMMENT",
    "The judge's answer": "outrider_outcomes.judge:_LARGEST_ANSWER",
    "Criteria in a rubric": longest(Rubric, "criteria"),
    "Characters in a recorded value": "outrider._internal.content:MAX_CHARACTERS",
    "Spans that wait to be exported": "outrider._internal.sidecar.delivery:MAX_QUEUED_SPANS",
    "Spans kept while the sidecar is away": "outrider._internal.sidecar.delivery:MAX_BACKLOG_BYTES",
}


def number(text):
    return TypeAdapter(ByteSize).validate_python(text.replace(",", "").removesuffix(" days"))


@pytest.mark.parametrize("what", FIXED)
def test_a_fixed_limit(what):
    assert number(ROWS[what][0]) == (resolve_name(FIXED[what]) if isinstance(FIXED[what], str) else FIXED[what])


@pytest.mark.parametrize("what", [what for what, (limit, settings) in ROWS.items() if settings and limit[0].isdigit()])
def test_a_settings_default(what):
    defaults = Settings.model_validate({"outcomes": {"judge": {"endpoint": "http://judge", "model": "m"}}})
    limits, settings = ROWS[what]
    for limit, setting in zip(limits.split(", "), settings, strict=False):
        assert number(limit) == attrgetter(setting)(defaults)
