"""A spool is damaged while spans wait in it."""

import sqlite3
from contextlib import closing

import pytest

from outrider_core import catalogue
from tests.faults.test_damage import bad_page, garbage_header, overwrite, truncated
from tests.support.spans import agent, chat, request

PAGE = 16_384


@pytest.fixture
def waiting(replica):
    """Roots that have not come, and their calls. Those of the first hundred take several pages each."""
    roots = [agent(error="failed") for _ in range(400)]
    sizes = [3_000] * 100 + [30] * 300
    calls = [
        chat(root, attrs={f"note.{at}": "text" for at in range(size)}) for root, size in zip(roots, sizes, strict=True)
    ]
    replica.send(request(*calls), tenant="team-a")
    assert not replica.has(*calls)
    return roots, calls


def restart_with(replica, harm, **settings):
    return replica.restart(lambda: harm(replica.directory / "spool/spool.db"), **settings)


def page_with(path, part):
    return path.read_bytes().index(part) // PAGE * PAGE


def lost(replica):
    return sum(replica.counted(catalogue.SPOOL_LOST).values())


def missing(replica, spans):
    return len({one.span_id for one in spans} - {one.span_id for one in replica.spans("team-a")})


def bad_first_page(path):
    overwrite(path, 0, PAGE)


@pytest.mark.parametrize(
    "harm",
    [garbage_header, bad_first_page, lambda path: bad_page(path, "held"), lambda path: bad_page(path, "pieces_trace")],
)
def test_damage_beside_the_spans_loses_none(replica, waiting, harm):
    roots, calls = waiting
    restart_with(replica, harm).send(request(*roots), tenant="team-a").wait().wait()
    assert (missing(replica, roots + calls), lost(replica)) == (0, 0)
    assert {path.name for path in replica.directory.glob("spool*")} == {"spool"}


def test_a_bad_page_loses_only_its_spans_and_they_are_counted(replica, waiting):
    roots, calls = waiting
    restart_with(replica, lambda path: overwrite(path, page_with(path, calls[250].span_id), PAGE))
    replica.send(request(*roots), tenant="team-a").wait().wait()
    assert 1 < missing(replica, roots + calls) == lost(replica) < 30
    assert (replica.directory / "spool.damaged/spool.db").exists()


def test_so_does_a_value_whose_damage_sqlite_cannot_see(replica, waiting):
    def garble(path):
        with closing(sqlite3.connect(path)) as spool, spool:
            spool.execute("UPDATE pieces SET request = x'a5a5' WHERE number = 7")

    roots, calls = waiting
    restart_with(replica, garble).send(request(*roots), tenant="team-a").wait().wait()
    assert missing(replica, roots + calls) == lost(replica) == 1
    assert all(replica.summaries(root) for root in roots[::40])


def test_of_a_file_that_was_cut_short_the_start_is_forwarded(replica, waiting):
    restart_with(replica, truncated).wait()
    assert 0 < lost(replica) <= missing(replica, waiting[1]) < 370


def test_the_rest_of_a_salvaged_trace_is_kept(replica):
    replica.send(request(call := chat(root := agent())))
    restart_with(replica, garbage_header).wait().send(request(root)).wait()
    assert replica.has(call, root) and replica.fate(root) == "spool_full"


def test_a_crash_before_the_salvage_does_not_end_it(replica, waiting):
    restart_with(replica, garbage_header).restart().wait()
    assert missing(replica, waiting[1]) == 0


def test_nor_does_switching_sampling_off(replica, waiting):
    restart_with(replica, lambda path: bad_page(path, "pieces_trace"), enabled=False)
    assert missing(replica, waiting[1]) == 0
    assert not list(replica.directory.glob("spool*"))
