"""Starts the sidecar's parts, and stops them in the order that loses nothing."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial

from outrider_access.guard import Guard
from outrider_cli.config import Settings
from outrider_cli.diagnosis import Diagnosis
from outrider_cli.http_server import HttpServer
from outrider_cli.last_scrapes import LastScrapes
from outrider_cli.outcome_log import attach_outcome_log
from outrider_cli.reloading import Reloader
from outrider_control.control import Control
from outrider_control.ports import Ports
from outrider_control.sdks import Sdks
from outrider_control.service import ControlService
from outrider_receiver.otlp.grpc_listener import grpc_listener
from outrider_receiver.otlp.http_listener import HttpListener
from outrider_receiver.receiver import Receiver
from outrider_store.database import StoreError
from outrider_store.membership import Superseded
from outrider_store.pruning import Pruner
from outrider_store.store import Store
from outrider_web import active, orders, outcomes, pages, reports, streams, trajectories
from outrider_web.app import create_app

log = logging.getLogger("outrider")

_DRAIN_SECONDS = 5
# A replica's disk may never be back, so it drains for as long as it gets anywhere.
_STALLED_SECONDS, _LONGEST_DRAIN = 15, 3_600

# Runs beside the sidecar once that is ready, until it is cancelled.
Companion = Callable[["Sidecar"], Coroutine[None, None, None]]


class Sidecar:
    def __init__(self, configuration: Reloader) -> None:
        self.settings = settings = configuration.first
        self.guard = guard = Guard(settings, settings.data_dir)
        self.store = store = Store(settings.store, settings.data_dir)
        sdks = Sdks()
        vouched = sdks if store.is_shared else sdks.by_trace
        self.receiver = receiver = Receiver(settings, settings, store, settings.data_dir, vouched)
        intake, pipeline, health = receiver.intake, receiver.pipeline, receiver.health
        with_mail = partial(pipeline.saved, with_mail=True)
        ports = Ports(
            intake.append_live,
            pipeline.assembled,
            pipeline.saved,
            with_mail,
            pipeline.assembler.is_open,
            receiver.count,
        )
        self.control = control = Control(
            settings, store, pipeline.sharing.roster, guard, sdks, ports, settings.data_dir
        )
        pipeline.assembler.on_change = control.review
        pipeline.preparations.append(control.budgets.prepare)
        pipeline.consumers.append(control.budgets)
        pipeline.sharing.followers.append(control.budgets.follow_others)
        receiver.counters.never_folded = control.budgets.named_agents
        self.outcomes = attach_outcome_log(settings, store, receiver)
        self._configuration = configuration
        self._ready = self._is_stopping = False
        self._opened = asyncio.Event()
        self._pruner = Pruner(store, self.outcomes.prune, settings.outcomes.max_size)
        health.gauges += [control.readings, self._pruner.readings]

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
        self._scrapes = LastScrapes(receiver.exposition)
        web = create_app(guard, settings.web, self._scrapes.scrape, lambda: self._ready, routers)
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
            pipeline = tasks.create_task(self._unless_superseded(self._assemble()))
            among_replicas = tasks.create_task(self._unless_superseded(self._join_replicas()))
            if self.store.was_there_at_start:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._await_opening(), _STALLED_SECONDS)
            sampling = tasks.create_task(receiver.sample())
            reloading = self._configuration.run(self._reconfigure)
            periodic = (receiver.forwarder.run(), self.control.run(), reloading, self._pruner.run())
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
            scrapers = self._scrapes.regulars() if self.control.peers.about else {}
            self._ready, self._is_stopping = False, True
            for chore in chores:
                chore.cancel()
            for server in self._http:
                server.should_exit = True
            await asyncio.gather(*listeners, self._otlp_grpc.stop(2), self._control_grpc.stop(0))
            patience = _LONGEST_DRAIN if self.store.is_shared and await self._drain() else _DRAIN_SECONDS
            receiver.pipeline.stop()
            with suppress(TimeoutError):
                await asyncio.wait_for(pipeline, min(patience, _STALLED_SECONDS))
            among_replicas.cancel()
            if self.store.is_shared and not pipeline.cancelled():
                with suppress(TimeoutError, StoreError):
                    await asyncio.wait_for(receiver.pipeline.sharing.roster.leave(), _DRAIN_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(receiver.finish_sampling(), patience)
            sampling.cancel()
            await receiver.forwarder.close(_LONGEST_DRAIN if self.store.is_shared else _DRAIN_SECONDS)
            journal.cancel()
        self.store.database.cut_connections()
        self.store.database.close()
        if scrapers:
            receiver.health.gauges.clear()  # its open trajectories are another replica's by now
            only_metrics = create_app(self.guard, self.settings.web, self._scrapes.scrape, lambda: False, [])
            await self._scrapes.serve(HttpServer(only_metrics, self.settings.web, "--web", self.settings.tls), scrapers)

    async def _assemble(self) -> None:
        if not self.store.was_there_at_start:
            log.error("%s cannot be used; spans are journaled and forwarded meanwhile", self.store.database.name)
            await self.receiver.pipeline.await_the_store()
        while not self._opened.is_set():
            try:
                await self.control.open()
                self._opened.set()
            except StoreError as error:
                log.error("the store fails, and will be tried again: %s", error)
                await asyncio.sleep(1)
        await self.receiver.pipeline.run()

    async def _await_opening(self) -> None:
        await self._opened.wait()
        if self.store.is_shared:
            await self.receiver.pipeline.sharing.roster.has_looked.wait()

    async def _join_replicas(self) -> None:
        if not self.store.is_shared:
            return
        pipeline = self.receiver.pipeline
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.store.listen())
            await self._opened.wait()
            for work in (
                pipeline.sharing.roster.run(),
                pipeline.sharing.follow_mail(pipeline.wake),
                self.control.join_replicas(),
            ):
                tasks.create_task(work)

    async def _unless_superseded(self, work: Coroutine[None, None, None]) -> None:
        """A replica that was taken for dead starts anew, as after a crash, which loses nothing."""
        try:
            await work
        except* Superseded:
            if not self.store.is_shared:
                log.error("another Outrider has opened %s; replicas need PostgreSQL", self.store.database.name)
                os._exit(1)
            if not self._is_stopping:
                log.warning("the other replicas took this one for dead and took over its trajectories; restarting")
                os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])

    async def _drain(self) -> bool:
        """Whether all of the journal is in the store."""
        pipeline, position = self.receiver.pipeline, -1
        while pipeline.position > position and self._opened.is_set():
            position = pipeline.position
            with suppress(TimeoutError):
                await asyncio.wait_for(pipeline.saved(), _DRAIN_SECONDS if pipeline.store_fails else _STALLED_SECONDS)
                return True
        log.error("the store is away, so spans stay in %s: start again on that directory", self.settings.data_dir)
        return False

    def _announce(self) -> None:
        settings = self.settings
        self._ready = True
        log.info(
            "OTLP on %s (gRPC) and %s (HTTP); data in %s", settings.otlp_grpc, settings.otlp_http, settings.data_dir
        )
        log.info("ready: the pages are at %s, and the metrics under /metrics", settings.local_url(settings.web))
