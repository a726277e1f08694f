"""The call that a report is about, as the learner and the call's conversation need it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from tokensvc.calibration.fragments import content_of
from tokensvc.calibration.observations import Outcome
from tokensvc.calibration.sample import Sample, add_counts
from tokensvc.checks.cache import CachePrefix
from tokensvc.checks.turns import SentTurn, TurnRecord
from tokensvc.counting import measure
from tokensvc.counting.measure import Measure
from tokensvc.errors import InvalidInputError
from tokensvc.formats import FORMATS, Prompt
from tokensvc.formats.prompt import digest_of
from tokensvc.formats.usage import Usage
from tokensvc.schemas.fields import FeedbackFields
from tokensvc.schemas.replies import Fit
from tokensvc.service.breakdown import break_down
from tokensvc.service.reported_turn import ReportedMessage, ReportedTurn, as_key, conversation_named
from tokensvc.service.route import Route
from tokensvc.service.subjects import Caller, prompt_of, subjects_in


class Origin(NamedTuple):
    """What a log or the proxy knows of a call, beyond the fields of feedback."""

    at: int | None = None  # when it was logged
    is_logged: bool = False
    is_partial: bool = False  # its tools or system text are missing
    only_counted: bool = False  # by a count endpoint
    agent: str | None = None
    fitted: Fit | None = None
    on_cache_drop: Callable[[], None] | None = None

    def time(self, now: int) -> int:
        return min(self.at or now, now)


class ReportedCall:
    """Measured before the route is locked, and again only if its profile has changed by then."""

    def __init__(self, fields: FeedbackFields, caller: Caller, route: Route, origin: Origin, now: int) -> None:
        self.fields, self.caller, self.origin, self.now = fields, caller, origin, now
        self.prompt: Prompt | None = prompt_of(fields) if subjects_in(fields) else None
        self._profile = route.profile
        self.measured: Measure | None = measure(self.prompt, route.profile) if self.prompt else None
        self._sample: Sample | None = None
        self._prefix = None if self.prompt is None or self.is_held_by_provider else self._prefix_of(self.prompt)

    @property
    def is_held_by_provider(self) -> bool:
        return self.measured is not None and self.measured.held_by_provider

    def sample(self, route: Route) -> Sample:
        if self.prompt is None or self.measured is None:
            self._sample = Sample.of_raw(self.fields.get("raw") or 0, route.profile)
            return self._sample
        if route.profile != self._profile:
            self.measured = measure(self.prompt, route.profile)
        self._sample = replace(route.sample(self.prompt, self.measured), is_partial=self.origin.is_partial)
        return self._sample

    def fragments(self) -> tuple[dict[str, float] | None, int]:
        if self.prompt is None or self.measured is None:
            return None, 0
        sections = ("messages", "system") if FORMATS[self.prompt.format].system_is_a_message else ("messages",)
        blocks = [block for block in self.measured.blocks if block.section in sections]
        return content_of(add_counts({}, blocks), "text", "media"), len(blocks)

    def as_turn(
        self, route: Route, outcome: Outcome, size: int | None, usage: Usage | None, sent_at: int | None = None
    ) -> ReportedTurn | None:
        """A refusal has no `usage`. None if nothing tells which conversation it belongs to."""
        name, id = conversation_named(self.fields.get("conversation")), self.fields.get("id")
        messages = self._messages()
        if self.origin.only_counted or not (name or messages):
            return None
        sample = self._sample or self.sample(route)
        predicted = 0
        if self._prefix or sample.raw:
            client = self.caller.client
            predicted = outcome.predicted or round(route.state.predict(sample, route.profile, client).estimate)
        breakdown = None
        if self._prefix and self.prompt and self.measured:
            breakdown, _ = break_down(route, self.prompt, self.measured, sample, size or predicted, detail=False)
        limit = route.state.limit(route.profile, self.caller.client, self.now, self.caller.editor_limit)
        limits = [limit.max_input(sample.reserved_output)] if limit else []
        limits += [self.prompt.context_window] if self.prompt and self.prompt.context_window else []
        cache = Usage() if usage is None or usage.is_sum else usage
        record = TurnRecord(
            at=min(sent_at or self.now, self.origin.time(self.now)),
            model=route.key.model,
            gateway=route.key.gateway,
            is_timed=self.origin.at is not None or not self.origin.is_logged,
            is_partial=self.origin.is_partial,
            agent=self.origin.agent,
            fitted=self.origin.fitted,
            refused=usage is None,
            prompt_tokens=size,
            predicted=predicted or None,
            max_input_tokens=min(limits, default=None),
            breakdown=breakdown,
            cache_reads=cache.cache_read_tokens,
            cache_writes=cache.cache_write_tokens,
            caches_for_an_hour=cache.caches_for_an_hour,
        )
        call = None if id is None else as_key(digest_of((*route.key, str(id), record.refused)))
        turn = SentTurn(record, self._prefix, round(sum(message.tokens for message in messages)))
        return ReportedTurn(turn, name, call, self.now, messages)

    def _prefix_of(self, prompt: Prompt) -> CachePrefix:
        try:
            prefix = CachePrefix.of(prompt, self.fields.get("request") or {})
        except InvalidInputError:  # a Python caller's request may hold an SDK's objects, in keys that count for nothing
            prefix = CachePrefix.of(prompt, {})
        return replace(prefix, model=self.caller.key.model)

    def _messages(self) -> list[ReportedMessage]:
        if self._prefix is None or self.prompt is None or self.measured is None:
            return []
        blocks = [block for block in self.measured.blocks if block.section == "messages"]
        return [
            ReportedMessage(digest, message.role == "assistant", block.counts.get("text", 0.0))
            for (_, digest), message, block in zip(self._prefix.messages, self.prompt.messages, blocks, strict=True)
        ]
