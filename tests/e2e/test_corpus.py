from tests.support import corpus
from tests.support.programs import eventually
from tests.support.spans import spans_in


def test_the_captured_bytes_give_the_truth_and_all_go_on(new_sidecar, new_sink):
    sink = new_sink().start()
    sidecar = new_sidecar(forward=sink.url).start()
    # The one whose agent span never comes takes ten minutes, and so runs on a test clock only.
    cases = [case for case in corpus.CASES if "run_failed" not in corpus.truth(case)["not_in_spans"]]
    for case in cases * 2:
        for path in corpus.files(case):
            media_type = {"content-type": "application/json"} if path.suffix == ".json" else {}
            sidecar.post(path.read_bytes(), {"x-scope-orgid": case.name} | media_type).raise_for_status()

    eventually(lambda: len(sink.summaries()) == sidecar.metrics.total("agent_trajectories_total") == len(cases))
    metrics = sidecar.metrics
    for case in cases:
        [trajectory] = sidecar.listed(tenant=case.name)
        corpus.assert_truth(case, metrics, trajectory, tenant=case.name)
        assert sink.span_ids(case.name) == {span.span_id for sent in corpus.requests(case) for span in spans_in(sent)}
        [(span, summary)] = sink.summaries(case.name)
        assert span.trace_id.hex() == trajectory["id"]
        assert summary.get("outrider.cost_usd") == trajectory["cost_usd"]
