"""Scores that need no model."""

import re
from math import inf
from zlib import crc32

from outrider_core.redact import REDACTED
from outrider_core.words import Anomaly, Status
from outrider_outcomes.pattern import Pattern
from outrider_outcomes.settings import OutcomeSettings, Rule
from outrider_store.outcome_revisions import Check, Head

JUDGE = "rules"
_VERSION = "1"
_FAILED, _LOOP, _REDACTED = str(Status.FAILED), str(Anomaly.LOOP), REDACTED.decode()
# Only how a response begins: "I can't find that order" further on is an answer.
_REFUSAL = re.compile(
    r"(?:(?:I(?:['\u2019]| a)m )?sorry|I apologi[sz]e|unfortunately|as an AI[\w ]{0,20})?[,.!]? ?(?:but )?"
    r"I(?: can(?:['\u2019]t| ?not)| won['\u2019]t|(?:['\u2019]| a)m (?:unable|not able) to) "
    r"(?:help|assist|comply|fulfill?|answer)(?! but\b)",
    re.IGNORECASE,
)


def _verdicts(name: str, version: str = _VERSION) -> tuple[Check, Check]:
    return Check(name, 0.0, version), Check(name, 1.0, version)


_ANSWERED, _NO_REFUSAL, _NO_SECRET, _NO_LOOP = map(_verdicts, ("answered", "no_refusal", "no_secret", "no_loop"))


class _OwnRule:
    def __init__(self, name: str, rule: Rule) -> None:
        self.agent, self._longest = rule.agent, rule.max_characters or inf
        self._verdicts = _verdicts(name, f"{crc32(rule.model_dump_json().encode()):08x}")
        given = ((rule.matches, True), (rule.never_matches, False))
        self._patterns = [(Pattern(expression, for_text=True), wanted) for expression, wanted in given if expression]

    def check(self, response: str) -> Check:
        matches = all(pattern.is_in(response.encode()) is wanted for pattern, wanted in self._patterns)
        return self._verdicts[matches and len(response) <= self._longest]


class Checks:
    def __init__(self, settings: OutcomeSettings) -> None:
        self._built_in = settings.built_in_rules
        self._own = [_OwnRule(name, rule) for name, rule in settings.rules.items()]

    def of(self, head: Head, response: str | None) -> tuple[Check, ...]:
        """For a run that has content. A response that was not recorded is no fault, unless the run failed."""
        found = []
        if self._built_in and response:
            found = [_NO_REFUSAL[not _REFUSAL.match(response)], _NO_SECRET[_REDACTED not in response]]
        if self._built_in and (response is not None or head.status == _FAILED):
            found += [_ANSWERED[bool(response) and head.status != _FAILED], _NO_LOOP[_LOOP not in head.anomalies]]
        if self._own and response:
            found += [rule.check(response) for rule in self._own if rule.agent in (None, head.agent_id)]
        return tuple(found)
