"""Whether a conversation should be summarized now, under one of three policies."""

from collections.abc import Callable
from fractions import Fraction
from typing import Literal

from msgspec import Struct, json
from msgspec.structs import replace

from tokensvc.calibration.limits import Limit
from tokensvc.formats import Prompt
from tokensvc.formats.usage import Usage
from tokensvc.schemas.fields import Policy
from tokensvc.schemas.replies import Keep, SummaryCheck

DEFAULT_THRESHOLD = 0.85

_COPILOT_HEADROOM = Fraction(115, 100)
_COPILOT_SHARE = Fraction(85, 100)
_CLINE_BUDGETS = {64_000: 37_000, 128_000: 98_000, 200_000: 160_000}


class Size(Struct, frozen=True):
    """What the route makes of one request."""

    raw: int
    estimate: int
    tokens: int
    refused: bool


Sizer = Callable[[Prompt], Size]


class Situation(Struct, frozen=True, kw_only=True):
    """All that a policy goes by, apart from the request."""

    policy: Policy
    model: str
    usage: Usage | None
    previous_usage: Usage | None
    threshold: float
    max_prompt_tokens: int | None
    context_window: int | None
    route_limit: Limit | None
    catalog_window: int | None
    shares_window: bool
    obeys_request_window: bool = True
    max_body_bytes: int | None = None  # known once a request was refused for its bytes
    unit: Literal["tokens", "bytes"] = "tokens"  # of the limits above

    def limit(self, reserved_output: int = 0) -> int | None:
        """The caller's figures replace what is configured, but not a lower limit that a refusal has shown."""
        window = self.context_window and max(0, self.context_window - reserved_output * self.shares_window)
        limits = [limit for limit in (self.max_prompt_tokens, window) if limit is not None]
        if self.route_limit and (not limits or self.route_limit.source in ("stated", "guessed")):
            limits.append(self.route_limit.max_input(reserved_output))
        return min(limits, default=None)

    def for_request(self, prompt: Prompt | None) -> "Situation":
        """A window that the request itself sets is as binding as the caller's."""
        if prompt is None or prompt.context_window is None or not self.obeys_request_window:
            return self
        return replace(self, context_window=min(prompt.context_window, self.context_window or prompt.context_window))

    def in_bytes(self) -> "Situation":
        """The cap on a body as the only limit. It may lie well below the size that was refused, so a margin stays."""
        threshold, cap = min(self.threshold, DEFAULT_THRESHOLD), self.max_body_bytes
        return replace(
            self, unit="bytes", threshold=threshold, max_prompt_tokens=cap, context_window=None, route_limit=None
        )

    def size_in_bytes(self, prompt: Prompt) -> Size:
        size = body_bytes(prompt)
        return Size(size, size, size, refused=self.max_body_bytes is not None and size > self.max_body_bytes)

    def share_of(self, tokens: int) -> int:
        return int(Fraction(str(self.threshold)) * tokens)

    @property
    def last_context(self) -> int | None:
        """The size of the last measured call with its reply, which is where the next prompt starts."""
        for usage in (self.usage, self.previous_usage):
            if usage and usage.context_tokens and not usage.is_sum:
                return usage.context_tokens + (usage.output_tokens or 0)
        return None


def body_bytes(prompt: Prompt) -> int:
    """About as many as its JSON takes, in any format."""
    messages = [(each.role, each.parts, each.tools, each.unread) for each in (*prompt.system, *prompt.messages)]
    content = (messages, prompt.tools, prompt.response_schema, prompt.unread)
    try:
        return len(json.encode(content))
    except UnicodeEncodeError:  # a lone surrogate
        return len(ascii(content))


def check_summarize(situation: Situation, prompt: Prompt | None, size_of: Sizer) -> SummaryCheck:
    by_tokens, by_bytes = check_tokens(situation, prompt, size_of), check_bytes(situation, prompt)
    if by_bytes is None or (by_tokens.summarize and by_bytes.reason != "refused"):
        return by_tokens
    return replace(by_bytes, tokens=by_tokens.tokens, budget=by_tokens.budget)


