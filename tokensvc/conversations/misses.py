"""Whether a turn missed the prompt cache, why, and what that cost."""

from tokensvc.catalog.caching import cache_rules
from tokensvc.catalog.prices import reread_cost
from tokensvc.checks.cache import DEFAULT_FALL
from tokensvc.conversations.turns import TurnRecord
from tokensvc.schemas.replies import CacheDrop, CacheMiss, MissCause, PrefixChange

# Fewer tokens than this are within what providers round off. A cache that needs no marks can also lag behind by a few
# thousand tokens, so there a miss with no visible cause must be as large as a drop.
_MIN_MISSED_TOKENS = 1024
_CHANGED: dict[str, MissCause] = {"tool": "tools", "system": "system", "message": "messages"}
# Anthropic's `cache_miss_reason` and OpenAI's `prompt_cache_diagnostics`. Their other changes are those of settings.
_REPORTED: dict[str, MissCause] = {
    "model_changed": "model",
    "tools_changed": "tools",
    "system_changed": "system",
    "messages_changed": "messages",
    "input_changed": "messages",
}
_REPORTED_SUMMARY = "context_compacted"


def miss_of(turn: TurnRecord) -> CacheMiss | None:
    """A miss is a part of the prompt that the turn before left in the cache, and that was sent again and not read."""
    if turn.cache_reads is None or turn.previous_reads is None or turn.reported_miss == _REPORTED_SUMMARY:
        return None
    if turn.compacted or (turn.shortened and not turn.rewound):
        return None
    rules = cache_rules(turn.model)
    states_writes = bool(turn.previous_writes) or (rules.needs_marks and turn.previous_writes is not None)
    has_visible_cause = bool(turn.change or turn.reported_miss)
    if states_writes:
        cached = turn.previous_reads + (turn.previous_writes or 0)
    elif turn.cache_has_worked or (has_visible_cause and not rules.needs_marks):
        cached = turn.previous_tokens or 0
    else:  # some gateways cache nothing, and report a zero each time
        return None
    reusable = min(cached, (turn.tokens or 0) - turn.new_tokens)
    tokens = reusable - turn.cache_reads
    min_tokens = _MIN_MISSED_TOKENS if states_writes or has_visible_cause else DEFAULT_FALL
    if tokens < min_tokens or reusable < rules.min_tokens:
        return None
    return CacheMiss(*_explained(turn), tokens, *_priced(turn, tokens))


def drop_of(turn: TurnRecord) -> CacheDrop | None:
    """By the rule of the cache-drop check, which looks only at the fall in reads."""
    if not turn.dropped_cache:
        return None
    cached = (turn.previous_reads or 0) + (turn.previous_writes or 0)
    tokens = max(0, min(cached, (turn.tokens or 0) - turn.new_tokens) - (turn.cache_reads or 0))
    return CacheDrop(_explained(turn)[1], tokens, *_priced(turn, tokens))


def _priced(turn: TurnRecord, tokens: int) -> tuple[float, str] | tuple[None, None]:
    return reread_cost(turn.model, turn.gateway, turn.at, turn.billed, tokens)


def _explained(turn: TurnRecord) -> tuple[MissCause, str]:
    """The cause, and the evidence for it."""
    change, pause, lifetime = turn.change, turn.pause, turn.previous_lifetime
    if turn.reported_miss and turn.reported_miss != _REPORTED_SUMMARY:
        reason = turn.reported_miss.replace("_", " ")
        return _REPORTED.get(turn.reported_miss, "settings"), f"The provider reports the cause: {reason}."
    if change == PrefixChange("model", name=turn.model):
        return "model", f"The model changed to {turn.model}."
    if change and change.kind != "message":
        return _CHANGED.get(change.kind, "settings"), f"The prefix changed at {change}."
    if pause is not None and lifetime is not None and pause > lifetime:
        return "expired", f"It came after a pause of {_duration(pause)}, and the cache lasts {_duration(lifetime)}."
    unread = min(turn.intact_tokens, turn.previous_reads or 0) - (turn.cache_reads or 0)
    if change and unread < DEFAULT_FALL:
        return "messages", f"The prefix changed at {change}."
    lookback = cache_rules(turn.model).lookback_blocks
    if lookback and turn.mark_moved >= lookback and not change:
        moved = f"The cache mark moved by {turn.mark_moved:,} blocks"
        return "lookback", f"{moved}, and the provider looks back over only {lookback}."
    after = "The pause before it is not known" if pause is None else f"It came after a pause of {_duration(pause)}"
    return "unknown", f"{_what_is_known(turn, unread)} {after}."


def _what_is_known(turn: TurnRecord, unread: int) -> str:
    shrinkage = turn.previous_tokens - turn.prompt_tokens if turn.previous_tokens and turn.prompt_tokens else 0
    if turn.change:
        return f"The prefix changed only at {turn.change}, yet about {unread:,} tokens before it were not read."
    if not turn.was_compared:
        return "The requests could not be compared."
    if shrinkage > 0:
        return f"The requests show no change in the prefix, yet the gateway counted {shrinkage:,} fewer tokens."
    if turn.is_partial:
        return "The earlier messages are unchanged. The log does not show all tools and system text."
    return "The requests show no change in the prefix."


def _duration(milliseconds: int) -> str:
    units = (("days", 86_400_000), ("hours", 3_600_000), ("minutes", 60_000), ("seconds", 1_000))
    spans = (f"{round(milliseconds / size):,} {unit}" for unit, size in units if milliseconds >= 2 * size)
    return next(spans, "under 2 seconds")
