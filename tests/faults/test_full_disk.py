import resource

from tests.support.programs import eventually, need
from tests.support.spans import request, run


def test_it_starts_on_a_full_disk_forwards_what_waited_and_recovers(new_sidecar, new_sink):
    sink, spans, later = new_sink(), run(calls=200), run(calls=200)
    sidecar = new_sidecar(forward=sink.url).start().send(request(*spans)).kill()
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    sink.start()
    sidecar.start(under=[need("prlimit"), "--fsize=10000:"])
    eventually(lambda: sink.span_ids() == {one.span_id for one in spans})
    refusal = sidecar.post(request(*later))
    assert refusal.status_code == 503 and b"cannot write the journal: File too large" in refusal.content
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    sidecar.send(request(*later))
    eventually(lambda: [one["llm_calls"] for one in sidecar.listed()] == [200, 200])
