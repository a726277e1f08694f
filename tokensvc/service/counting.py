"""Count requests and fragments on a route."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from tokensvc.calibration.estimate import estimate_request
from tokensvc.calibration.fragments import content_of, round_fairly, weigh
from tokensvc.calibration.sample import Sample, add_counts
from tokensvc.catalog import Profile
from tokensvc.counting import measure, measure_message, measure_text
from tokensvc.counting.measure import Counts, FragmentMeasure, Measure
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Prompt
from tokensvc.schemas.fields import BatchFields, CountFields, SubjectFields
from tokensvc.schemas.replies import Basis, BatchCount, Breakdown, Count, Detail, MessageShare, ToolShare
from tokensvc.schemas.validation import validated
from tokensvc.service.routes import Route
from tokensvc.service.store import Store
from tokensvc.service.subjects import Caller, caller_of, prompt_of, require_one_subject, with_envelope


def count(store: Store, given: Mapping[str, Any]) -> Count:
    fields = validated(with_envelope(given), CountFields)
    caller = caller_of(fields, fields.get("request"))
    return _count_subject(store.routes.for_caller(caller), caller, fields, bool(fields.get("detail")), store.now())


def count_batch(store: Store, given: Mapping[str, Any]) -> BatchCount:
    fields = validated(given, BatchFields)
    if fields.get("model") is None:
        raise InvalidInputError("model", "is required beside `items`, or as ?model=; an item's own is not read")
    caller, detail = caller_of(fields), bool(fields.get("detail"))
    route, now = store.routes.for_caller(caller), store.now()
    results = []
    for index, item in enumerate(fields["items"]):
        try:
            subject: SubjectFields = (
                {"text": item} if isinstance(item, str) else validated(with_envelope(item), SubjectFields)
            )
            results.append(_count_subject(route, caller, subject, detail, now))
        except InvalidInputError as error:
            raise InvalidInputError(f"items[{index}].{error.field}", error.cause) from None
    return BatchCount(results, sum(result.tokens for result in results))


def count_prompt(route: Route, caller: Caller, prompt: Prompt, now: int, detail: bool = False) -> Count:
    return count_measured(route, caller, prompt, measure(prompt, route.profile), now, detail)


def count_measured(
    route: Route, caller: Caller, prompt: Prompt, measured: Measure, now: int, detail: bool = False
) -> Count:
    sample = route.sample(prompt, measured)
    result = estimate_request(
        route.state, route.profile, sample, measured.exact, caller.editor_limit, caller.client, now
    )
    if not route.state.learner.reports:
        result = replace(result, tokens=result.tokens + _excess_of_other_readings(route.profile, prompt, result.raw))
    own_window = route.profile.request_window(prompt.context_window)
    limit = min((each for each in (result.max_input_tokens, own_window) if each is not None), default=None)
    breakdown, shares = break_down(route, prompt, measured, sample, result.estimate, detail)
    inflation = route.state.fragments.inflation(caller.client, now)
    warnings = [*route.warnings, *measured.warnings]
    if result.left_out:
        warnings.append(
            f"Reports say that the gateway adds {result.left_out:,} more tokens than are counted here. They were left "
            "out because they would fill most of the limit, so either the reports or the limit may be wrong."
        )
    return Count(
        tokens=result.tokens,
        estimate=result.estimate,
        raw=result.raw,
        factor=_factor(result.estimate, result.raw),
        basis=result.basis,
        tokenizer=route.profile.tokenizer,
        max_input_tokens=limit,
        fits=None if limit is None else result.tokens <= limit,
        revision=route.state.fragments.revision(now),
        inflation_expires_at=inflation.expires_at if inflation else None,
        warnings=warnings,
        breakdown=breakdown,
        detail=shares or UNSET,
    )


def break_down(
    route: Route, prompt: Prompt, measured: Measure, sample: Sample, estimate: int, detail: bool
) -> tuple[Breakdown, Detail | None]:
    """Share an estimate out. What the parts do not explain is overhead, and if they explain too much, all shrink."""
    weights = route.state.weights(route.profile.prior(prompt.format))

    def size(counts: Counts) -> float:
        return max(0.0, weigh(counts, weights))

    all_blocks = [*measured.blocks, *(tool for block in measured.blocks for tool in block.tools)]

    def size_without_media(section: str) -> float:
        counts = add_counts({}, (block for block in all_blocks if block.section == section))
        return size(counts) - size(content_of(counts, "media"))

    system, tools, markup = map(size_without_media, ("system", "tools", "overhead"))
    media = size(content_of(sample.counts, "media"))
    messages = size(sample.counts) - system - tools - markup - media if sample.prefixes else 0.0
    parts = [max(0.0, part) for part in (system, tools, messages, media)]
    scale = min(1.0, estimate / (sum(parts) or 1.0))
    parts = [part * scale for part in parts]
    breakdown = Breakdown(*_rounded([*parts, estimate - sum(parts)]))
    if not detail:
        return breakdown, None

    def shares(section: str) -> list[tuple[str, int]]:
        blocks = [block for block in all_blocks if block.section == section]
        sizes = _rounded([(size(block.counts) - size(add_counts({}, block.tools))) * scale for block in blocks])
        # A name may hold a lone surrogate, which JSON in UTF-8 cannot carry back.
        labels = [block.label.encode(errors="backslashreplace").decode() for block in blocks]
        return list(zip(labels, sizes, strict=True))

    return breakdown, Detail(
        tools=[ToolShare(*share) for share in shares("tools")],
        messages=[
            MessageShare(message.index, *share)
            for message, share in zip(prompt.messages, shares("messages"), strict=True)
        ],
    )


def _count_subject(route: Route, caller: Caller, subject: SubjectFields, detail: bool, now: int) -> Count:
    if (text := subject.get("text")) is not None:
        require_one_subject(subject)
        return _count_fragment(route, caller, measure_text(text, route.profile), now)
    prompt = prompt_of(subject)
    if subject.get("message") is not None:
        return _count_fragment(route, caller, measure_message(prompt, route.profile), now)
    return count_prompt(route, caller, prompt, now, detail)


def _count_fragment(route: Route, caller: Caller, measured: FragmentMeasure, now: int) -> Count:
    state, counts = route.state, measured.counts
    fragments, prior_weights = state.fragments, route.profile.prior(None).weights
    raw_size = weigh(counts, prior_weights)
    tokens = estimate = raw = round_fairly(max(raw_size, 0.0), measured.digest)
    basis: Basis = "exact" if measured.exact else "learned" if state.learner.reports else "prior"
    if fragments.weights is not None:
        tokens = estimate = round_fairly(fragments.size(counts, raw_size), measured.digest)
        basis = "learned"
    if inflation := fragments.inflation(caller.client, now):
        tokens, basis = round_fairly(estimate * inflation.factor, measured.digest, draw=1), "overflow"

    media = 0
    if counts.get("media"):
        media = min(estimate, round(weigh(content_of(counts, "media"), fragments.weights or prior_weights)))
    limit = state.limit(route.profile, caller.client, now, caller.editor_limit)
    room = limit.max_input() if limit else None
    return Count(
        tokens=tokens,
        estimate=estimate,
        raw=raw,
        factor=_factor(estimate, raw),
        basis=basis,
        tokenizer=route.profile.tokenizer,
        max_input_tokens=room,
        fits=None if room is None else tokens <= room,
        revision=fragments.revision(now),
        inflation_expires_at=inflation.expires_at if inflation else None,
        warnings=[*route.warnings, *measured.warnings],
        breakdown=Breakdown(messages=estimate - media, media=media),
    )


def _factor(estimate: int, raw: int) -> float:
    return estimate / raw if raw else 1.0


def _rounded(sizes: list[float]) -> list[int]:
    """Rounding the running total keeps the sum right."""
    return [later - earlier for earlier, later in pairwise(map(round, accumulate(sizes, initial=0.0)))]


def _excess_of_other_readings(profile: Profile, prompt: Prompt, raw: int) -> int:
    """How much more the prompt is under the dearest way in which the gateway may count it."""
    sizes = [
        weigh(add_counts({}, measure(prompt, other).blocks), other.prior(prompt.format).weights)
        for other in profile.other_readings
    ]
    return round(max([raw, *sizes])) - raw
