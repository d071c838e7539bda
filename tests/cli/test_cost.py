import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.control.spending import PRICES, PROD, dollar
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar
from tests.support.spans import EPOCH_NS, agent, request

pytestmark = pytest.mark.xdist_group("cost")

FORMULA, ODD = '=HYPERLINK("x")', 'é, "two"\nlines'
_NOON = datetime.now(UTC).replace(hour=12) - timedelta(3)
FIRST, SECOND = (str(_NOON.date() + timedelta(day)) for day in range(2))
START = _NOON.timestamp() - EPOCH_NS / 1e9


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    prices = {"models": PRICES["models"] | {"free": {"input": 0}}}
    sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), prices=prices).start()
    for name, user, day, models, resource in (
        ("a", "007", 0, ["gpt-4o"] * 2, PROD),
        ("a", FORMULA, 1, ["gpt-4o", "opaque"], None),
        ("b", ODD, 1, ["gpt-4o"] * 4, None),
        ("c", "007", 0, ["free"], None),
        ("c", "007", 1, ["free"], None),
    ):
        at = (START + day * 86_400, START + day * 86_400 + 1)
        root = agent(name, attrs={"user.id": user}, at=at)
        sidecar.send(request(*(dollar(root, at=at, model=model) for model in models), root, resource=resource))
    eventually(lambda: sidecar.metrics.calls == 10)
    yield sidecar
    sidecar.kill()


def cost(sidecar, *arguments):
    done = sidecar.cli("cost", *arguments)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    ("arguments", "column", "expected"),
    [
        ([], "day", [(FIRST, 2), (SECOND, 5)]),
        (["--by", "agent"], "agent_id", [("b", 4), ("a", 3), ("c", 0)]),
        (["--by", "model", "--agent", "a"], "model", [("gpt-4o", 3), ("opaque", None)]),
        (["--by", "user"], "user_id", [(ODD, 4), ("007", 2), (FORMULA, 1)]),
        (["--by", "agent", "--since", SECOND], "agent_id", [("b", 4), ("a", 1), ("c", 0)]),
        (["--by", "agent", "--until", FIRST], "agent_id", [("a", 2), ("c", 0)]),
        (["--by", "environment", "--environment", "prod"], "environment", [("prod", 2)]),
        (["--tenant", "nobody"], "day", []),
    ],
    ids=["day", "agent", "model", "user", "since", "until", "environment", "nothing"],
)
def test_json(sidecar, arguments, column, expected):
    rows = json.loads(cost(sidecar, "--json", *arguments).stdout)["rows"]
    assert [(row[column], row["cost_usd"]) for row in rows] == expected


def test_the_table_totals_and_says_what_is_unpriced(sidecar):
    done = cost(sidecar, "--by", "agent,model", "--agent", "a")
    assert [line.split() for line in done.stdout.splitlines()[1:]] == [
        ["a", "gpt-4o", "3", "0", "300", "75", "$3.00"],
        ["a", "opaque", "1", "1", "100", "25", "unpriced"],
        ["total", "4", "1", "400", "100", "$3.00"],
    ]
    assert "Budgets count them as $0.001125" in done.stderr
    assert cost(sidecar, "--agent", "c").stdout.split()[-1] == "$0.00"


def test_csv_keeps_text_as_text(sidecar):
    assert list(csv.reader(io.StringIO(cost(sidecar, "--by", "user", "--csv").stdout))) == [
        ["user_id", "calls", "unpriced_calls", "input_tokens", "output_tokens", "cost_usd", "assumed_usd"],
        [ODD, "4", "0", "400", "100", "4", "0"],
        ["007", "4", "0", "400", "100", "2", "0"],
        ["'" + FORMULA, "2", "1", "200", "50", "1", "0.001125"],
    ]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--by", "colour"], "by must be one or more of day, agent, model, user"),
        (["--since", "01/02/2026"], "%Y-%m-%d"),
        (["--since", "2026-06-02", "--until", "2026-06-01"], "since must not be after until"),
    ],
)
def test_a_wrong_question_says_why(sidecar, arguments, complaint):
    done = sidecar.cli("cost", *arguments)
    assert done.returncode and complaint in done.stderr and not done.stdout
