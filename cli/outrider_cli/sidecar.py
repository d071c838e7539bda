"""Starts the sidecar's parts, and stops them in the order that loses nothing."""

import asyncio
import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from itertools import count

import uvloop

from outrider_access.guard import Guard
from outrider_access.listeners import ListenError
from outrider_access.secrets import UnusableSecret
from outrider_cli.config import Settings
from outrider_cli.data_directory import locked
from outrider_cli.diagnosis import Diagnosis
from outrider_cli.errors import Problem
from outrider_cli.http_server import HttpServer
from outrider_cli.outcome_log import attach_outcome_log
from outrider_cli.reloading import Reloader
from outrider_control.control import Control
from outrider_control.ports import Ports
from outrider_control.sdks import Sdks
from outrider_control.service import ControlService
from outrider_core import catalogue
from outrider_receiver.otlp.grpc_listener import grpc_listener
from outrider_receiver.otlp.http_listener import HttpListener
from outrider_receiver.receiver import Receiver
from outrider_store import retention
from outrider_store.database import StoreError
from outrider_store.store import Store
from outrider_web import active, orders, outcomes, pages, reports, streams, trajectories
from outrider_web.app import create_app

log = logging.getLogger("outrider")

_DRAIN_SECONDS = 5
_M_ARENA_MAX = -8
_PRUNE_EVERY = 60

# Runs beside the sidecar once that is ready, until it is cancelled.
Companion = Callable[["Sidecar"], Coroutine[None, None, None]]


class Sidecar:
    def __init__(self, configuration: Reloader) -> None:
        self.settings = settings = configuration.first
        self.guard = guard = Guard(settings, settings.data_dir)
        self.store = store = Store(settings.store, settings.data_dir)
        sdks = Sdks()
        self.receiver = receiver = Receiver(settings, settings, store, settings.data_dir, vouched=sdks.by_trace)
        intake, pipeline, health = receiver.intake, receiver.pipeline, receiver.health
        ports = Ports(intake.append_live, pipeline.assembled, pipeline.saved, receiver.count)
        self.control = control = Control(settings, store, guard, sdks, ports)
        pipeline.assembler.on_change = control.review
        pipeline.consumers.append(control.budgets)
        receiver.counters.never_folded = control.budgets.named_agents
        self.outcomes = attach_outcome_log(settings, store, receiver)
        self._configuration = configuration
        self._ready = False
        self._store_bytes = 0
        health.gauges += [control.readings, lambda: [(catalogue.STORE_BYTES, (), self._store_bytes)]]

        limit, tls, diagnosis = (
            settings.max_request_size,
            settings.tls,
            Diagnosis(receiver, control, store, configuration),
        )
        routers = [
            trajectories.routes(store, settings),
            streams.routes(store, settings),
            active.routes(store, settings, control.budgets),
            pages.routes(guard, settings.grafana.url, settings.grafana.tempo_uid),
            orders.routes(control, store),
            outcomes.routes(self.outcomes, control, pipeline.saved),
            reports.routes(store, diagnosis.run),
        ]
        web = create_app(guard, settings.web, receiver.exposition.scrape, lambda: self._ready, routers)
        otlp = HttpListener(intake, guard, settings.otlp_http, limit, health).app
        self._http = [
            HttpServer(otlp, settings.otlp_http, "--otlp-http", tls),
            HttpServer(web, settings.web, "--web", tls),
        ]
        self._otlp_grpc = grpc_listener(intake, guard, settings.otlp_grpc, tls, limit, health)
        self._control_grpc = ControlService(control, guard, settings.control).server(tls)

    def _reconfigure(self, settings: Settings) -> None:
        self.receiver.pipeline.reader.reprice(settings.prices)
        self.control.reconfigure(settings)
        self.outcomes.reconfigure(settings)

    async def run(self, companion: Companion | None) -> None:
        stop = asyncio.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
        receiver = self.receiver
        # A fault in any part ends the process: a restart loses nothing, and a half-working sidecar might.
        async with asyncio.TaskGroup() as tasks:
            journal = tasks.create_task(receiver.journal.run())
            pipeline = tasks.create_task(receiver.pipeline.run())
            sampling = tasks.create_task(receiver.sample())
            reloading = self._configuration.run(self._reconfigure)
            periodic = (receiver.forwarder.run(), self.control.run(), reloading, self._prune(), _collect_garbage())
            chores = [tasks.create_task(work) for work in periodic]
            chores.append(tasks.create_task(self.guard.secrets.follow_files()))
            chores.append(tasks.create_task(self.outcomes.run()))
            listeners = [tasks.create_task(server.run_until_told()) for server in self._http]
            await asyncio.gather(self._otlp_grpc.start(), self._control_grpc.start())
            while not all(server.started for server in self._http):
                await asyncio.sleep(0.005)
            self._announce()
            if companion:
                chores.append(tasks.create_task(companion(self)))

            await stop.wait()
            log.info("stopping")
            self._ready = False
            for chore in chores:
                chore.cancel()
            for server in self._http:
                server.should_exit = True
            await asyncio.gather(*listeners, self._otlp_grpc.stop(2), self._control_grpc.stop(0))
            receiver.pipeline.stop()
            with suppress(TimeoutError):
                await asyncio.wait_for(pipeline, _DRAIN_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(receiver.finish_sampling(), _DRAIN_SECONDS)
            sampling.cancel()
            await receiver.forwarder.close(_DRAIN_SECONDS)
            journal.cancel()
        self.store.database.close()

    def _announce(self) -> None:
        settings = self.settings
        self._ready = True
        log.info(
            "OTLP on %s (gRPC) and %s (HTTP); data in %s", settings.otlp_grpc, settings.otlp_http, settings.data_dir
        )
        log.info("ready: metrics at %s://%s/metrics", "https" if settings.tls else "http", settings.web.local)

    async def _prune(self) -> None:
        while True:
            try:
                self._store_bytes = await asyncio.to_thread(
                    retention.prune, self.store.database, self.settings.store, time.time()
                )
            except StoreError as error:
                log.warning("cannot delete old trajectories: %s", error)
            await asyncio.sleep(_PRUNE_EVERY)


async def _collect_garbage() -> None:
    """By the clock, not by allocations: spans make no cycles, and under load the collector would walk them all."""
    gc.freeze()
    gc.disable()
    for second in count(1):
        await asyncio.sleep(1)
        gc.collect(2 if second % 600 == 0 else 1 if second % 10 == 0 else 0)


def serve(configuration: Reloader, companion: Companion | None = None) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    for name in ("outrider", "outrider_receiver", "outrider_control"):
        logging.getLogger(name).setLevel(logging.INFO)
    os.umask(0o077)
    # Threads hand the GIL back this soon, so that a stop does not wait for a save.
    sys.setswitchinterval(0.0005)

    if platform.libc_ver()[0] == "glibc":
        # Otherwise each thread that has once handled a large request keeps that much memory for itself.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)

    async def main() -> None:
        try:
            sidecar = Sidecar(configuration)
        except (ListenError, StoreError, UnusableSecret) as error:
            raise Problem(str(error)) from None
        await sidecar.run(companion)

    with locked(configuration.first.data_dir):
        uvloop.run(main())
