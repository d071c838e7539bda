import asyncio
from pathlib import Path

import pytest

from outrider_receiver.journal import Journal
from outrider_receiver.progress import Clock
from outrider_receiver.records import Kind, Record
from outrider_receiver.segments import Segments


def record(payload, tenant="a"):
    return Record(Kind.TRACES, tenant, payload, 1, 0.0)


def payloads(files):
    return files.read(list(files.scan(0, files.end)))


def test_records_survive_reopening_across_segments(tmp_path):
    files, written = Segments(tmp_path, 300), [bytes([number]) * 100 for number in range(10)]
    for payload in written:
        files.append([record(payload)])
    reopened = Segments(tmp_path, 300)
    assert (payloads(reopened), reopened.name, len(reopened.starts)) == (written, files.name, 4)


@pytest.mark.parametrize("missing", [1, 50, 110, 130])
def test_a_torn_tail_is_cut_off(tmp_path, missing):
    Segments(tmp_path, 10_000).append([record(b"1" * 100), record(b"2" * 100)])
    [path] = tmp_path.glob("*.log")
    path.write_bytes(path.read_bytes()[:-missing])
    files = Segments(tmp_path, 10_000)
    files.append([record(b"3")])
    assert (payloads(files), files.damaged_bytes) == ([b"1" * 100, b"3"], 0)


@pytest.mark.parametrize("zeroed", [1, 100, 180])
def test_so_is_one_whose_file_had_grown_before_its_data_came(tmp_path, zeroed):
    Segments(tmp_path, 10_000).append([record(digit * 100) for digit in (b"1", b"2", b"3")])
    [path] = tmp_path.glob("*.log")
    path.write_bytes(path.read_bytes()[:-zeroed] + bytes(zeroed))
    files = Segments(tmp_path, 10_000)
    files.append([record(b"4")])
    whole = [b"1" * 100, b"2" * 100][: 1 if zeroed > 100 else 2]
    assert (payloads(files), files.damaged_bytes) == ([*whole, b"4"], 0)


def test_a_position_that_a_reader_has_passed_is_never_used_again(tmp_path):
    _, last = Segments(tmp_path, 10_000).append([record(b"1" * 100), record(b"2" * 100)])
    [path] = tmp_path.glob("*.log")
    path.write_bytes(path.read_bytes()[:-50])
    assert Journal(tmp_path, 160_000).resume("reader", last.end) == last.end
    files = Segments(tmp_path, 10_000)
    files.append([record(b"3")])
    assert files.read(list(files.scan(last.end, files.end))) == [b"3"]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")], ids=["deleted", "emptied"])
def test_a_file_that_someone_removes_costs_only_its_own_records(tmp_path, harm):
    files = Segments(tmp_path, 10_000)
    [lost] = files.append([record(b"1" * 100)])
    harm(*tmp_path.glob("*.log"))
    files.append([record(b"2")])
    assert (payloads(files), files.damaged_bytes) == ([b"2"], lost.end)
    assert files.read([lost]) == [b""]
    assert payloads(Segments(tmp_path, 10_000)) == [b"2"]


def test_what_a_failed_write_left_behind_displaces_no_record(tmp_path):
    files = Segments(tmp_path, 10_000)
    next(tmp_path.glob("*.log")).write_bytes(b"half a record")
    files.append([record(b"1")])
    assert payloads(files) == [b"1"]


@pytest.mark.parametrize("offset", [0, 9, 60])
def test_damage_in_the_middle_costs_one_record(tmp_path, offset):
    entries = Segments(tmp_path, 10_000).append([record(digit * 100) for digit in (b"1", b"2", b"3")])
    [path] = tmp_path.glob("*.log")
    data = bytearray(path.read_bytes())
    data[entries[1].position + offset] ^= 0xFF
    path.write_bytes(data)
    files = Segments(tmp_path, 10_000)
    assert list(filter(None, payloads(files))) == [b"1" * 100, b"3" * 100]
    assert files.damaged_bytes >= 100


def test_only_what_every_reader_has_passed_is_deleted(tmp_path):
    async def scenario():
        journal = Journal(tmp_path, 16_000)
        journal.cursors |= {"fast": 0, "slow": 0}
        writing = asyncio.create_task(journal.run())
        for number in range(6):
            await journal.append(record(bytes([number]) * 1000))
        kept = []
        for name, position in (("fast", journal.end), ("slow", journal.end // 2), ("slow", journal.end)):
            journal.move_cursor(name, position)
            while journal._work.is_set() or not journal._work._waiters:  # until it has nothing left to do
                await asyncio.sleep(0.01)
            kept.append([payload[0] for payload in payloads(journal.files)])
        writing.cancel()
        return kept

    assert asyncio.run(scenario()) == [[0, 1, 2, 3, 4, 5], [3, 4, 5], []]


def test_downtime_and_a_changed_clock_do_not_pass_for_silence():
    clock = Clock(100)
    assert [clock.follow(time) for time in (5000, 5001, 5000.5, 5002, 90_000, 10, 11)] == [
        100,
        101,
        101,
        102,
        104,
        104,
        105,
    ]
