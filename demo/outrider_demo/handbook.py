"""The shop's handbook, searched by shared words."""

import re

import outrider
from outrider_demo import pace

_GOOD_SCORE = 0.5
_CHUNKS = {
    "tyres-1": "A loaded touring bike needs a tyre pressure of 4 bar.",
    "tyres-2": "On a touring bike, raise the tyre pressure by 0.1 bar for every 5 kg of luggage.",
    "racks-1": "The rack of a touring bike carries up to 25 kg.",
    "motor-7": "Error E07 on the display means that the speed sensor misses its magnet. Align the two.",
    "motor-9": "Error E09 means that the battery is too cold to charge.",
    "brakes-3": "Disc brake squeal comes from oily pads. Clean the rotor and replace the pads.",
    "brakes-4": "A new disc brake needs twenty firm stops before it bites.",
}


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}", text.lower())) - {"the", "and", "for", "which", "when", "why", "does"}


def search(query: str) -> dict[str, str]:
    """Records the three best chunks, and returns those that are good enough to cite."""
    with outrider.retrieval(query, name="handbook") as retrieval:
        pace.pause(0.4)
        wanted = _words(query)
        scores = {chunk: round(len(wanted & _words(text)) / len(wanted), 2) for chunk, text in _CHUNKS.items()}
        best = sorted(scores, key=lambda chunk: -scores[chunk])[:3]
        for chunk in best:
            retrieval.add(chunk, score=scores[chunk], content=_CHUNKS[chunk], source=f"{chunk.split('-')[0]}.md")
        cited = {chunk: _CHUNKS[chunk] for chunk in best if scores[chunk] >= _GOOD_SCORE}
        retrieval.cite(*cited)
        return cited
