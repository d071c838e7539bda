from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from outrider_core.replay.layout import NODE_HEIGHT, NODE_WIDTH, lay_out

NAMES = tuple("abcdefg")


@settings(deadline=None)
@given(st.lists(st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES)), unique=True))
def test_nodes_never_overlap_and_edges_join_their_ends(edges):
    drawn = lay_out(NAMES, tuple(edges))
    place = {node["name"]: (node["x"], node["y"]) for node in drawn["nodes"]}
    for (x, y), (other_x, other_y) in combinations(place.values(), 2):
        assert abs(x - other_x) > NODE_WIDTH or abs(y - other_y) > NODE_HEIGHT
    assert all(0 < x < drawn["width"] and 0 < y < drawn["height"] for x, y in place.values())
    for edge in drawn["edges"]:
        for name, (x, y) in ((edge["from"], edge["points"][0]), (edge["to"], edge["points"][-1])):
            assert abs(x - place[name][0]) <= NODE_WIDTH / 2 and abs(y - place[name][1]) <= NODE_HEIGHT / 2
