"""Has a model grade records, off the ingest path and within a daily spend that all replicas share."""

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import httpx2

from outrider_core import catalogue
from outrider_core.catalogue import Reading
from outrider_core.dialects.values import MAX_COUNT, as_name
from outrider_core.prices.book import PriceBook, provider_at
from outrider_core.retry_after import retry_after
from outrider_core.settings import PriceSettings
from outrider_core.step import Usage
from outrider_core.words import DAY
from outrider_outcomes.judge_trace import JudgeCall
from outrider_outcomes.rubric import Examiner, Nonsense
from outrider_outcomes.settings import JudgeSettings
from outrider_outcomes.threads import in_thread
from outrider_store.database import Database, StoreError
from outrider_store.outcome_arrivals import Remark, remark_id
from outrider_store.outcome_judging import Case, Docket

log = logging.getLogger(__name__)

# Takes an OTLP request and its tenant.
Report = Callable[[bytes, str], Awaitable[object]]
RESULTS = ("scored", "nonsense", "timeout", "rate_limited", "unavailable", "capped")
_IDLE_SECONDS, _STATE_EVERY = 1, 5
_CLAIM_MARGIN = 60
_LONGEST_PAUSE, _LONGEST_RETRY = 300, 6 * 3_600
_CAPPED_PAUSE, _CAPPED_RETRY = 15, 60
_LARGEST_ANSWER, _COMPLAINT_BYTES = 4 * 2**20, 4_096
# What a chat template adds to the messages.
_TEMPLATE_TOKENS = 100


class _Failure(Exception):
    def __init__(self, result: str, why: str, may_cost: bool = False, retry_after: float = 0) -> None:
        super().__init__(why)
        self.result, self.may_cost, self.retry_after = result, may_cost, retry_after