def check_bytes(situation: Situation, prompt: Prompt | None) -> SummaryCheck | None:
    """None unless the body is near a cap or over it. Its `tokens` and `budget` are bytes."""
    if prompt is None or (cap := situation.max_body_bytes) is None:
        return None
    size, budget = body_bytes(prompt), situation.in_bytes().share_of(cap)
    if size <= budget:
        return None
    standing = f"The request takes about {size:,} bytes, and the gateway refuses more than about {cap:,}."
    advice = f"{standing} Summarize, or leave out images and other media."
    return SummaryCheck(True, "refused" if size > cap else "over", advice, size, budget, _keep(size, budget))


def check_tokens(situation: Situation, prompt: Prompt | None, size_of: Sizer, is_whole: bool = True) -> SummaryCheck:
    """`is_whole` is false when the system text and tools were not sent along."""
    situation, size = situation.for_request(prompt), size_of(prompt) if prompt else None
    if situation.usage and situation.usage.unusual and size and is_whole:
        situation = replace(situation, usage=situation.usage.settled_by(size.estimate))
    verdict = _by_policy(situation, prompt, size, size_of, is_whole)
    if situation.usage and situation.usage.ran_out_of_context and verdict.reason in ("under", "over", "unknown"):
        advice = "The last call stopped because the window was full. Summarize before sending more."
        return replace(verdict, summarize=True, reason="refused", advice=advice, keep=verdict.keep or "half")
    return verdict


def _by_policy(
    situation: Situation, prompt: Prompt | None, size: Size | None, size_of: Sizer, is_whole: bool
) -> SummaryCheck:
    if situation.policy == "cline":
        return _cline(situation, size)
    if situation.policy == "copilot":
        return _copilot(situation, size, (prompt and prompt.reserved_output) or 0)
    if prompt is None or size is None:
        tokens, limit = situation.last_context, situation.limit()
        budget = None if limit is None else situation.share_of(limit)
        return _verdict(tokens, budget, tokens is not None and budget is not None and tokens > budget, None)
    return _auto(situation, prompt, size, size_of, is_whole and not prompt.held_by)


def cannot_help(least: int, verdict: SummaryCheck, limit: int) -> bool:
    """Shrinking to `least` tokens helps if that is within the budget, or if it averts a refusal."""
    would_be_refused = verdict.reason == "refused" or (verdict.tokens or 0) > limit
    return least > (limit if would_be_refused else verdict.budget or 0)


def remedy(prompt: Prompt, size_of: Sizer) -> str:
    """Names the largest of the parts that no summary touches."""
    bare = replace(prompt, messages=(), system=(), tools=())
    parts = {
        "Send a smaller last message": replace(bare, messages=prompt.messages[-1:]),
        "Send fewer tools": replace(bare, tools=prompt.tools),
        "Shorten the system text": replace(bare, system=prompt.system),
    }
    return f"{max(parts, key=lambda action: size_of(parts[action]).raw)}, or use a model with a larger window."


