"""Find the usage figures in a response, an event or a stream, under one spelling of their names."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tokensvc.errors import InvalidInputError
from tokensvc.formats.reading import plain_key, plain_keys
from tokensvc.formats.registry import FORMATS
from tokensvc.formats.streams import events_in
from tokensvc.formats.wire_format import UsageNames

MAX_COUNT = 2**31 - 1
_MAX_DEPTH = 8


# The names that agents, libraries and other hosts give their figures. Case and underscores do not matter.
_OTHER_NAMES = UsageNames(
    input="tokensIn inputTokenCount tokens.input_tokens tokens_evaluated inputTextTokenCount",
    output="""tokensOut outputTokenCount tokens.output_tokens tokens_predicted generation_token_count
        generated_token_count""",
    cache_read="""prompt_cache_hit_tokens inputTokenDetails.cache_read cacheReadTokens cacheReads cached_tokens
        num_cached_tokens cacheReadInputTokenCount""",
    cache_write="inputTokenDetails.cache_creation cacheWriteTokens cacheWrites cacheWriteInputTokenCount",
    holders="token_usage amazon-bedrock-invocationMetrics",
)
# The one-word names of Gemini CLI, opencode and pi. They count only in an object whose `input` is a number.
_SHORT_NAMES = {
    "input": "tokensIn",
    "output": "tokensOut",
    "cached": "cachedContentTokenCount",
    "thoughts": "thoughtsTokenCount",
    "reasoning": "thoughtsTokenCount",
    "cache.read": "cacheReads",
    "cacheread": "cacheReads",
    "cache.write": "cacheWrites",
    "cachewrite": "cacheWrites",
    "total": "totalTokenCount",
}
# Gemini's Interactions API. Agents use the first name for a running total, but with none of the `_INTERACTION_SIGNS`.
_INTERACTION_NAMES = {
    "totalinputtokens": "promptTokenCount",
    "initialinputtokens": "promptTokenCount",  # of the first pass, where the provider ran tools of its own
    "totaloutputtokens": "candidatesTokenCount",
    "totalcachedtokens": "cachedContentTokenCount",
    "totalthoughttokens": "thoughtsTokenCount",
}
_INTERACTION_SIGNS = plain_keys("total_tokens total_cached_tokens total_thought_tokens input_tokens_by_modality")
# Gateways answer in any format's names, whatever the request's, so all are tried: the most widely copied first.
_ALL_NAMES = [*(format.usage_names for format in reversed(FORMATS.values())), _OTHER_NAMES]
INPUT, OUTPUT, CACHE_READ, CACHE_WRITE, TOTAL, _HOLDERS = (
    plain_keys(" ".join(spellings)) for spellings in zip(*_ALL_NAMES, strict=True)
)
RUNNING_TOTAL = plain_keys("total_token_usage totalUsage totalTokensIn total_input_tokens")
_FIGURES = frozenset(INPUT + OUTPUT + CACHE_READ + CACHE_WRITE + TOTAL + RUNNING_TOTAL)

_USAGE_HOLDERS = (*plain_keys("last_token_usage"), *_HOLDERS)
_ENVELOPES = plain_keys("""
    message response data payload info msg metadata meta attributes choices x_groq response_metadata event body
    result results part properties tokens interaction
""")
# Keys beside a usage object that tell whether it is one call's.
_BESIDE = plain_keys("steps num_turns type")


class Figure(NamedTuple):
    path: str
    """Where the caller's input holds it."""
    value: object


class Figures(dict[str, Figure]):
    """One usage object, flattened: plain dotted name to figure."""

    def first(self, names: tuple[str, ...]) -> Figure | None:
        """The first of the named figures that is given. Gateways fill some names with a constant 0, so a 0 gives way
        to a count under a later name."""
        given = list(self._given(names))
        if given and given[0].value == 0:
            return next((figure for figure in given if as_count(figure.value)), given[0])
        return given[0] if given else None

    def _given(self, names: tuple[str, ...]) -> Iterator[Figure]:
        """NaN is how the AI SDK writes "not given"."""
        for name in names:
            figure = self.get(name)
            if figure is None or figure.value is None or (isinstance(figure.value, float) and math.isnan(figure.value)):
                continue
            if not (isinstance(figure.value, Mapping) and f"{name}.total" in self):
                yield figure

    def count(self, names: tuple[str, ...]) -> int | None:
        figure = self.first(names)
        if figure is None:
            return None
        count = as_count(figure.value)
        if count is None:
            raise InvalidInputError(figure.path, f"a token count must be a whole number from 0 to {MAX_COUNT}")
        return count

    def has(self, *prefixes: str) -> bool:
        return any(name.startswith(prefixes) and figure.value is not None for name, figure in self.items())