class Judge:
    def __init__(self, settings: JudgeSettings, prices: PriceSettings, database: Database, report: Report) -> None:
        self._settings = settings
        self._examiner = Examiner(settings)
        self._docket = Docket(database)
        self._report = report
        url = httpx2.URL(str(settings.endpoint))
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        self._results = Counter(dict.fromkeys(RESULTS, 0))
        self._failures, self._paused_until, self._last_trouble = 0, 0.0, ""
        self._waiting, self._spent = 0, 0.0
        self.reprice(prices)

    def reprice(self, prices: PriceSettings) -> None:
        self._prices, self._assumed = PriceBook(prices), prices.assumed

    def readings(self) -> Iterator[Reading]:
        yield from ((catalogue.JUDGE_CALLS, (result,), count) for result, count in self._results.items())
        yield catalogue.JUDGE_BACKLOG, (), self._waiting
        yield catalogue.JUDGE_SPENT, (), self._spent
        yield catalogue.JUDGE_LIMIT, (), self._settings.usd_per_day

    async def run(self) -> None:
        async with httpx2.AsyncClient(timeout=None) as client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_at(self._read_state))
            for _ in range(self._settings.concurrency):
                tasks.create_task(self._keep_at(lambda: self.judge_one(client)))

    async def _keep_at(self, work: Callable[[], Awaitable[float]]) -> None:
        """The work says how long to rest after it."""
        while True:
            try:
                rest = await work()
            except StoreError as error:
                rest = _STATE_EVERY
                self._note_trouble(f"the store fails: {error}")
            except Exception:
                rest = _CLAIM_MARGIN
                log.exception("a fault in the judge")
            await asyncio.sleep(rest)

    async def _read_state(self) -> float:
        self._waiting, self._spent = await in_thread(self._docket.state, time.time())
        return _STATE_EVERY

    async def judge_one(self, client: httpx2.AsyncClient) -> float:
        """Returns how long to rest."""
        settings, docket, now = self._settings, self._docket, time.time()
        if now < self._paused_until:
            return self._paused_until - now
        case = await in_thread(docket.claim, now, settings.timeout_seconds + _CLAIM_MARGIN)
        if case is None:
            return _IDLE_SECONDS
        body = json.dumps(self._examiner.question(case.request, case.response), ensure_ascii=False).encode()
        # No token is shorter than a byte, so calls in flight cannot carry the spend past the cap.
        day, reserved = int(now // DAY), self._cost(Usage(len(body) + _TEMPLATE_TOKENS, settings.max_tokens), "")
        if not await in_thread(docket.reserve, day, reserved, settings.usd_per_day):
            await in_thread(docket.postpone, case, now + _CAPPED_RETRY, case.attempts)
            self._results["capped"] += 1
            self._note_trouble("another call could pass today's outcomes.judge.usd_per_day")
            return _CAPPED_PAUSE

        call, failure, grades = JudgeCall(case.trace_id, settings.model, self._url.host), None, {}
        try:
            grades = self._examiner.grades(await self._ask(client, body, call))
        except Nonsense as nonsense:
            failure = _Failure("nonsense", str(nonsense), may_cost=True)
        except _Failure as failed:
            failure = failed
        may_cost = failure is None or failure.may_cost
        if may_cost:
            await self._report(call.as_request(case.environment, failure.result if failure else ""), case.tenant)
        if failure:
            await in_thread(docket.postpone, case, self._fail(case, failure), case.attempts + 1)
        else:
            await in_thread(docket.close, case, self._scores(case, grades), time.time())
            self._results["scored"] += 1
            self._failures, self._last_trouble = 0, ""
        # A call that may have been served, and whose usage is unknown, keeps all that was reserved for it.
        if call.usage or not may_cost:
            cost = self._cost(call.usage, call.answered_by) if call.usage else 0
            await in_thread(docket.correct, day, cost - reserved)
        return 0

    def _cost(self, usage: Usage, answered_by: str) -> float:
        if tariff := self._prices.find(self._settings.model, answered_by, provider_at(self._url.host)):
            return tariff.price(usage, time.time_ns())[0]
        return ((usage.input or 0) * self._assumed.input + (usage.output or 0) * self._assumed.output) / 1e6

    async def _ask(self, client: httpx2.AsyncClient, body: bytes, call: JudgeCall) -> object:
        """Returns the model's words, and notes in `call` what they used."""
        answer, headers = bytearray(), {"traceparent": call.traceparent, "content-type": "application/json"}
        if key := self._settings.api_key and self._settings.api_key.get_secret_value().strip():
            headers["authorization"] = f"Bearer {key}"
        try:
            async with (
                asyncio.timeout(self._settings.timeout_seconds),
                client.stream("POST", self._url, content=body, headers=headers) as reply,
            ):
                if not reply.is_success:
                    result = "rate_limited" if reply.status_code == 429 else "unavailable"
                    why = f"the endpoint answered {reply.status_code}"
                    if reply.status_code == 400:
                        why += self._examiner.heed(await anext(reply.aiter_bytes(_COMPLAINT_BYTES), b""))
                    seconds = min(retry_after(reply.headers, time.time()), _LONGEST_RETRY)
                    raise _Failure(result, why, retry_after=seconds)
                async for chunk in reply.aiter_bytes():
                    answer += chunk
                    if len(answer) > _LARGEST_ANSWER:
                        raise Nonsense("the answer does not end")
        except httpx2.ConnectError as error:
            raise _Failure("unavailable", f"cannot connect to {self._url.host}: {error}") from None
        except TimeoutError:
            raise _Failure("timeout", "no answer within outcomes.judge.timeout_seconds", may_cost=True) from None
        except httpx2.HTTPError as error:
            raise _Failure("unavailable", f"the connection broke: {type(error).__name__}", may_cost=True) from None
        return _read_completion(answer, call)

    def _scores(self, case: Case, grades: dict[str, tuple[float, str]]) -> list[Remark]:
        judge, version = as_name(self._settings.model), self._examiner.version
        graded = Remark(b"", "score", time.time_ns(), case.trace_id, judge=judge, version=version)
        return [
            graded._replace(id=remark_id(case.trace_id, judge, version, name), name=name, score=score, text=reason)
            for name, (score, reason) in grades.items()
        ]

    def _fail(self, case: Case, failure: _Failure) -> float:
        """Holds back all calls for a while. Returns when to try this record again."""
        now = time.time()
        self._results[failure.result] += 1
        self._failures += 1
        self._paused_until = now + max(_doubled(0.5, self._failures, _LONGEST_PAUSE), failure.retry_after)
        self._note_trouble(str(failure))
        return now + max(_doubled(1, case.attempts, _LONGEST_RETRY), failure.retry_after)

    def _note_trouble(self, trouble: str) -> None:
        if trouble != self._last_trouble:
            log.warning("the judge leaves records unscored, and will try again: %s", trouble)
        self._last_trouble = trouble


def _doubled(seconds: float, times: int, longest: float) -> float:
    return min(seconds * (1 << min(times, 30)), longest)


def _read_completion(answer: bytearray, call: JudgeCall) -> object:
    try:
        completion = json.loads(answer)
        call.usage = _read_usage(completion.get("usage"))
        call.answered_by, call.response_id = (
            as_name(completion.get(key)).encode(errors="replace").decode() for key in ("model", "id")
        )
        choice = completion["choices"][0]
        if choice.get("finish_reason") == "length" and not choice["message"].get("content"):
            raise Nonsense("the model used up outcomes.judge.max_tokens before it answered")
        return choice["message"]["content"]
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise Nonsense("the answer is not a chat completion") from None


def _read_usage(usage: Any) -> Usage | None:
    try:
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        tokens_in, tokens_out, cached = int(usage["prompt_tokens"]), int(usage["completion_tokens"]), int(cached)
    except ValueError, LookupError, TypeError, AttributeError, OverflowError:
        return None
    is_sound = 0 <= cached <= tokens_in and 0 < tokens_in < MAX_COUNT and 0 <= tokens_out < MAX_COUNT
    return Usage(tokens_in, tokens_out, cached) if is_sound else None
