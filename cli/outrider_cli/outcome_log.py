"""Joins the outcome log to the receiver, which it may not import."""

import asyncio
from contextlib import suppress

from outrider_cli.config import Settings
from outrider_outcomes.log import OutcomeLog
from outrider_receiver.otlp.refusals import Busy
from outrider_receiver.receiver import Receiver
from outrider_receiver.records import Signal
from outrider_store.store import Store


def attach_outcome_log(settings: Settings, store: Store, receiver: Receiver) -> OutcomeLog:
    async def report(request: bytes, tenant: str) -> None:
        """The judge waits for room, like any sender: its cost must show."""
        while True:
            with suppress(Busy):
                await receiver.intake.export(Signal.TRACES, request, tenant, "judge")
                return
            await asyncio.sleep(1)

    log = OutcomeLog(settings.outcomes, settings, store, receiver.journal.files.name, receiver.counters, report)
    receiver.pipeline.event_readers.append(log.read)
    receiver.pipeline.consumers.append(log)
    receiver.health.gauges.append(log.readings)
    return log
