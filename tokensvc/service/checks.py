"""The checks that need no stored conversation."""

from collections.abc import Callable, Mapping
from typing import Any

from tokensvc.checks import cache, summarize
from tokensvc.checks.cache import DEFAULT_FALL, CachePrefix
from tokensvc.checks.summarize import DEFAULT_THRESHOLD, Situation, Size, Sizer
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Prompt, model_named_in, parse_request
from tokensvc.formats.usage import Usage, read_cache_reads, read_usage
from tokensvc.schemas.fields import CacheDropFields, SummarizeFields
from tokensvc.schemas.replies import CacheCheck, SummaryCheck
from tokensvc.schemas.validation import validated
from tokensvc.service.counting import count_prompt
from tokensvc.service.route import Route
from tokensvc.service.route_book import RouteBook
from tokensvc.service.subjects import Caller, caller_of, with_envelope

# A check can go by usage and a stated limit alone, so it needs no model.
_NO_MODEL = "unknown"


def check_summarize(routes: RouteBook, given: Mapping[str, Any], now: int) -> SummaryCheck:
    fields = validated(with_envelope(given), SummarizeFields)
    request = fields.get("request")
    prompt = None if request is None else parse_request(request, fields.get("format"))
    situation, size_of = assess(routes.for_caller, fields, now)
    return summarize.check_summarize(situation, prompt, size_of)


def assess(find_route: Callable[[Caller], Route], fields: SummarizeFields, now: int) -> tuple[Situation, Sizer]:
    """What a policy goes by, and the means to size a request on the caller's route."""
    if fields.get("model") is None:
        fields = {**fields, "model": model_named_in(fields.get("request")) or _NO_MODEL}
    caller = caller_of(fields)
    route = find_route(caller)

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
        max_body_bytes=route.state.limits.max_body_bytes(caller.client, now),
    )
    return situation, size_of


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
