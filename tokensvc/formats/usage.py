"""Work out the size of a prompt from a provider's usage report."""

from collections.abc import Mapping
from math import inf

import msgspec
from msgspec.structs import replace

from tokensvc.errors import InvalidInputError
from tokensvc.formats.streams import cache_miss_reason, stopped_for_context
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

# How near to the request's own size an unusual reading must come to be believed.
_SETTLING_SHARE = 0.1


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
    hour_write_tokens: int = 0
    """The part of the cache writes that was of Anthropic's longer and dearer kind."""
    miss_reason: str | None = None
    """The provider's own word for why the cache missed."""
    context_tokens: int | None = None
    """Input and cache figures of the last model call, each token once, missing parts as 0. None when all are 0."""
    is_sum: bool = False
    """The figures add up several model calls, so `context_tokens` overstates the context."""
    unusual: int | None = None
    """The size if a gateway has broken its shape's rule on whether the input figure includes the cache."""
    ran_out_of_context: bool = False
    """The reply stopped because the window was full."""

    @property
    def caches_for_an_hour(self) -> bool:
        return self.hour_write_tokens > 0

    @property
    def is_refusal(self) -> bool:
        return self.ran_out_of_context and not (self.prompt_tokens and self.output_tokens)

    def settled_by(self, expected: float, shown: float = inf) -> "Usage":
        """Under the reading that suits a request of the expected size. `shown` is what the request or its own
        conversation accounts for: what other conversations hide is no reason to add the cache against the rule."""
        size = self.prompt_tokens
        if size is None or self.context_tokens is None:
            return self
        other = self.alternative or self.unusual
        if other is None or abs(other - expected) >= abs(size - expected):
            return self
        is_clear = abs(other - expected) <= _SETTLING_SHARE * expected < abs(size - expected)
        if self.alternative is None and (not is_clear or shown <= size < other):
            return self
        context = other if self.context_tokens == size else self.context_tokens
        return replace(self, prompt_tokens=other, context_tokens=context, alternative=None, unusual=None)


def read_usage(usage: object, *, model: str | None = None, field: str = "usage") -> Usage:
    """Read a usage object, a whole response, a stream event, a list of events, or JSON or SSE text."""
    report = Figures() if usage == {} else find_report(usage, field)
    ran_out = stopped_for_context(usage)
    if report is None and not ran_out:
        raise InvalidInputError(
            field, "holds no token usage; expected a field such as prompt_tokens, input_tokens or promptTokenCount"
        )
    reading = _read_report(report or Figures(), model)
    return replace(reading, ran_out_of_context=ran_out, miss_reason=cache_miss_reason(usage))


def _read_report(report: Figures, model: str | None) -> Usage:
    whole = _read_call(report, model)
    passes, reason = _passes(report), _why_a_sum(report)
    if passes and not _covers_several_requests(report):
        return _read_passes(passes, whole, model)
    if reason:
        return replace(whole, prompt_tokens=None, alternative=None, unusual=None, reason=reason, is_sum=True)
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

    size, other, is_open = _whole_prompt(report, given or 0, (reads or 0, writes or 0), output or 0, model)
    long_writes = report.first(("cachecreation.ephemeral1hinputtokens",))
    reason = None
    if given is None:
        reason = "the report has no input count"
    elif size == 0:
        reason = "the report counts 0 input tokens, which means that they were not measured"
    return Usage(
        prompt_tokens=None if reason else size,
        reason=reason,
        alternative=other if is_open and not reason else None,
        unusual=None if is_open or reason else other,
        may_be_truncated="promptevalcount" in report,
        output_tokens=output,
        cache_read_tokens=(reads or 0) if "prompttokencount" in report else reads,  # Gemini leaves a 0 out
        cache_write_tokens=writes,
        hour_write_tokens=(as_count(long_writes.value) or 0) if long_writes else 0,
        context_tokens=size or None,
    )


def _is_count_reply(report: Figures) -> bool:
    """Gemini's countTokens answers with a lone `totalTokens`. Anywhere else a total includes output."""
    total = report.first(TOTAL)
    is_lone = report.keys().isdisjoint((*INPUT, *OUTPUT, "input", "output"))
    return total is not None and total.path.endswith(".totalTokens") and is_lone


def _whole_prompt(
    report: Figures, given: int, cache: tuple[int, int], output: int, model: str | None
) -> tuple[int, int | None, bool]:
    """The likelier size, the other one if the figures allow two, and whether the shape leaves the choice open."""
    added = given + sum(cache)
    total = as_count(figure.value) if (figure := report.first(TOTAL)) else None
    # A cache figure above the input figure cannot be part of it.
    if added == given or max(cache) > given or total == added + output:
        return added, None, False
    includes_cache, is_open = _convention(report, added > 2 * given, model)
    # Some libraries make up a total from input and output alone, so the request can still overrule this.
    if includes_cache or (total == given + output and not is_open and added <= 2 * given):
        return given, added, is_open
    return added, given if added <= 2 * given else None, is_open


def _convention(report: Figures, cache_exceeds_input: bool, model: str | None) -> tuple[bool, bool]:
    """Whether the shape's input figure includes the cache, and whether that is a guess."""
    if report.has("prompttokensdetails", "inputtokensdetails", "inputtokendetails", "inputtokens.", "cachedcontent"):
        return True, False
    if cache_exceeds_input or report.has("from.anthropic", "from.bedrock"):
        return False, False
    if report.has("tokensin"):
        return False, "input" not in report  # Cline's providers differ
    if report.has("cachereadinputtoken", "cachecreationinputtokens"):
        # Anthropic's and Bedrock's names. LiteLLM puts them beside a `prompt_tokens` that already includes them.
        return report.has("prompttokens"), False
    reads = report.first(CACHE_READ)
    if reads and reads.path.endswith(".cachedInputTokens") and not report.has("from."):
        # AI SDK 5 passes on the provider's own convention.
        return "claude" not in (model or "").lower(), True
    return reads is not None or not report.has("cachewriteinputtoken"), False


def _passes(report: Figures) -> list[Figures]:
    """The model calls that the report lists one by one: Anthropic's iterations, or the AI SDK's steps."""
    passes = []
    for name in ("iterations", "beside.steps"):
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
    return replace(last, prompt_tokens=None, alternative=None, unusual=None, reason=reason)


def _covers_several_requests(report: Figures) -> bool:
    """The results of Claude's Agent SDK and of `codex exec` add up a whole run."""
    turns, kind = report.first(("beside.numturns",)), report.first(("beside.type",))
    return bool(turns and (as_count(turns.value) or 0) > 1) or bool(kind and kind.value == "turn.completed")


def _why_a_sum(report: Figures) -> str | None:
    if _covers_several_requests(report):
        return "the report is a sum over an agent's whole run; send the usage of one call"
    if report.first(INPUT) is None and report.first(RUNNING_TOTAL):
        return "the report is a running total over several calls; send the usage of one call"
    for name, figure in report.items():
        count = as_count(figure.value) or 0
        if name.startswith(("servertooluse", "numserversidetoolsused")) and count > 0:
            return "the provider ran its own tools, so the input count is a sum over several passes"
        if name == "requests" and count > 1:
            return f"the report is a sum over {count} requests; send the usage of one call"
    return None
