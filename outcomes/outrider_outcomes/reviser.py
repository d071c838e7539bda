"""Brings records up to date with their spans, log events and remarks. Any replica may do so, any number of times."""

import logging
from collections.abc import Sequence
from zlib import crc32

from sqlalchemy import Connection

from outrider_core.content import ContentReader
from outrider_core.settings import CoreSettings
from outrider_outcomes.checks import Checks
from outrider_outcomes.counting import Tally
from outrider_outcomes.exchange import Exchange
from outrider_outcomes.feedback import ASKED_AGAIN, signal_score
from outrider_outcomes.rubric import Examiner
from outrider_outcomes.settings import OutcomeSettings
from outrider_outcomes.text import storable
from outrider_store.database import Database
from outrider_store.outcome_arrivals import ROW_BYTES, Logged, Remark, add_remarks, remark_id
from outrider_store.outcome_erasure import forget_remarks_and_logs
from outrider_store.outcome_judging import enqueue
from outrider_store.outcome_revisions import NO_TEXTS, Evidence, Head, Revision, Texts, has_work
from outrider_store.outcome_tallies import add_tally

log = logging.getLogger(__name__)

_BATCH = 512
# In bytes. "Yes" and "go on" come again and again in a healthy conversation.
_SHORTEST_REPEAT = 12
# A longer request was pasted, and comes again letter for letter.
_LONGEST_TYPED = 500


class Reviser:
    def __init__(self, database: Database, writer: str, settings: OutcomeSettings, core: CoreSettings) -> None:
        self._database = database
        self._writer = writer
        self._core = core
        self._reader = ContentReader(core)
        self._checks = Checks(settings)
        self._examiner = settings.judge and Examiner(settings.judge)
        self._repeat_score = signal_score(ASKED_AGAIN, settings)

    def revise_some(self, now: float) -> int:
        """Returns how many it revised."""
        with self._database.reading() as connection:
            if not has_work(connection):
                return 0
        with self._database.writing() as connection:
            revision, tally = Revision(connection, _BATCH), Tally()
            heads = revision.heads
            texts, changed = self._revise_texts(connection, revision, tally, now)
            forget_remarks_and_logs(
                connection, [head.id for head in heads if head.erased or not self._core.keeps_content(head.service)]
            )
            # In this order, so that none is marked and not read.
            uncounted, remarks = revision.mark_counted(), revision.remarks()
            rows, asked = [], []
            for head in heads:
                own = remarks.get(head.id, ())
                for remark in own:
                    if remark.id in uncounted:
                        tally.add_remark(head, remark)
                rows.append(row := _summed_up(head, texts.get(head.number, NO_TEXTS), own))
                if row[2] is not None and head.number in changed:
                    asked.append(head.number)
            revision.save_heads(rows)
            add_remarks(connection, [self._repeat(trace_id, now) for trace_id in revision.asked_again(asked)], now)
            revision.seek_session_remarks()
            if counts := tally.packed():
                add_tally(connection, self._writer, counts, now)
        return len(heads)

    def _revise_texts(
        self, connection: Connection, revision: Revision, tally: Tally, now: float
    ) -> tuple[dict[int, Texts], dict[int, Texts]]:
        """Returns all their texts, and those that changed. Once its trajectory is gone, a text stays as it is."""
        before, logged = revision.texts(), revision.logged()
        changed, to_judge, examiner = {}, [], self._examiner
        to_read = [head for head in revision.heads if (head.due or head.id in logged) and not head.erased]
        for head, stored in revision.evidence(to_read):
            old = before.get(head.number, NO_TEXTS)
            lines = logged.get(head.id, ()) if logged and self._core.keeps_content(head.service) else ()
            request, response = self._read(head, stored, lines, old)
            if request is None and response is None:
                continue
            if (new := Texts(request, response, self._checks.of(head, response))) == old:
                continue
            changed[head.number] = new
            counted = {check.name for check in old.checks}
            tally.add_checks(head, tuple(c for c in new.checks if c.name not in counted) if counted else new.checks)
            if examiner and request and response and new[:2] != old[:2] and examiner.takes(head, request):
                to_judge.append(head.number)
        revision.save_texts(changed)
        enqueue(connection, to_judge, now)
        return before | changed, changed

    def _read(
        self, head: Head, stored: Evidence, logged: Sequence[Logged], old: Texts
    ) -> tuple[str | None, str | None]:
        try:
            exchange = Exchange(self._reader, stored.steps(), stored.span, logged)
            request, response = exchange.request(), exchange.response()
        except Exception:
            # One damaged record must not hold up the rest. A fault of the store fails the next statement too.
            log.exception("cannot read the request and the response of trajectory %s", head.id.hex())
            return old.request, old.response
        if request is None and response is None:  # log events are not kept as long as a trajectory
            return old.request, old.response
        return request and storable(request), response and storable(response)

    def _repeat(self, trace_id: bytes, now: float) -> Remark:
        unique = remark_id(trace_id, ASKED_AGAIN)
        return Remark(unique, "inferred", int(now * 1e9), trace_id, name=ASKED_AGAIN, score=self._repeat_score)


def _summed_up(head: Head, texts: Texts, remarks: Sequence[Remark]) -> tuple[int, float | None, int | None, int]:
    request, response = (texts.request or "").encode(), (texts.response or "").encode()
    scores, size = [check.score for check in texts.checks], len(request) + len(response) + 80
    for remark in remarks:
        size += ROW_BYTES + len(remark.text.encode())
        if remark.score is not None:
            scores.append(remark.score)
    fingerprint = None
    if head.session_id and len(request) >= _SHORTEST_REPEAT:
        if len(request) < _LONGEST_TYPED:
            request = request.lower().translate(None, b" \t\r\n?!").rstrip(b".")
        # It is compared with a few neighbours only, so 32 bits will do.
        fingerprint = crc32(request, crc32(f"{head.environment}/{head.tenant}/{head.agent_id}".encode()))
    return head.number, min(scores, default=None), fingerprint, size
