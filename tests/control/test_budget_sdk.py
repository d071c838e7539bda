"""Budgets against agents in real processes, with the SDK."""

from contextlib import AsyncExitStack, suppress

import pytest

import outrider
from tests.control.spending import PRICES, audit, holds, in_environment, patient_init, run_agent, spend, spent
from tests.sdk import clients
from tests.sdk.model_answers import INPUT_TOKENS, OUTPUT_TOKENS
from tests.sdk.model_server import new_tag, prompt
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar

pytestmark = pytest.mark.xdist_group("budgets with the SDK")

WINDOWS = {"usd_per_hour": 2.5, "usd_per_day": 2.5, "usd_per_month": 3}
PER_RUN = {
    "usd_per_trajectory": 2.5,
    "tokens_per_trajectory": 2 * (INPUT_TOKENS + OUTPUT_TOKENS),
    "llm_calls_per_trajectory": 2,
}
BUDGETS = [
    *({"agent": limit, limit: allowed} for limit, allowed in (WINDOWS | PER_RUN).items()),
    *({"agent": name, "llm_calls_per_trajectory": 5} for name in ("only five", "five at once", "five local")),
    {"agent": "slow", "seconds_per_trajectory": 1},
    {"agent": "in prod", "environment": "prod", "usd_per_hour": 1},
    {"agent": "everywhere", "usd_per_hour": 1.5},
    {"agent": "watched", "usd_per_hour": 1, "usd_per_trajectory": 1, "llm_calls_per_trajectory": 1, "action": "alert"},
    {"agent": "helper", "usd_per_trajectory": 2},
    {"agent": "one call a run", "usd_per_hour": 3},
    {"agent": "forgiven", "usd_per_hour": 1},
    {"agent": "parallel run", "usd_per_trajectory": 10},
    {"agent": "parallel hour", "usd_per_hour": 10},
]


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), budgets=BUDGETS, prices=PRICES).start()
    yield sidecar
    sidecar.kill()
    assert "Traceback" not in sidecar.log.read_text()


@pytest.fixture
def application(sidecar, launch):
    return launch(sidecar, init=patient_init)


@pytest.mark.parametrize("limit", WINDOWS)
def test_no_call_follows_the_one_that_crossed_and_the_next_run_is_refused(sidecar, application, launch, model, limit):
    assert spend(application, model, limit, 10) == (limit, 3)
    eventually(lambda: sidecar.metrics.by("agent_stops_total", "action", agent_id=limit) == {"budget": 1})
    assert spend(application, model, limit, 10) == (limit, 0)
    assert spend(launch(sidecar, init=patient_init), model, limit, 10) == (limit, 0)
    assert spend(application, model, "unlimited", 4) == (None, 4)
    assert [(hold["source"], hold["code"]) for hold in holds(sidecar, limit)] == [("budget", limit)]
    # Each call came both on the control stream and as an exported span.
    eventually(lambda: sidecar.metrics.total("agent_cost_usd_total", agent_id=limit) == 3)
    assert spent(sidecar, limit, limit) == 3
    assert sidecar.metrics.by("agent_budget_breaches_total", "limit", "action", agent_id=limit) == {(limit, "stop"): 1}


@pytest.mark.parametrize("limit", PER_RUN)
def test_a_limit_per_trajectory_ends_the_run_and_holds_nothing(sidecar, application, model, limit):
    assert spend(application, model, limit, 10) == (limit, 2 if limit == "llm_calls_per_trajectory" else 3)
    assert spend(application, model, limit, 2) == (None, 2)
    assert not holds(sidecar, limit)


def test_the_call_that_was_not_sent_is_not_counted(sidecar, application, model):
    assert spend(application, model, "only five", 6) == ("llm_calls_per_trajectory", 5)
    [run] = eventually(lambda: sidecar.listed(q="only five", status="stopped"))
    eventually(lambda: sidecar.metrics.total("agent_trajectories_total", agent_id="only five", status="stopped"))
    assert sidecar.show(bytes.fromhex(run["id"]))["llm_calls"] == 5
    assert sidecar.metrics.by("agent_llm_calls_total", "status", agent_id="only five") == {"ok": 5}
    assert sidecar.metrics.total("agent_budget_breaches_total", agent_id="only five") == 1


