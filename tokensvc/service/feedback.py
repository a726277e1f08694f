"""Turn usage reports and errors into observations."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokensvc.calibration.fragments import content_of
from tokensvc.calibration.observations import Overflow, Report
from tokensvc.calibration.sample import Sample, add_counts
from tokensvc.counting import measure
from tokensvc.counting.measure import Measure
from tokensvc.errors import InvalidInputError
from tokensvc.feedback import ErrorReading, read_error
from tokensvc.formats import FORMATS, Prompt
from tokensvc.formats.streams import FULL_WINDOW
from tokensvc.formats.usage import Usage, read_usage
from tokensvc.schemas.fields import MOST_TOKENS, ErrorFields, FeedbackFields, UsageFields
from tokensvc.schemas.replies import ErrorReceipt, UsageReceipt
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service.advice import advice_for
from tokensvc.service.draft import Recorded, Write
from tokensvc.service.route import Route
from tokensvc.service.route_book import RouteBook
from tokensvc.service.subjects import Caller, caller_of, prompt_of, subjects_in, with_envelope

_HELD_BY_PROVIDER = "part of the input is held on the provider's side, so the request does not show what was counted"
_ZERO = "a prompt size of zero means that the size was not reported"
_REFUSAL = "the reply stopped for lack of context, so it was recorded as a refusal and not as a size"
_EMPTY = "a raw count of zero says nothing about the request"


class Origin(NamedTuple):
    """What a log or the proxy knows of a call, beyond the fields of feedback."""

    at: int | None = None  # when it was logged
    is_partial: bool = False  # its tools or system text are missing
    only_counted: bool = False  # by a count endpoint

    def time(self, now: int) -> int:
        return min(self.at or now, now)


_LIVE = Origin()


class _Subject:
    """Measured before the route is locked, and again only if its profile has changed by then."""

    def __init__(self, fields: FeedbackFields, route: Route, is_partial: bool) -> None:
        self._is_partial = is_partial
        self._raw = fields.get("raw")
        self.prompt: Prompt | None = prompt_of(fields) if subjects_in(fields) else None
        self._profile = route.profile
        self.measured: Measure | None = measure(self.prompt, route.profile) if self.prompt else None

    @property
    def is_held_by_provider(self) -> bool:
        return self.measured is not None and self.measured.held_by_provider

    def sample(self, route: Route) -> Sample:
        if self.prompt is None or self.measured is None:
            return Sample.of_raw(self._raw or 0, route.profile)
        if route.profile != self._profile:
            self.measured = measure(self.prompt, route.profile)
        return replace(route.sample(self.prompt, self.measured), is_partial=self._is_partial)

    def fragments(self) -> tuple[dict[str, float] | None, int]:
        if self.prompt is None or self.measured is None:
            return None, 0
        sections = ("messages", "system") if FORMATS[self.prompt.format].system_is_a_message else ("messages",)
        blocks = [block for block in self.measured.blocks if block.section in sections]
        return content_of(add_counts({}, blocks), "text", "media"), len(blocks)


def report_usage(
    routes: RouteBook, given: Mapping[str, Any], now: int, default_inflation: float, origin: Origin = _LIVE
) -> UsageReceipt:
    return _usage_receipt(routes.record(_usage_write(routes, given, now, default_inflation, origin)), now)


def report_usages(
    routes: RouteBook, reports: Iterable[Mapping[str, Any]], now: int, default_inflation: float
) -> list[UsageReceipt | InvalidInputError]:
    prepared: list[Write | InvalidInputError] = []
    for given in reports:
        try:
            prepared.append(_usage_write(routes, given, now, default_inflation, _LIVE))
        except InvalidInputError as error:
            prepared.append(error)
    writes = [each for each in prepared if isinstance(each, Write)]
    recorded = iter(routes.record_all(writes) if writes else ())
    return [_usage_receipt(next(recorded), now) if isinstance(each, Write) else each for each in prepared]


def _usage_write(
    routes: RouteBook, given: Mapping[str, Any], now: int, default_inflation: float, origin: Origin
) -> Write:
    fields = validated(with_envelope(given), UsageFields)
    caller = caller_of(fields, fields.get("request"))
    if not subjects_in(fields) and fields.get("raw") is None:
        raise InvalidInputError("text, message, request or raw", "one of them is required")
    usage = _usage_of(fields, caller.key.model)
    if usage.is_refusal:
        return _overflow_write(
            routes.for_caller(caller), caller, fields, read_error(FULL_WINDOW), now, default_inflation, origin
        )
    unusable = usage.reason
    subject = _Subject(fields, routes.for_caller(caller), origin.is_partial)
    if subject.is_held_by_provider:
        unusable = unusable or _HELD_BY_PROVIDER
    elif subject.prompt is None and not fields.get("raw"):
        unusable = unusable or _EMPTY
    sent_at = fields.get("sent_at")

    def observe(route: Route) -> Report:
        sample = subject.sample(route)
        size = usage.prompt_tokens
        if usage.alternative or usage.unusual:
            known = route.state.predict(sample, route.profile, caller.client)
            size = usage.settled_by(known.estimate, known.estimate if known.anchored else known.raw).prompt_tokens
        return Report(
            origin.time(now),
            sample,
            caller.client,
            None if sent_at is None else int(sent_at),
            size,
            unusable,
            usage.may_be_truncated,
            origin.only_counted,
        )

    return Write(caller.key, observe, _id_digest("usage", fields), caller.editor_family, now)


def _usage_receipt(recorded: Recorded, now: int) -> UsageReceipt:
    route, outcome, duplicate = recorded
    revision = route.state.fragments.revision(now)
    if outcome.accepted and outcome.reported is None:
        return UsageReceipt(False, _REFUSAL, None, outcome.predicted, revision, duplicate)
    return UsageReceipt(outcome.accepted, outcome.reason, outcome.reported, outcome.predicted, revision, duplicate)


def report_error(
    routes: RouteBook, given: Mapping[str, Any], now: int, default_inflation: float, origin: Origin = _LIVE
) -> ErrorReceipt:
    fields = validated(with_envelope(given), ErrorFields)
    caller = caller_of(fields, fields.get("request"))
    if fields["error"] is None:
        raise InvalidInputError("error", "must be the error's text or JSON, not null")
    reading = read_error(fields["error"], fields.get("status"))
    route, inflation, duplicate = routes.for_caller(caller), 1.0, False
    is_overflow = reading.kind == "context_overflow"
    if is_overflow:
        write = _overflow_write(route, caller, fields, reading, now, default_inflation, origin)
        route, outcome, duplicate = routes.record(write)
        inflation = outcome.inflation
    return ErrorReceipt(
        kind=reading.kind,
        input_tokens=reading.input_tokens,
        limit=reading.limit,
        output_tokens=reading.output_tokens,
        input_is_lower_bound=reading.input_is_lower_bound,
        accepted=is_overflow,
        inflation=inflation,
        advice=advice_for(reading, inflation),
        revision=route.state.fragments.revision(now),
        duplicate=duplicate,
    )


def _overflow_write(
    route: Route,
    caller: Caller,
    fields: FeedbackFields,
    reading: ErrorReading,
    now: int,
    default_inflation: float,
    origin: Origin,
) -> Write:
    subject = _Subject(fields, route, origin.is_partial)
    # A request that shows only part of its input must not set the size or the limit for others.
    has_subject = subject.prompt is not None or bool(fields.get("raw"))
    is_whole = has_subject and not subject.is_held_by_provider and not origin.is_partial

    def observe(locked: Route) -> Overflow:
        sample = subject.sample(locked) if is_whole else None
        fragment_counts, fragments = subject.fragments() if is_whole else (None, 0)
        return Overflow(
            at=origin.time(now),
            default_inflation=default_inflation,
            sample=sample,
            client=caller.client,
            input_tokens=_believable(reading.input_tokens),
            input_is_lower_bound=reading.input_is_lower_bound,
            output_tokens=_believable(reading.output_tokens),
            limit=_believable(reading.limit),
            limit_includes_output=reading.limit_includes_output,
            editor_limit=caller.editor_limit,
            fragment_counts=fragment_counts,
            fragments=fragments,
        )

    return Write(caller.key, observe, _id_digest("error", fields), caller.editor_family, now)


def _usage_of(fields: UsageFields, model: str) -> Usage:
    stated, usage = fields.get("prompt_tokens"), fields.get("usage")
    if stated is None and usage is None:
        raise InvalidInputError("prompt_tokens or usage", "one of them is required")
    if stated is not None and usage is not None:
        raise InvalidInputError("prompt_tokens and usage", "send only one of them")
    if stated is not None:
        return Usage(prompt_tokens=int(stated), reason=None if stated else _ZERO)
    reading = read_usage(usage, model=model)
    if max(reading.prompt_tokens or 0, reading.alternative or 0, reading.unusual or 0) > MOST_TOKENS:
        raise InvalidInputError("usage", f"reports more than {MOST_TOKENS:,} tokens")
    return reading


def _believable(tokens: int | None) -> int | None:
    return tokens if tokens is not None and 0 <= tokens <= MOST_TOKENS else None


def _id_digest(kind: str, fields: FeedbackFields) -> str | None:
    id = fields.get("id")
    return None if id is None else sha256(f"{kind}:{valid_name(str(id), 'id')}".encode()).hexdigest()[:32]
