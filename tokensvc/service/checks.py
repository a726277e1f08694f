"""When to summarize, what to cut, and whether the cache dropped."""

from collections.abc import Mapping
from typing import Any

from tokensvc.checks import cache, summarize
from tokensvc.checks.cache import DEFAULT_FALL, CachePrefix
from tokensvc.checks.history import History
from tokensvc.checks.summarize import DEFAULT_THRESHOLD, Situation, Size, Sizer
from tokensvc.conversations.states import ConversationState
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Prompt, model_named_in, parse_request
from tokensvc.formats.usage import Usage, read_cache_reads, read_usage
from tokensvc.schemas.fields import CacheDropFields, ContextFields, EventsFields, RollbackFields, SummarizeFields
from tokensvc.schemas.replies import CacheCheck, CacheNotices, ContextPlan, Rollback, SummaryCheck
from tokensvc.schemas.validation import valid_name, validated
from tokensvc.service.counting import count_prompt
from tokensvc.service.store import Store
from tokensvc.service.subjects import caller_of, with_envelope

# A check can go by usage and a stated limit alone, so it needs no model.
_NO_MODEL = "unknown"


def check_summarize(store: Store, given: Mapping[str, Any]) -> SummaryCheck:
    fields = validated(with_envelope(given), SummarizeFields)
    request = fields.get("request")
    prompt = None if request is None else parse_request(request, fields.get("format"))
    situation, size_of = _assess(store, fields)
    return summarize.check_summarize(situation, prompt, size_of)


def plan_context(store: Store, conversation: str, given: Mapping[str, Any]) -> ContextPlan:
    fields = validated(given, ContextFields)
    request, messages, timestamp = fields.get("request"), fields.get("messages"), fields.get("timestamp")
    if request is not None and messages is not None:
        raise InvalidInputError("messages and request", "send only one of them")
    if isinstance(request, list):
        request, messages = None, request
    if request is not None:
        history = History(request, fields.get("format"))
    elif messages is not None:
        history = History.of_messages(messages, fields.get("format"))
    else:
        raise InvalidInputError("messages or request", "one of them is required")
    pins = set(fields.get("pin") or ())
    if max(pins, default=-1) >= len(history):
        cause = f"there are {len(history)} messages, counted from 0 after the leading system messages"
        raise InvalidInputError("pin", f"names message {max(pins)}, but {cause}")
    # A cut lasts, so it is made on what every replica has learned.
    situation, size_of = _assess(store, fields, latest=True)
    at = store.now() if timestamp is None else timestamp
    return state_of(store, conversation).plan(history, request is not None, pins, situation, size_of, at)


def rollback_context(store: Store, conversation: str, given: Mapping[str, Any]) -> Rollback:
    return state_of(store, conversation).roll_back(validated(given, RollbackFields)["timestamp"])


def observe_events(store: Store, conversation: str, given: Mapping[str, Any]) -> CacheNotices:
    fields = validated(given, EventsFields)
    return state_of(store, conversation).observe(fields["events"], fields.get("threshold") or DEFAULT_FALL)


def check_cache_drop(given: Mapping[str, Any]) -> CacheCheck:
    fields = validated(given, CacheDropFields)
    before, after, change = fields.get("previous_request"), fields.get("request"), None
    if before is not None and after is not None:
        try:
            previous_prompt = parse_request(before, fields.get("format"))
        except InvalidInputError as error:
            raise InvalidInputError(f"previous_{error.field}", error.cause) from None
        prompt = parse_request(after, fields.get("format"))
        tools = (*previous_prompt.tools, *prompt.tools)
        change = cache.first_change(CachePrefix.of(previous_prompt, before), CachePrefix.of(prompt, after), tools)
    previous, current = read_cache_reads(fields.get("previous")), read_cache_reads(fields.get("current"))
    return cache.check_cache_drop(previous, current, fields.get("threshold") or DEFAULT_FALL, change)


def state_of(store: Store, conversation: str) -> ConversationState:
    return ConversationState(store.database, valid_name(conversation, "conversation"), store.now())


def _assess(store: Store, fields: SummarizeFields, latest: bool = False) -> tuple[Situation, Sizer]:
    """What a policy goes by, and the means to size a request on the caller's route."""
    if fields.get("model") is None:
        fields = {**fields, "model": model_named_in(fields.get("request")) or _NO_MODEL}
    caller = caller_of(fields)
    route, now = store.routes.for_caller(caller, latest), store.now()

    def usage(report: object, field: str) -> Usage | None:
        return None if report in (None, {}) else read_usage(report, model=caller.key.model, field=field)

    def size_of(prompt: Prompt) -> Size:
        count = count_prompt(route, caller, prompt, now)
        return Size(count.raw, count.estimate, count.tokens, refused=count.basis == "overflow" and not count.fits)

    situation = Situation(
        policy=fields.get("policy") or "auto",
        model=caller.key.model,
        usage=usage(fields.get("usage"), "usage"),
        previous_usage=usage(fields.get("previous_usage"), "previous_usage"),
        threshold=fields.get("threshold") or DEFAULT_THRESHOLD,
        max_prompt_tokens=fields.get("max_prompt_tokens"),
        context_window=fields.get("context_window"),
        route_limit=route.state.limit(route.profile, caller.client, now, caller.editor_limit),
        catalog_window=route.state.override.context_window or route.profile.context_window,
        shares_window=route.profile.shares_window,
        obeys_request_window=route.profile.obeys_request_window,
        max_body_bytes=route.state.limits.max_body_bytes(caller.client, now),
    )
    return situation, size_of
