"""What a replica counts just before it leaves."""

from tests.replicas.cluster import ledger
from tests.support.programs import eventually
from tests.support.prometheus import prometheus
from tests.support.spans import agent, chat, request, run


def test_prometheus_gets_what_a_departing_replica_counted_last(new_cluster, tmp_path):
    leaving, staying = new_cluster().add(2).met()
    with prometheus(tmp_path, [leaving.web]) as scraper:
        eventually(lambda: scraper.query("sum_over_time(up[5m]) > 2"))
        leaving.send(request(*run()))
        eventually(lambda: ledger(staying)[0], every=0.01)
        leaving.send(request(chat(agent()))).terminate()
        assert "waiting for Prometheus" in leaving.log.read_text()
        eventually(lambda: scraper.query("up == 0"))
        counts = [f"sum({end}_over_time(agent_llm_calls_total[5m]))" for end in ("min", "max")]
        assert [scraper.query(one)[0][1] for one in counts] == [0, 1]
