"""The one write path. HTTP, the proxy, import and the library read a report, and hand it to `record`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from tokensvc.calibration.constants import MAX_INFLATION
from tokensvc.calibration.fragments import content_of
from tokensvc.calibration.observations import BodyCap, Outcome, Overflow, Report
from tokensvc.calibration.sample import Sample, add_counts
from tokensvc.catalog.prices import Billed, call_cost
from tokensvc.checks.summarize import body_bytes
from tokensvc.conversations.grouping import add_turns
from tokensvc.conversations.reported_turn import Messages, ReportedTurn, call_key, conversation_named
from tokensvc.conversations.turns import SentTurn, TurnRecord
from tokensvc.feedback import ErrorReading
from tokensvc.formats import FORMATS
from tokensvc.formats.usage import Usage
from tokensvc.schemas.fields import MAX_TOKENS
from tokensvc.schemas.replies import ErrorKind, ErrorReceipt, UsageReceipt
from tokensvc.service.counting import break_down
from tokensvc.service.reported_call import ReportedCall, read_error_report, read_usage_report
from tokensvc.service.routes import LockedRoute, Route
from tokensvc.service.store import Store

_HELD_BY_PROVIDER = "part of the input is held on the provider's side, so the request does not show what was counted"
_REFUSAL = "the reply stopped for lack of context, so it was recorded as a refusal and not as a size"
_EMPTY = "a raw count of zero says nothing about the request"
_ADVICE: dict[ErrorKind, str] = {
    "context_overflow": "The prompt is too long. Summarize or cut the history, then send it again.",
    "rate_limit": "This is a rate limit, not the model's window. Wait and retry; nothing was learned.",
    "output_limit": "The reserved output is too large for this model. Lower max_tokens; nothing was learned.",
    "payload_too_large": "The body, an image or a string has too many bytes. Make it smaller; no window was learned.",
    "other": "This error is not about the prompt's size, so nothing was learned.",
}


class Recorded(NamedTuple):
    """What became of one report."""

    call: ReportedCall
    route: Route
    outcome: Outcome = Outcome()
    is_duplicate: bool = False
    turn: ReportedTurn | None = None
    stored_turn: TurnRecord | None = None

    def usage_receipt(self) -> UsageReceipt:
        outcome = self.outcome
        accepted, reason = (False, _REFUSAL) if self.call.was_refused else (outcome.accepted, outcome.reason)
        return UsageReceipt(accepted, reason, outcome.reported, outcome.predicted, self._revision, self.is_duplicate)

    def error_receipt(self) -> ErrorReceipt:
        reading = self.call.outcome
        assert isinstance(reading, ErrorReading)
        return ErrorReceipt(
            kind=reading.kind,
            input_tokens=reading.input_tokens,
            limit=reading.limit,
            output_tokens=reading.output_tokens,
            input_is_lower_bound=reading.input_is_lower_bound,
            accepted=self.call.was_refused,
            inflation=self.outcome.inflation,
            advice=_advice_for(reading, self.outcome.inflation),
            revision=self._revision,
            duplicate=self.is_duplicate,
        )

    @property
    def _revision(self) -> int:
        return self.route.state.fragments.revision(self.call.received_at)


def report_usage(store: Store, fields: Mapping[str, Any]) -> UsageReceipt:
    return record(store, [read_usage_report(store, fields)])[0].usage_receipt()


def report_error(store: Store, fields: Mapping[str, Any]) -> ErrorReceipt:
    return record(store, [read_error_report(store, fields)])[0].error_receipt()


def record(store: Store, calls: Sequence[ReportedCall], keeps_turns: bool = True) -> list[Recorded]:
    """Lock the calls' routes, learn from each call in order, add the turns, and store it all in one transaction."""
    recorded = {}
    if teaching := {index: call for index, call in enumerate(calls) if call.teaches}:
        with store.routes.locked(call.caller.key for call in teaching.values()) as (connection, routes):
            for index, call in teaching.items():
                recorded[index] = _learn(routes[call.caller.key], call, store.inflation)
            turns = {index: each.turn for index, each in recorded.items() if each.turn and keeps_turns}
            # A conversation's turns are stored quicker side by side. They keep their order.
            order = sorted(turns, key=lambda index: turns[index].name or "")
            added = add_turns(store.database, connection, [turns[index] for index in order])
            for index, stored_turn in zip(order, added, strict=True):
                recorded[index] = recorded[index]._replace(stored_turn=stored_turn)
    return [
        recorded.get(index) or Recorded(call, store.routes.for_caller(call.caller)) for index, call in enumerate(calls)
    ]


