"""Work out the size of a prompt from a provider's usage report."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from tokensvc.errors import InvalidInputError
from tokensvc.formats.usage_figures import (
    CACHE_READ,
    CACHE_WRITE,
    INPUT,
    OUTPUT,
    RUNNING_TOTAL,
    TOTAL,
    Figures,
    as_count,
    find_report,
    flatten,
)


class Usage(msgspec.Struct, frozen=True, kw_only=True):
    prompt_tokens: int | None = None
    """The whole prompt of the request as sent, cached or not. None when the report does not tell."""
    reason: str | None = None
    """Why `prompt_tokens` is None."""
    alternative: int | None = None
    """The other reading, when the shape does not tell whether its input figure includes the cache."""
    may_be_truncated: bool = False
    """The server is known to cut long prompts silently and to count what is left."""
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    context_tokens: int | None = None
    """Input and cache figures of the last model call, each token once, missing parts as 0. None when all are 0."""
    is_sum: bool = False
    """The figures add up several model calls, so `context_tokens` overstates the context."""


def read_usage(usage: object, *, model: str | None = None, field: str = "usage") -> Usage:
    """Read a usage object, a whole response, a stream event, a list of events, or JSON or SSE text."""
    report = Figures() if usage == {} else find_report(usage, field)
    if report is None:
        raise InvalidInputError(
            field, "holds no token usage; expected a field such as prompt_tokens, input_tokens or promptTokenCount"
        )
    whole = _read_call(report, model)
    if passes := _passes(report):
        return _read_passes(passes, whole, model)
    if reason := _why_a_sum(report):
        return replace(whole, prompt_tokens=None, alternative=None, reason=reason, is_sum=True)
    return whole


def read_cache_reads(usage: object) -> int | None:
    """The cache-read count of a usage report, or a bare count. None if unusable; other figures are ignored."""
    count = usage
    if (report := find_report(usage, "usage")) is not None:
        figure = next(iter(_passes(report)), report).first(CACHE_READ)
        count = figure.value if figure else None
    return as_count(count // 1 if isinstance(count, float) else count)


def _read_call(report: Figures, model: str | None) -> Usage:
    given, output = report.count(INPUT), report.count(OUTPUT)
    reads, writes = report.count(CACHE_READ), report.count(CACHE_WRITE)
    if (thoughts := report.count(("thoughtstokencount",))) is not None:
        output = (output or 0) + thoughts
    if given is None and _is_count_reply(report):
        given = report.count(TOTAL)
    if given is None and (misses := report.count(("promptcachemisstokens",))) is not None:
        given = misses + (reads or 0)

    size, alternative = _whole_prompt(report, given or 0, reads or 0, writes or 0, model)
    reason = None
    if given is None:
        reason = "the report has no input count"
    elif size == 0:
        reason = "the report counts 0 input tokens, which means that they were not measured"
    return Usage(
        prompt_tokens=None if reason else size,
        reason=reason,
        alternative=None if reason else alternative,
        may_be_truncated="promptevalcount" in report,
        output_tokens=output,
        cache_read_tokens=reads,
        cache_write_tokens=writes,
        context_tokens=size or None,
    )


def _is_count_reply(report: Figures) -> bool:
    """Gemini's countTokens answers with a lone `totalTokens`. Anywhere else a total includes output."""
    total = report.first(TOTAL)
    is_lone = report.keys().isdisjoint((*INPUT, *OUTPUT, "input", "output"))
    return total is not None and total.path.endswith(".totalTokens") and is_lone


def _whole_prompt(report: Figures, given: int, reads: int, writes: int, model: str | None) -> tuple[int, int | None]:
    """The likelier size, and the other one if the shape allows two. Sibling keys tell the shapes apart."""
    added = given + reads + writes
    # A cache figure above the input figure cannot be part of it.
    if added == given or max(reads, writes) > given:
        return added, None
    if report.has("prompttokensdetails", "inputtokensdetails", "inputtokendetails", "inputtokens.", "prompttokencount"):
        return given, None
    if reads + writes > given or report.has("from.anthropic", "from.bedrock"):
        return added, None
    if report.has("tokensin"):
        return added, given
    if report.has("cachereadinputtoken", "cachecreationinputtokens", "cachewriteinputtoken"):
        # Anthropic's and Bedrock's names. LiteLLM puts them beside a `prompt_tokens` that already includes them.
        return (given if report.has("prompttokens") else added), None
    if (figure := report.first(CACHE_READ)) and figure.path.endswith(".cachedInputTokens") and not report.has("from."):
        # AI SDK 5 passes on the provider's own convention.
        return (added, given) if "claude" in (model or "").lower() else (given, added)
    return given, None


def _passes(report: Figures) -> list[Figures]:
    """The model calls that the report lists one by one: Anthropic's iterations, or the AI SDK's steps."""
    passes = []
    for name in ("iterations", "steps"):
        if name in report and isinstance(entries := report[name].value, list):
            for index, entry in enumerate(entries):
                if not isinstance(entry, Mapping):
                    continue
                path = f"{report[name].path}[{index}]"
                found = flatten(entry, path) if name == "iterations" else find_report(entry, path)
                if found:
                    passes.append(found)
    return passes


def _read_passes(passes: list[Figures], whole: Usage, model: str | None) -> Usage:
    """The first pass saw the request as sent, and the last one holds the present context."""
    own = [report for report in passes if "type" not in report or report["type"].value == "message"]
    last = _read_call(own[-1], model) if own else whole
    if own and own[0] is passes[0]:
        first = _read_call(own[0], model)
        return replace(first, context_tokens=last.context_tokens, output_tokens=last.output_tokens)
    reason = "the provider compacted or rewrote the request before the model's first pass"
    return replace(last, prompt_tokens=None, alternative=None, reason=reason)


def _why_a_sum(report: Figures) -> str | None:
    if report.first(INPUT) is None and report.first(RUNNING_TOTAL):
        return "the report is a running total over several calls; send the usage of one call"
    for name, figure in report.items():
        count = as_count(figure.value) or 0
        if name.startswith(("servertooluse", "numserversidetoolsused")) and count > 0:
            return "the provider ran its own tools, so the input count is a sum over several passes"
        if name == "requests" and count > 1:
            return f"the report is a sum over {count} requests; send the usage of one call"
    return None
