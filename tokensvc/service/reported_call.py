"""Read a report: what was sent and what came back. All the slow work of a report is done here, before any lock."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.catalog import Profile
from tokensvc.checks.cache import CachePrefix
from tokensvc.conversations.reported_turn import Messages, Session
from tokensvc.counting import measure
from tokensvc.counting.measure import Measure
from tokensvc.errors import ContentionError, InvalidInputError
from tokensvc.feedback import ErrorReading, max_body_bytes, read_error
from tokensvc.formats import Prompt
from tokensvc.formats.streams import FULL_WINDOW
from tokensvc.formats.usage import Usage, read_usage
from tokensvc.schemas.fields import MAX_TOKENS, ErrorFields, FeedbackFields, UsageFields
from tokensvc.schemas.replies import Fit, SideCall
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service.store import Store
from tokensvc.service.subjects import Caller, caller_of, prompt_of, subjects_in, with_envelope

_ZERO = "a prompt size of zero means that the size was not reported"
_MIN_MILLISECONDS = 10**11  # March 1973, and in seconds the year 5138


class Origin(NamedTuple):
    """What a log or the proxy knows of a call, beyond the fields of feedback."""

    at: int | None = None  # when it was logged
    is_logged: bool = False
    is_partial: bool = False  # its tools or system text are missing
    only_counted: bool = False  # by a count endpoint
    session: Session = Session()
    fitted: Fit | None = None
    window: int | None = None  # that the agent worked with, which need not be the gateway's
    compacted: bool = False  # the agent summarized its history before this call
    side_call: SideCall | None = None
    lacks_prompt: bool = False  # so it is a turn and has a cost, but teaches nothing


LIVE = Origin()


class MeasuredRequest(Struct, frozen=True):
    prompt: Prompt
    profile: Profile
    measure: Measure
    prefix: CachePrefix | None  # None when the provider holds part of the input
    messages: Messages
    is_folded: bool = False  # `prompt` lacks older messages that the rest includes

    @classmethod
    def of(cls, fields: FeedbackFields, model: str, profile: Profile) -> "MeasuredRequest":
        prompt = prompt_of(fields)
        measured = measure(prompt, profile)
        if prompt.held_by:
            return cls(prompt, profile, measured, None, Messages())
        prefix = replace(_prefix_of(prompt, fields), model=model)
        return cls(prompt, profile, measured, prefix, Messages().extended(describe_messages(prefix, measured)))

    def under(self, profile: Profile) -> "MeasuredRequest":
        """A route's tokenizer can change between the measuring and the lock."""
        if profile == self.profile:
            return self
        if self.is_folded:
            raise ContentionError("a route's tokenizer was changed meanwhile")
        return replace(self, profile=profile, measure=measure(self.prompt, profile))


Measurer = Callable[[FeedbackFields, str, Profile], MeasuredRequest]


def describe_messages(prefix: CachePrefix, measured: Measure) -> list[tuple[bytes, bool, float]]:
    """As `Messages.extended` takes them."""
    blocks = [block for block in measured.blocks if block.section == "messages"]
    return [
        (digest, block.label == "assistant", block.counts.get("text", 0.0))
        for (_, digest), block in zip(prefix.messages, blocks, strict=True)
    ]


def receipt_digest(id: object, is_usage: bool) -> str:
    """By which the answer to a report is found again."""
    return sha256(f"{'usage' if is_usage else 'error'}:{valid_name(str(id), 'id')}".encode()).hexdigest()[:32]


class ReportedCall(Struct, frozen=True, kw_only=True):
    fields: FeedbackFields
    caller: Caller
    origin: Origin
    received_at: int
    outcome: Usage | ErrorReading
    request: MeasuredRequest | None = None
    id_digest: str | None = None
    sent_at: int | None = None
    max_body_bytes: int | None = None  # as far as an error about the whole body says

    @property
    def at(self) -> int:
        """When it happened, which for a logged call is long before it was received."""
        return min(self.origin.at or self.received_at, self.received_at)

    @property
    def teaches(self) -> bool:
        return isinstance(self.outcome, Usage) or self.was_refused or self.max_body_bytes is not None

    @property
    def was_refused(self) -> bool:
        return isinstance(self.outcome, ErrorReading) and self.outcome.kind == "context_overflow"