def test_parallel_calls_do_not_pass_a_limit_on_calls(application, model):
    code, calls = spend(application, model, "five at once", 5, lanes=3)
    assert code == "llm_calls_per_trajectory" and 0 < calls <= 5


def test_a_limit_on_calls_holds_for_calls_that_are_not_over_http(application):
    async def program(is_async):
        made = []
        with suppress(outrider.Stopped), outrider.agent("five local"):
            for _ in range(9):
                async with AsyncExitStack() as stack:
                    call = outrider.llm_call("local")
                    made.append(await stack.enter_async_context(call) if is_async else stack.enter_context(call))
        return len(made)

    assert (application.run(program, False), application.run(program, True)) == (5, 5)


def test_a_time_limit_cuts_a_call_that_hangs(application, model):
    code = application.run(run_agent, "slow", model.url, prompt(tag := new_tag(), mode="hang"), 1)
    assert code == "seconds_per_trajectory"
    assert all(model.disconnected(one) for one in model.requests(tag))


def test_short_runs_add_up(application, model):
    runs = [spend(application, model, "one call a run", 1) for _ in range(5)]
    assert [calls for _, calls in runs] == [1, 1, 1, 0, 0]


def test_each_scope_has_a_budget_of_its_own(sidecar, launch, model):
    prod, staging = (launch(sidecar, init=patient_init, **in_environment(name)) for name in ("prod", "staging"))
    acme = launch(sidecar, init=patient_init, **in_environment("prod"), OTEL_EXPORTER_OTLP_HEADERS="x-scope-orgid=acme")
    assert [spend(one, model, "everywhere", 5) for one in (prod, staging, acme)] == [("usd_per_hour", 2)] * 3
    assert [spend(one, model, "in prod", 3) for one in (prod, staging)] == [("usd_per_hour", 1), (None, 3)]


def test_an_alert_budget_only_reports(sidecar, application, model):
    assert spend(application, model, "watched", 4) == (None, 4)
    crossed = {(limit, "alert"): 1 for limit in ("usd_per_hour", "usd_per_trajectory", "llm_calls_per_trajectory")}
    by = ("agent_budget_breaches_total", "limit", "action")
    eventually(lambda: sidecar.metrics.by(*by, agent_id="watched") == crossed)
    eventually(lambda: audit(sidecar, "agent watched") == [("stop", "would have stopped")])
    assert not holds(sidecar, "watched")
    assert spend(application, model, "watched", 1) == (None, 1)


def test_a_sub_agent_answers_for_its_own_calls(application, model):
    def delegate(url, own, helpers):
        with outrider.agent("boss"):
            for _ in range(3):
                clients.plain(url, own)
            with outrider.agent("helper"):
                for _ in range(10):
                    clients.plain(url, helpers)

    own, helpers = new_tag(), new_tag()
    with pytest.raises(outrider.Stopped, match=r"helper is at \$2 of its budget of \$2"):
        application.run(delegate, model.url, prompt(own), prompt(helpers))
    assert (len(model.requests(own)), len(model.requests(helpers))) == (3, 2)


def test_unblock_allows_one_more_call_and_unblock_for_any_number(sidecar, application, model):
    def once_it_runs(calls):
        return eventually(lambda: (result := spend(application, model, "forgiven", calls))[1] and result)

    assert spend(application, model, "forgiven", 5) == ("usd_per_hour", 1)
    eventually(lambda: sidecar.metrics.total("agent_stops_total", agent_id="forgiven"))
    assert sidecar.cli("unblock", "--agent", "forgiven").returncode == 0
    assert once_it_runs(5) == ("usd_per_hour", 1)
    eventually(lambda: sidecar.metrics.total("agent_stops_total", agent_id="forgiven") == 2)
    assert sidecar.cli("unblock", "--agent", "forgiven", "--for", "1h").returncode == 0
    assert once_it_runs(5) == (None, 5)


@pytest.mark.parametrize("agent", ["parallel run", "parallel hour"])
def test_parallel_calls_overshoot_by_at_most_one_for_each_other_lane(application, model, agent):
    code, calls = spend(application, model, agent, 20, lanes=8)
    assert code in ("usd_per_trajectory", "usd_per_hour")
    assert 10 <= calls <= 10 + 7
