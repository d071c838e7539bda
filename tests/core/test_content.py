"""What is kept of prompts and results, and what must not be."""

import base64
import json
import random

import pytest
import zstandard
from pytest import approx
from sqlalchemy import text

from outrider_core.redact import clean_text
from tests.support.spans import agent, chat, request, span, tool

RANDOM = base64.b64encode(random.Random(3).randbytes(900)).decode()
# Made up here, in pieces, so that no scanner takes them for real.
TAIL = "Zx81" * 9
SECRETS = {
    "provider key": ("my key is sk-proj-" + TAIL, TAIL),
    "key after an escaped newline": (json.dumps("line\nsk-ant-" + TAIL), TAIL),
    "bearer": ("curl -H 'Authorization: Bearer " + TAIL + "'", TAIL),
    "basic": ("Authorization: Basic " + TAIL, TAIL),
    "aws": ("AKIA" + "Q7" * 8, "Q7" * 8),
    "github": ("ghp_" + TAIL, TAIL),
    "jwt": ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0." + TAIL, TAIL),
    "json field": ('{"api_key": "open sesame", "n": 1}', "sesame"),
    "json in json": (json.dumps({"arguments": json.dumps({"password": "hunter2"})}), "hunter2"),
    "environment": ("AWS_SECRET_ACCESS_KEY=" + TAIL, TAIL),
    "database url": ("postgresql://app:hunter2@db/shop", "hunter2"),
    "query": ("https://example.com/v1?key=" + TAIL + "&a=1", TAIL),
    "private key": ("-----BEGIN RSA PRIVATE" + " KEY-----\n" + TAIL + "\n-----END RSA PRIVATE KEY-----", TAIL),
    "quotes in a password": (json.dumps({"password": 'it\'s "open" sesame'}), "sesame"),
    "the same in json": (json.dumps(json.dumps({"password": 'it\'s "open" sesame'})), "sesame"),
    "aligned": ("password    = hunter2", "hunter2"),
    "token field": (json.dumps({"token": TAIL}), TAIL),
    "token variable": ("GITLAB_TOKEN=" + TAIL, TAIL),
    "token scheme": ("Authorization: Token " + TAIL, TAIL),
    "second cookie": ("Cookie: theme=dark; session=" + TAIL, TAIL),
    "azure": ("AccountName=shop;AccountKey=" + TAIL + "==;", TAIL),
    "odbc": ("Uid=app;Pwd=hunter2;", "hunter2"),
    "signed url": ("https://example.com/a?X-Amz-Signature=" + TAIL, TAIL),
    "slack hook": ("https://hooks.slack.com/" + "services/T0/B0/" + TAIL, TAIL),
    **{start: (start + TAIL, TAIL) for start in ("ya29.", "hf_", "npm_", "pplx-", "lsv2_pt_", "tvly-", "whsec_")},
    "pgp": ("-----BEGIN PGP PRIVATE" + " KEY BLOCK-----\n" + TAIL + "\n-----END PGP PRIVATE KEY BLOCK-----", TAIL),
    "encrypted key": (
        "-----BEGIN RSA PRIVATE" + f" KEY-----\nDEK-Info: AES-128\n\n{TAIL}\n-----END RSA KEY-----",
        TAIL,
    ),
    "data url": ("data:image/png;base64," + RANDOM[:40], RANDOM[:40]),
    "small png": ('{"data": "iVBORw0KGgo' + RANDOM[:60] + '"}', RANDOM[:60]),
    "blob": (json.dumps({"type": "blob", "content": RANDOM}), RANDOM[:60]),
}


def all_that_is_stored(rig):
    with rig.store.database.reading() as connection:
        rows = connection.execute(text("SELECT * FROM trajectories")).all()
        segments = connection.execute(text("SELECT steps, spans FROM segments")).all()
    return repr(rows).encode() + b"".join(steps + (spans and zstandard.decompress(spans)) for steps, spans in segments)


@pytest.mark.parametrize(("written", "secret"), SECRETS.values(), ids=SECRETS)
def test_credentials_and_inline_files_never_reach_the_store(rig, written, secret):
    call = chat(
        attrs={"gen_ai.input.messages": f"before {written} after", "list": [{"inside": written}]}, error=written
    )
    call.events.add(name="gen_ai.choice").attributes.add(key="message").value.string_value = written
    [step] = rig.send(request(call)).wait().steps(call.trace_id)
    assert secret.encode() not in all_that_is_stored(rig)
    assert step["input"].startswith("before ") and step["input"].endswith(" after")


def test_attributes_that_are_secret_by_name_or_are_raw_bytes(rig):
    attrs = {"http.request.header.authorization": ["plum"], "llm.api_key": "two", "image": b"three" * 99}
    rig.send(request(chat(attrs=attrs | {"gen_ai.input.messages": "kept"}))).wait()
    assert [word for word in (b"plum", b"two", b"three", b"kept") if word in all_that_is_stored(rig)] == [b"kept"]


def test_ordinary_text_and_json_stay_as_they_are(rig):
    prose = "Reset your password in the task-management-application-settings. The bearer of_the_news " + "A" * 400
    arguments = {"max_tokens": 5, "secret": None, "note": prose, "api_key": "x"}
    root = agent()
    [step] = rig.send(request(root, tool(root, arguments=json.dumps(arguments)))).wait().steps(root.trace_id)
    assert step["input"] == arguments | {"api_key": "[redacted]"}