def as_count(value: object) -> int | None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_COUNT:
        return None
    return int(value) if value == int(value) else None


def flatten(usage: Mapping[object, object], path: str, prefix: str = "") -> Figures:
    report = Figures()
    for key, value in usage.items():
        name = prefix + plain_key(key)
        report[name] = Figure(f"{path}.{key}", value)
        if isinstance(value, Mapping) and not prefix:
            report.update(flatten(value, f"{path}.{key}", f"{name}."))
    return report


def find_report(source: object, field: str) -> Figures | None:
    """The usage that `source` holds, or None. Stream events are cumulative, so a later figure replaces an earlier."""
    merged: Figures | None = None
    for report in _reports(source, field, 0):
        if merged is None:
            merged = report
            continue
        # Some gateways fill the last event's input figures with zeros instead of nulls.
        sizes = INPUT + CACHE_READ + CACHE_WRITE
        is_blank = not any(report[name].value for name in sizes if name in report)
        for name, figure in report.items():
            if name not in merged or not (figure.value is None or (is_blank and name in sizes)):
                merged[name] = figure
    return merged


def _reports(source: object, path: str, depth: int) -> Iterator[Figures]:
    if depth > _MAX_DEPTH:
        return
    if callable(dump := getattr(source, "model_dump", None)):  # The providers' Python SDKs return pydantic models.
        source = dump()
    if isinstance(source, str) and depth == 0:
        events = events_in(source)
        source = events[0] if len(events) == 1 else events
    if isinstance(source, list | tuple):
        for index, event in enumerate(source):
            yield from _reports(event, f"{path}[{index}]", depth + 1)
    elif isinstance(source, Mapping):
        yield from _reports_in_object(source, path, depth)


def _reports_in_object(source: Mapping[object, object], path: str, depth: int) -> Iterator[Figures]:
    fields = flatten(source, path)
    for holder in _USAGE_HOLDERS:
        if holder in fields and (held := list(_reports(fields[holder].value, fields[holder].path, depth + 1))):
            yield from (_with_context(report, fields) for report in held)
            return
    fields.update(_under_usual_names(fields))
    if not _FIGURES.isdisjoint(fields):
        yield _with_context(fields, fields)
        return
    if any(holder in fields and fields[holder].value in (None, {}) for holder in _USAGE_HOLDERS):
        yield Figures()
    for envelope in _ENVELOPES:
        if envelope in fields:
            yield from _reports(fields[envelope].value, fields[envelope].path, depth + 1)
    if "stats" in fields and isinstance(fields["stats"].value, Mapping):
        yield Figures(totalusage=fields["stats"])  # Gemini CLI's, for its whole run


def _under_usual_names(fields: Figures) -> dict[str, Figure]:
    """The figures whose own names mean one call's usage only in the company of certain others."""
    names: dict[str, str] = {}
    if "input" in fields and as_count(fields["input"].value) is not None:
        names = _SHORT_NAMES
    elif fields.first(INPUT):
        return {}
    elif "totalinputtokens" in fields and fields.first(_INTERACTION_SIGNS):
        names = _INTERACTION_NAMES
    elif "promptn" in fields and "cachen" in fields:  # llama.cpp's timings: the tokens it read, and those it had cached
        names = {"promptn": "prompt_cache_miss_tokens", "cachen": "prompt_cache_hit_tokens", "predictedn": "tokensOut"}
    return {plain_key(usual): fields[own] for own, usual in names.items() if fields.first((own,))}


def _with_context(report: Figures, around: Figures) -> Figures:
    """Add what stands beside the usage: what it is the usage of, and the cache figures that the AI SDK keeps apart."""
    report.update({f"beside.{name}": around[name] for name in _BESIDE if name in around})
    for name, figure in list(around.items()):
        holder, _, provider = name.partition(".")
        if holder.endswith("providermetadata") and provider and isinstance(figure.value, Mapping):
            report[f"from.{provider}"] = figure
            for inner, value in flatten(figure.value, figure.path).items():
                report[f"provider.{inner.removeprefix('usage.')}"] = value
    return report
