from pytest import approx

from tests.support.programs import eventually
from tests.support.spans import agent, chat, request


def test_the_active_list_pages_searches_inside_and_shows_the_nearest_limit(new_sidecar):
    sidecar = new_sidecar(budgets=[{"llm_calls_per_trajectory": 10, "usd_per_trajectory": 5, "usd_per_day": 9}]).start()
    for name, calls in (("small", 2), ("big", 6)):
        top = agent(name, root := agent())
        sidecar.send(request(top, agent(f"{name}-Helper", top), *(chat(root) for _ in range(calls))))

    def active(**params):
        return sidecar.get("/api/active", **params).raise_for_status().json()

    eventually(lambda: active()["total"] == 2)
    assert active(grade="light")["grades"] == {"unknown": 0, "light": 1, "middle": 1, "heavy": 0}
    assert [[row["name"] for row in active(limit=1, offset=at)["trajectories"]] for at in (0, 1)] == [
        ["big"],
        ["small"],
    ]
    [found] = active(q="big-helper")["trajectories"]
    assert found["budget"] == {"limit": "llm_calls_per_trajectory", "used": 6, "allowed": 10, "share": approx(0.6)}
    assert sidecar.get("/api/active", scopes="no-slash").status_code == 400