@pytest.mark.parametrize(
    "written",
    [
        '{"url":"http://localhost:8080","email":"a@example.com"}',
        "http://localhost:8080?email=a@example.com",
        '{"ask": "Your password:", "retries": 3}',
        '{"token": "internationalization", "logprob": -0.25, "max_tokens": 4096}',
        "Tell me the secret: what is love?",
        "hf_hub_download_with_retry()",
        "def connect(api_key: str = None)",
    ],
)
def test_what_only_looks_like_a_credential_is_kept(written):
    assert clean_text(written.encode()).decode() == written


def test_json_stays_valid_when_a_number_is_redacted():
    inner = json.dumps({"password": 1234, "n": 1})
    for cleaned in (clean_text(inner.encode()), json.loads(clean_text(json.dumps(inner).encode()))):
        assert json.loads(cleaned) == {"password": "[redacted]", "n": 1}


@pytest.mark.parametrize(
    "settings",
    [{"content": False, "services": {"open": {"content": True}}}, {"services": {"shop": {"content": False}}}],
)
def test_content_off(new_rig, settings):
    rig = new_rig(**settings)
    for service in ("shop", "open"):
        call = chat(attrs={"gen_ai.input.messages": f"prompt of {service}"}, error=f"bad prompt of {service}")
        rig.send(request(call, service=service)).wait()
    assert b"prompt of open" in all_that_is_stored(rig) and b"prompt of shop" not in all_that_is_stored(rig)
    assert rig.metrics.tokens == (2000, 200)


def test_plain_spans(rig):
    root = span("agent.run", attrs={"agent_id": "support-bot-v3", "session_id": "s-1"})
    thought = span("agent.thought", root, {"reasoning": "They want a refund."})
    calls = [
        span("tool.call", thought, {"tool": "lookup_order", "args": given}) for given in ({"id": "A"}, '{"id": "A"}')
    ]
    answer = span("agent.response", root, {"tokens": 312, "model": "claude-sonnet-4-6"})
    metrics = rig.send(request(thought, *calls, answer, root)).wait().metrics
    assert (metrics.outcomes, metrics.tokens) == ({("support-bot-v3", "success"): 1}, (0, 312))
    assert (metrics.cost, rig.only()["session_id"]) == (approx(312 * 15e-6), "s-1")
    assert [(step["kind"], step.get("input"), step.get("output")) for step in rig.steps(root.trace_id)] == [
        ("thought", None, "They want a refund."),
        ("tool", {"id": "A"}, None),
        ("tool", {"id": "A"}, None),
        ("model", None, None),
    ]


@pytest.mark.parametrize(
    "attrs",
    [
        {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.retrieval.query.text": "returns",
            "gen_ai.retrieval.documents": '[{"id": "d1", "score": 0.9, "source": "faq.md", "content": "30 days"}]',
        },
        {
            "openinference.span.kind": "RETRIEVER",
            "input.value": "returns",
            "retrieval.documents.0.document.id": "d1",
            "retrieval.documents.0.document.score": 0.9,
            "retrieval.documents.0.document.content": "30 days",
            "retrieval.documents.0.document.metadata": '{"source": "faq.md"}',
        },
    ],
)
def test_retrievals_keep_their_query_sources_and_scores(rig, attrs):
    root = agent()
    [step] = rig.send(request(span("search", root, attrs)), request(root)).wait().steps(root.trace_id)
    assert (step["kind"], step["query"]) == ("retrieval", "returns")
    assert step["documents"] == [{"id": "d1", "score": 0.9, "source": "faq.md", "content": "30 days", "cited": None}]


def test_the_users_own_keys_and_span_names(new_rig):
    keys = {"session_id": "app.chat", "user_id": ["metadata.customer"], "input_tokens": "app.in", "agent": "app.bot"}
    rig = new_rig(attributes=keys, span_names={"handle": "agent", "ask": "model"})
    root = span("handle", attrs={"app.bot": "ours", "app.chat": 42, "metadata": '{"customer": "c-1"}'})
    rig.send(request(root, span("ask", root, {"app.in": 1000, "model": "gpt-4o"}))).wait()
    assert [rig.only()[key] for key in ("name", "session_id", "user_id", "cost_usd")] == ["ours", "42", "c-1", 0.0025]


def test_transactions_form_a_tree_with_a_place_for_a_missing_parent(rig):
    flow = span("flow", attrs={"gen_ai.operation.name": "invoke_workflow"})
    top = agent("triage", flow)
    asking = tool(top, "ask")
    helper, lost = agent("billing", asking), span("lost", flow)
    rig.send(request(flow, top, asking, helper, chat(helper), chat(lost))).wait()
    cards = rig.show(flow.trace_id)["transactions"]
    assert [(card["kind"], card["name"], card["parent_id"], card["llm_calls"]) for card in cards] == [
        ("workflow", "flow", None, 0),
        ("agent", "triage", flow.span_id.hex(), 0),
        ("agent", "billing", top.span_id.hex(), 1),
        ("missing", "(not received)", None, 1),
    ]
