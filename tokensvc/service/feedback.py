"""Turn usage reports and errors into observations."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from typing import Any

from tokensvc.calibration.observations import Outcome, Overflow, Report
from tokensvc.errors import InvalidInputError
from tokensvc.feedback import ErrorReading, max_body_bytes, read_error
from tokensvc.formats.streams import FULL_WINDOW
from tokensvc.formats.usage import Usage, read_usage
from tokensvc.schemas.fields import MOST_TOKENS, ErrorFields, FeedbackFields, UsageFields
from tokensvc.schemas.replies import ErrorReceipt, UsageReceipt
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service.advice import advice_for
from tokensvc.service.body_caps import end_disproved_cap, learn_cap
from tokensvc.service.draft import Recorded, Write
from tokensvc.service.reported_call import Origin, ReportedCall
from tokensvc.service.reported_turn import ReportedTurn
from tokensvc.service.route import Route
from tokensvc.service.route_book import RouteBook
from tokensvc.service.subjects import caller_of, prompt_of, subjects_in, with_envelope

_HELD_BY_PROVIDER = "part of the input is held on the provider's side, so the request does not show what was counted"
_ZERO = "a prompt size of zero means that the size was not reported"
_REFUSAL = "the reply stopped for lack of context, so it was recorded as a refusal and not as a size"
_EMPTY = "a raw count of zero says nothing about the request"
_MIN_MILLISECONDS = 10**11  # March 1973, and in seconds the year 5138

_LIVE = Origin()


def report_usage(
    routes: RouteBook, given: Mapping[str, Any], now: int, default_inflation: float, origin: Origin = _LIVE
) -> UsageReceipt:
    recorded = routes.record(_usage_write(routes, given, now, default_inflation, origin))
    if recorded.dropped_cache and origin.on_cache_drop:
        origin.on_cache_drop()
    return _usage_receipt(recorded, now)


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
    call = ReportedCall(fields, caller, routes.for_caller(caller), origin, now)
    if usage.is_refusal:
        return _overflow_write(call, read_error(FULL_WINDOW), default_inflation)
    if not origin.only_counted:
        end_disproved_cap(routes, caller, call.prompt, now)
    unusable = usage.reason
    if call.is_held_by_provider:
        unusable = unusable or _HELD_BY_PROVIDER
    elif call.prompt is None and not fields.get("raw"):
        unusable = unusable or _EMPTY
    sent_at = _sent_at(fields)

    def observe(route: Route) -> Report:
        sample = call.sample(route)
        size = usage.prompt_tokens
        if usage.alternative or usage.unusual:
            known = route.state.predict(sample, route.profile, caller.client)
            size = usage.settled_by(known.estimate, known.estimate if known.anchored else known.raw).prompt_tokens
        return Report(
            origin.time(now),
            sample,
            caller.client,
            sent_at,
            size,
            unusable,
            usage.may_be_truncated,
            origin.only_counted,
            usage.output_tokens,
        )

    def as_turn(route: Route, outcome: Outcome) -> ReportedTurn | None:
        return call.as_turn(route, outcome, outcome.reported, usage, sent_at)

    return Write(caller.key, observe, _id_digest("usage", fields), caller.editor_family, now, as_turn)


def _usage_receipt(recorded: Recorded, now: int) -> UsageReceipt:
    route, outcome, duplicate, _ = recorded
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
    subjects = [fields.get(name) for name in subjects_in(fields)]
    reading = read_error(fields["error"], fields.get("status"), subjects)
    route, inflation, duplicate = routes.for_caller(caller), 1.0, False
    is_overflow = reading.kind == "context_overflow"
    if is_overflow:
        write = _overflow_write(ReportedCall(fields, caller, route, origin, now), reading, default_inflation)
        route, outcome, duplicate, _ = routes.record(write)
        inflation = outcome.inflation
    elif reading.kind == "payload_too_large" and subjects and not origin.is_logged:
        stated_bytes = max_body_bytes(fields["error"], fields.get("status"), subjects)
        learn_cap(routes, caller, prompt_of(fields), stated_bytes, now)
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


def _overflow_write(call: ReportedCall, reading: ErrorReading, default_inflation: float) -> Write:
    fields, caller, origin, now = call.fields, call.caller, call.origin, call.now
    # A request that shows only part of its input must not set the size or the limit for others.
    has_subject = call.prompt is not None or bool(fields.get("raw"))
    is_whole = has_subject and not call.is_held_by_provider and not origin.is_partial

    def observe(locked: Route) -> Overflow:
        sample = call.sample(locked) if is_whole else None
        fragment_counts, fragments = call.fragments() if is_whole else (None, 0)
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

    def as_turn(route: Route, outcome: Outcome) -> ReportedTurn | None:
        return call.as_turn(route, outcome, None if reading.input_is_lower_bound else outcome.reported, None)

    return Write(caller.key, observe, _id_digest("error", fields), caller.editor_family, now, as_turn)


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


def _sent_at(fields: UsageFields) -> int | None:
    sent_at = fields.get("sent_at")
    if sent_at is not None and sent_at < _MIN_MILLISECONDS:
        cause = f"must be Unix time in milliseconds; {sent_at:.0f} seems to be in seconds, so multiply it by 1000"
        raise InvalidInputError("sent_at", cause)
    return None if sent_at is None else int(sent_at)


def _believable(tokens: int | None) -> int | None:
    return tokens if tokens is not None and 0 <= tokens <= MOST_TOKENS else None


def _id_digest(kind: str, fields: FeedbackFields) -> str | None:
    id = fields.get("id")
    return None if id is None else sha256(f"{kind}:{valid_name(str(id), 'id')}".encode()).hexdigest()[:32]