def _auto(situation: Situation, prompt: Prompt, size: Size, size_of: Sizer, is_whole: bool) -> SummaryCheck:
    tokens = size.tokens if is_whole else max(size.tokens, situation.last_context or 0)
    reserved = prompt.reserved_output or 0
    limit, without_output = situation.limit(reserved), situation.limit()
    if limit is None or without_output is None:
        return _verdict(tokens, None, False, size)
    budget = situation.share_of(min(limit, size.estimate) if size.refused else limit)
    verdict = _verdict(tokens, budget, tokens > budget, size)
    if not verdict.summarize:
        return verdict

    least = size_of(replace(prompt, messages=prompt.messages[-1:]))
    if size.refused:
        # A guessed limit, or an overhead that this very refusal taught, is no proof that a summary is in vain.
        is_stuck = least.raw > limit and not (situation.route_limit and situation.route_limit.source == "guessed")
    else:
        is_stuck = cannot_help(least.tokens, verdict, limit)
    is_mostly_output, free_budget = without_output > 2 * limit, situation.share_of(without_output)
    fits_without_output = situation.share_of(limit) < tokens <= free_budget
    leaves_no_room = is_stuck and is_mostly_output and least.tokens <= free_budget
    if leaves_no_room or (fits_without_output and (is_stuck or is_mostly_output)):
        advice = (
            f"The {reserved:,} tokens reserved for output leave {limit:,} for a prompt of {tokens:,}. "
            "Lower max_tokens instead of summarizing."
        )
        return SummaryCheck(False, "output_reserved", advice, tokens, budget)
    if is_stuck:
        advice = (
            f"The system text, tools and newest message alone take {least.tokens:,} tokens, against a budget of "
            f"{budget:,}, so no summary can help. {remedy(prompt, size_of)}"
        )
        return SummaryCheck(False, "cannot_help", advice, tokens, budget)
    if least.refused or least.estimate > limit:
        return replace(verdict, advice=f"{verdict.advice} That may not be enough. {remedy(prompt, size_of)}")
    return verdict


def _copilot(situation: Situation, size: Size | None, reserved_output: int) -> SummaryCheck:
    # An all-zero report is how some hosts say that they measured nothing.
    reports = [u for u in (situation.usage, situation.previous_usage) if u and (u.context_tokens or u.output_tokens)]
    reports = [report for report in reports if not report.is_sum]
    prompt = next((report.context_tokens for report in reports if report.context_tokens), None)
    output = next((report.output_tokens for report in reports if report.output_tokens is not None), None)
    used = None if prompt is None or output is None else prompt + output
    tokens = size.tokens if size else used
    limit = situation.max_prompt_tokens or situation.limit(reserved_output)
    if limit is None:
        return _verdict(tokens, None, False, size)
    budget = int(_COPILOT_SHARE * limit)
    if used is not None and used * _COPILOT_HEADROOM > limit:
        return _verdict(max(used, tokens or 0), budget, True, size)
    return _verdict(tokens, budget, size is not None and size.tokens > budget, size)


def _cline(situation: Situation, size: Size | None) -> SummaryCheck:
    window = (
        situation.context_window
        or (situation.route_limit and situation.route_limit.window)
        or situation.catalog_window
        or (64_000 if "deepseek" in situation.model.lower() else 128_000)
    )
    budget = _CLINE_BUDGETS.get(window) or max(Fraction(window - 40_000), Fraction(4, 5) * window)
    usage = situation.usage
    total = (usage.context_tokens or 0) + (usage.output_tokens or 0) if usage and not usage.is_sum else None
    verdict = _verdict(total, budget, total is not None and total >= budget, size)
    if verdict.reason == "unknown":
        return replace(verdict, advice="The cline policy goes by the last call's usage. Send it as `usage`.")
    return verdict


def _verdict(tokens: int | None, budget: int | Fraction | None, is_over: bool, size: Size | None) -> SummaryCheck:
    shown = None if budget is None else int(budget)
    if size and size.refused:
        tokens = tokens or size.tokens
        advice = "The gateway refused this request as too long. Summarize before sending it again."
        return SummaryCheck(True, "refused", advice, tokens, shown, _keep(tokens, budget))
    if tokens is None:
        advice = "The size of the conversation is not known. Send a `request`, or the `usage` of the last call."
        return SummaryCheck(False, "unknown", advice, None, shown)
    if shown is None:
        advice = "The model's limit is not known. Send `context_window` or `max_prompt_tokens`."
        return SummaryCheck(False, "unknown", advice, tokens, None)
    standing = f"The conversation takes {tokens:,} tokens against a budget of {shown:,}."
    if is_over:
        return SummaryCheck(True, "over", f"{standing} Summarize now.", tokens, shown, _keep(tokens, budget))
    return SummaryCheck(False, "under", f"{standing} No summary is needed.", tokens, shown)


def _keep(tokens: int, budget: int | Fraction | None) -> Keep:
    return "quarter" if budget is not None and tokens > 2 * budget else "half"
