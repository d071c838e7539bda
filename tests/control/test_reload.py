"""Budgets and prices change without a restart."""

import yaml

from tests.control.spending import PRICES, dollar, gate, just_now, patient_init, spend, spent
from tests.support.programs import eventually
from tests.support.spans import agent, request


def rewrite(sidecar, text, expect="reloaded the budgets"):
    """As Kubernetes and editors do it. None deletes the file."""
    before = sidecar.log.read_text().count(expect)
    if text is None:
        sidecar.config_file.unlink()
    else:
        (new := sidecar.config_file.with_suffix(".new")).write_text(text)
        new.replace(sidecar.config_file)
    eventually(lambda: sidecar.log.read_text().count(expect) > before)


def limited_to(usd, **more):
    return yaml.safe_dump({"budgets": [{"agent": "a", "usd_per_hour": usd}], "prices": PRICES} | more)


def test_a_connected_agent_follows_each_change(new_sidecar, launch, model):
    sidecar = new_sidecar(prices=PRICES).start()
    application = launch(sidecar, init=patient_init)
    assert spend(application, model, "a", 3) == (None, 3)
    rewrite(sidecar, limited_to(2))
    eventually(lambda: gate(sidecar, "a") == "usd_per_hour")
    eventually(lambda: spend(application, model, "a", 0) == ("usd_per_hour", 0))
    rewrite(sidecar, limited_to(5))
    assert eventually(lambda: (result := spend(application, model, "a", 9))[1] and result) == ("usd_per_hour", 2)
    rewrite(sidecar, "budgets: []\ncontent: false", "a change of content takes a restart")
    eventually(lambda: spend(application, model, "a", 9) == (None, 9))


def test_new_prices_apply_to_new_calls(new_sidecar):
    sidecar = new_sidecar(**yaml.safe_load(limited_to(100))).start()
    sidecar.send(request(dollar(root := agent("a", at=just_now())), root))
    eventually(lambda: spent(sidecar, "a") == 1)
    rewrite(sidecar, limited_to(100, prices={"models": {"gpt-4o": {"input": 100_000}}}))
    sidecar.send(request(dollar(root := agent("a", at=just_now())), root))
    eventually(lambda: sidecar.metrics.cost == spent(sidecar, "a") == 11)


def test_a_bad_file_leaves_the_old_in_force(new_sidecar):
    sidecar = new_sidecar(**yaml.safe_load(limited_to(1))).start()
    sidecar.send(request(dollar(agent(), "a")))
    eventually(lambda: gate(sidecar, "a"))
    for text, complaint in {
        "budgets: [{usd_per_hour: -1}]": "budgets.0.usd_per_hour: Input should be greater than or equal to 0",
        "budgets: [{usd_per_huor: 9}]": "did you mean `usd_per_hour`?",
        "budgets: [{agent: , usd_per_hour: 9}]": "budgets.0.agent: expected a value",
        "budgets:\n\t- usd_per_hour: 9": "indent with spaces",
        "budgets:\n  - agent:\N{NO-BREAK SPACE}a\n    usd_per_hour: 9": "no-break spaces",
        "budgets: [{usd_per_hour: !!int five}]": "does not fit its `!!` tag",
        "": "the file is empty",
        None: "No such file",
    }.items():
        rewrite(sidecar, text, complaint)
        [check] = [one for one in sidecar.get("/api/doctor").json()["checks"] if one["name"] == "configuration"]
        assert (check["state"], gate(sidecar, "a")) == ("fail", "usd_per_hour") and complaint in check["finding"]
    rewrite(sidecar, limited_to(2))
    eventually(lambda: gate(sidecar, "a") is None)


def test_a_budget_that_was_set_while_the_sidecar_was_down_holds_at_once(new_sidecar):
    sidecar = new_sidecar(prices=PRICES).start()
    sidecar.send(request(dollar(root := agent("a", at=just_now())), root))
    eventually(lambda: sidecar.metrics.cost == 1)
    sidecar.kill().config_file.write_text(limited_to(1))
    sidecar.start()
    eventually(lambda: gate(sidecar, "a") == "usd_per_hour")
