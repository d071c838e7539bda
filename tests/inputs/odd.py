"""Values that no sender should produce, and ways to put them into what is otherwise sound."""

import copy

from hypothesis import Phase, settings
from hypothesis import strategies as st

TEXTS = [
    *("", " ", "\0", "\ud800", "\U0001f600" * 300, "nan", "-inf", "1e999", "-1", "9" * 30, "9" * 5000, "%", "_", "'"),
    *("[" * 3000, "[{'role': 'user', 'content': '\\ud800'}]", "[{'a': {1, b'x', 2j}, (1,): ...}]", '"\\ud800"'),
]
NUMBERS = [0, -1, 0.5, 2**31, 2**63, 2**64, 10**400, 1e308, float("nan"), float("inf")]
texts = st.sampled_from(TEXTS) | st.text(max_size=8)
scalars = st.sampled_from([None, True, False, *NUMBERS]) | texts


def documents(words=("a",)):
    """JSON values, whose keys and some of whose texts are the words that a reader looks for."""
    word = st.sampled_from(words)
    return st.recursive(
        scalars | word,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(word, inner, max_size=4),
        max_leaves=8,
    )


def _places(document):
    keys = document if isinstance(document, dict) else range(len(document)) if isinstance(document, list) else ()
    for key in keys:
        yield document, key
        yield from _places(document[key])


@st.composite
def spoilt(draw, sound, values=documents()):  # noqa: B008
    """The document, with up to three of its values replaced."""
    top = [copy.deepcopy(sound)]
    for _ in range(draw(st.integers(1, 3))):
        places = list(_places(top))[::-1]
        holder, key = places[draw(st.integers(0, len(places) - 1))]
        holder[key] = draw(values)
    return top[0]


def fewer(times):
    """For a test whose examples are that many times dearer than most, and too dear to shrink."""
    return settings(max_examples=max(settings().max_examples // times, 2), phases=[Phase.explicit, Phase.generate])