def read_usage_report(
    store: Store, given: Mapping[str, Any], origin: Origin = LIVE, measurer: Measurer = MeasuredRequest.of
) -> ReportedCall:
    fields = validated(with_envelope(given), UsageFields)
    caller = caller_of(fields, fields.get("request"))
    if not subjects_in(fields) and fields.get("raw") is None and not origin.lacks_prompt:
        raise InvalidInputError("text, message, request or raw", "one of them is required")
    usage = _usage_of(fields, caller.key.model)
    outcome = read_error(FULL_WINDOW) if usage.is_refusal else usage
    call = ReportedCall(fields=fields, caller=caller, origin=origin, received_at=store.now(), outcome=outcome)
    if usage.is_refusal:
        return _measured(store, call)
    return _measured(store, replace(call, sent_at=_sent_at(fields)), measurer)


def read_error_report(store: Store, given: Mapping[str, Any], origin: Origin = LIVE) -> ReportedCall:
    fields = validated(with_envelope(given), ErrorFields)
    caller, error, status = caller_of(fields, fields.get("request")), fields["error"], fields.get("status")
    if error is None:
        raise InvalidInputError("error", "must be the error's text or JSON, not null")
    subjects = [fields.get(name) for name in subjects_in(fields)]
    reading = read_error(error, status, subjects)
    call = ReportedCall(fields=fields, caller=caller, origin=origin, received_at=store.now(), outcome=reading)
    if reading.kind == "payload_too_large" and subjects and not origin.is_logged:
        call = replace(call, max_body_bytes=max_body_bytes(error, status, subjects))
    return _measured(store, call) if call.teaches else call


def _measured(store: Store, call: ReportedCall, measurer: Measurer = MeasuredRequest.of) -> ReportedCall:
    fields, id, request = call.fields, call.fields.get("id"), None
    if subjects_in(fields):
        request = measurer(fields, call.caller.key.model, store.routes.for_caller(call.caller).profile)
    digest = None if id is None else receipt_digest(id, isinstance(call.outcome, Usage))
    return replace(call, request=request, id_digest=digest)


def _prefix_of(prompt: Prompt, fields: FeedbackFields) -> CachePrefix:
    try:
        return CachePrefix.of(prompt, fields.get("request") or {})
    except InvalidInputError:  # a Python caller's request may hold an SDK's objects, in keys that count for nothing
        return CachePrefix.of(prompt, {})


def _usage_of(fields: UsageFields, model: str) -> Usage:
    stated, usage = fields.get("prompt_tokens"), fields.get("usage")
    if stated is None and usage is None:
        raise InvalidInputError("prompt_tokens or usage", "one of them is required")
    if stated is not None and usage is not None:
        raise InvalidInputError("prompt_tokens and usage", "send only one of them")
    if stated is not None:
        return Usage(prompt_tokens=int(stated), reason=None if stated else _ZERO)
    reading = read_usage(usage, model=model)
    if max(reading.prompt_tokens or 0, reading.alternative or 0, reading.unusual or 0) > MAX_TOKENS:
        raise InvalidInputError("usage", f"reports more than {MAX_TOKENS:,} tokens")
    return reading


def _sent_at(fields: UsageFields) -> int | None:
    sent_at = fields.get("sent_at")
    if sent_at is not None and sent_at < _MIN_MILLISECONDS:
        cause = f"must be Unix time in milliseconds; {sent_at:.0f} seems to be in seconds, so multiply it by 1000"
        raise InvalidInputError("sent_at", cause)
    return None if sent_at is None else int(sent_at)