def _learn(locked: LockedRoute, call: ReportedCall, default_inflation: float) -> Recorded:
    if cap := _body_cap(call, locked.route):
        locked.apply(cap)
    if not (isinstance(call.outcome, Usage) or call.was_refused):
        return Recorded(call, locked.route)
    earlier = locked.receipt(call.id_digest)
    # A log goes on to its turns, so that a conversation which was deleted can be imported again.
    if earlier and not call.origin.is_logged:
        return Recorded(call, locked.route, earlier, is_duplicate=True)

    locked.adopt_family(call.caller.editor_family, call.received_at)
    route, sample = locked.route, Sample.of_raw(call.fields.get("raw") or 0, locked.route.profile)
    if call.request:
        call = replace(call, request=(request := call.request.under(route.profile)))
        sample = replace(route.sample(request.prompt, request.measure), is_partial=call.origin.is_partial)
    if earlier:
        outcome = earlier
    elif not isinstance(call.outcome, Usage):
        outcome = locked.apply(_overflow(call, call.outcome, sample, default_inflation))
    elif call.origin.lacks_prompt:
        outcome = Outcome(reported=call.outcome.prompt_tokens)
    else:
        outcome = locked.apply(_report(call, call.outcome, sample, route))
    if not earlier:
        locked.keep_receipt(call.id_digest, call.received_at, outcome)
    return Recorded(call, locked.route, outcome, bool(earlier), _turn(call, sample, locked.route, outcome))


def _body_cap(call: ReportedCall, route: Route) -> BodyCap | None:
    """A 413 lowers how many bytes the gateway is known to take from this client, and a larger success ends that."""
    client, now = call.caller.client, call.received_at
    known = route.state.limits.max_body_bytes(client, now)
    if call.request and call.max_body_bytes is not None:
        max_bytes = min(body_bytes(call.request.prompt) - 1, call.max_body_bytes)
        return BodyCap(now, client, min(max_bytes, known or max_bytes))
    was_answered = isinstance(call.outcome, Usage) and not call.origin.only_counted
    if call.request and was_answered and known is not None and body_bytes(call.request.prompt) > known:
        return BodyCap(now, client, None)
    return None


def _report(call: ReportedCall, usage: Usage, sample: Sample, route: Route) -> Report:
    size, unusable = usage.prompt_tokens, usage.reason or _why_unseen(call)
    if usage.alternative or usage.unusual:
        known = route.state.predict(sample, route.profile, call.caller.client)
        size = usage.settled_by(known.estimate, known.estimate if known.anchored else known.raw).prompt_tokens
    return Report(
        at=call.at,
        sample=sample,
        client=call.caller.client,
        sent_at=call.sent_at,
        prompt_tokens=size,
        unusable=unusable,
        may_be_truncated=usage.may_be_truncated,
        only_counted=call.origin.only_counted,
        output_tokens=usage.output_tokens,
    )


def _overflow(call: ReportedCall, reading: ErrorReading, sample: Sample, default_inflation: float) -> Overflow:
    def believable(tokens: int | None) -> int | None:
        return tokens if tokens is not None and 0 <= tokens <= MAX_TOKENS else None

    # A request that shows only part of its input must not set the size or the limit for others.
    is_whole = not _why_unseen(call) and not call.origin.is_partial
    fragments = None
    if is_whole and (request := call.request):
        sections = ("messages", "system") if FORMATS[request.prompt.format].system_is_a_message else ("messages",)
        fragments = [block for block in request.measure.blocks if block.section in sections]
    return Overflow(
        at=call.at,
        default_inflation=default_inflation,
        sample=sample if is_whole else None,
        client=call.caller.client,
        input_tokens=believable(reading.input_tokens),
        input_is_lower_bound=reading.input_is_lower_bound,
        output_tokens=believable(reading.output_tokens),
        limit=believable(reading.limit),
        limit_includes_output=reading.limit_includes_output,
        editor_limit=call.caller.editor_limit,
        fragment_counts=None if fragments is None else content_of(add_counts({}, fragments), "text", "media"),
        fragments=len(fragments or ()),
    )


def _why_unseen(call: ReportedCall) -> str | None:
    """Why the report does not show the request that the gateway counted."""
    if call.request is None:
        return None if call.fields.get("raw") else _EMPTY
    return _HELD_BY_PROVIDER if call.request.measure.held_by_provider else None


def _turn(call: ReportedCall, sample: Sample, route: Route, outcome: Outcome) -> ReportedTurn | None:
    """`route` has learned from the call. None if nothing tells which conversation it belongs to."""
    request, origin, client, now = call.request, call.origin, call.caller.client, call.received_at
    name, id = conversation_named(call.fields.get("conversation")), call.fields.get("id")
    prefix, messages = (request.prefix, request.messages) if request else (None, Messages())
    if origin.only_counted or not (name or messages.histories):
        return None

    is_lower_bound = isinstance(call.outcome, ErrorReading) and call.outcome.input_is_lower_bound
    size, predicted, breakdown = None if is_lower_bound else outcome.reported, 0, None
    if prefix or sample.raw:
        predicted = outcome.predicted or round(route.state.predict(sample, route.profile, client).estimate)
    if request and prefix:
        breakdown, _ = break_down(route, request.prompt, request.measure, sample, size or predicted, detail=False)
    limit = route.state.limit(route.profile, client, now, call.caller.editor_limit)
    limits = [limit.max_input(sample.reserved_output)] if limit else []
    is_limit_assumed = limit is not None and limit.source == "catalog"
    if origin.window:  # the agent knows better than the catalog, and only a gateway's own word can be lower
        limits, is_limit_assumed = [origin.window, *([] if is_limit_assumed else limits)], False
    own_window = route.profile.request_window(request.prompt.context_window) if request else None
    limits += [own_window] if own_window else []
    at = min(call.sent_at or now, call.at)
    usage = call.outcome if isinstance(call.outcome, Usage) and not call.outcome.is_sum else Usage()
    turn = TurnRecord(
        at=at,
        model=route.key.model,
        gateway=route.key.gateway,
        is_timed=origin.at is not None or not origin.is_logged,
        is_partial=origin.is_partial,
        is_named=name is not None,
        side_call=origin.side_call,
        compacted=origin.compacted,
        agent=origin.session.agent,
        fitted=origin.fitted,
        refused=call.was_refused,
        prompt_tokens=size,
        predicted=predicted or None,
        max_input_tokens=min(limits, default=None),
        breakdown=breakdown,
        cache_reads=usage.cache_read_tokens,
        cache_writes=usage.cache_write_tokens,
        hour_writes=usage.hour_write_tokens or None,
        reported_miss=usage.miss_reason,
        cost_usd=_cost(call.outcome, size, route, at) if isinstance(call.outcome, Usage) else None,
    )
    key = None if id is None else call_key(route.key, turn.agent, id, turn.refused)
    sent = SentTurn(turn, prefix, round(sum(messages.tokens)))
    return ReportedTurn(sent, name, key, now, messages, origin.session, is_limit_assumed)


def _cost(usage: Usage, size: int | None, route: Route, at: int) -> float | None:
    """A sum over several passes is no prompt's size, but it is what was paid for."""
    if not (prompt := size or usage.context_tokens):
        return None
    reads, writes = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
    tokens = Billed(prompt, usage.output_tokens or 0, reads, writes, usage.hour_write_tokens)
    return call_cost(route.key.model, route.key.gateway, at, tokens)


def _advice_for(reading: ErrorReading, inflation: float) -> str:
    advice = _ADVICE[reading.kind]
    size, limit = reading.input_tokens, reading.limit
    if size and limit and reading.output_tokens and size < limit and not reading.input_is_lower_bound:
        advice = (
            "The prompt fits, but not beside its reserved output. "
            f"Lower max_tokens to {limit - size:,} or less, or shorten the prompt."
        )
    if inflation >= MAX_INFLATION:
        advice += " Inflated counts may not be enough to make an editor summarize: have it declare fragment_budget."
    return advice
