"""What callers get back.

A choice is typed as its known values or any string, so that a client accepts a value which a newer service has added.
"""

from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

# The `type` of the problem in a 503 that the database did not cause.
BUSY_PROBLEM = "urn:tokensvc:busy"

Basis = Literal["exact", "prior", "learned", "anchored", "overflow"]
LimitSource = Literal["catalog", "override", "stated", "guessed", "listed", "editor"]
ErrorKind = Literal["context_overflow", "rate_limit", "output_limit", "payload_too_large", "other"]


class Breakdown(Struct, frozen=True, gc=False):
    """Sums to `estimate`."""

    system: int = 0
    tools: int = 0
    messages: int = 0
    media: int = 0
    overhead: int = 0


class ToolShare(Struct, frozen=True, gc=False):
    name: str
    tokens: int


class MessageShare(Struct, frozen=True, gc=False):
    """`index` is the message's place in the request's own list. `tokens` includes its media."""

    index: int | None
    role: str
    tokens: int


class Detail(Struct, frozen=True):
    tools: list[ToolShare]
    messages: list[MessageShare]


class Count(Struct, frozen=True):
    """Budget with `tokens`. `estimate` is the best guess, and `raw` the guess before any learning."""

    tokens: int
    estimate: int
    raw: int
    factor: float
    basis: Basis | str
    tokenizer: str
    max_input_tokens: int | None
    fits: bool | None
    revision: int
    inflation_expires_at: int | None
    warnings: list[str]
    breakdown: Breakdown
    detail: Detail | UnsetType = UNSET


class BatchCount(Struct, frozen=True):
    """`total` is the sum of the results' `tokens`."""

    results: list[Count]
    total: int


class UsageReceipt(Struct, frozen=True):
    """`predicted` is the estimate before this report. A `duplicate` repeats the answer that its `id` got before."""

    accepted: bool
    reason: str | None
    prompt_tokens: int | None
    predicted: int | None
    revision: int
    duplicate: bool


class ErrorReceipt(Struct, frozen=True):
    """What the error says. Only a `context_overflow` is accepted."""

    kind: ErrorKind | str
    input_tokens: int | None
    limit: int | None
    output_tokens: int | None
    input_is_lower_bound: bool
    accepted: bool
    inflation: float
    advice: str
    revision: int
    duplicate: bool


class Sources(Struct, frozen=True):
    tokenizer: str
    context_window: LimitSource | str | None
    max_input_tokens: LimitSource | str | None


class ModelInfo(Struct, frozen=True):
    """An editor declares `fragment_budget` as its `maxInputTokens`."""

    model: str
    gateway: str
    family: str
    tokenizer: str
    context_window: int | None
    max_input_tokens: int | None
    fragment_budget: int | None
    sources: Sources
    revision: int
    warnings: list[str]
    tokenizer_to_fetch: str | None = None


class LearnedLimitInfo(Struct, frozen=True):
    tokens: int
    includes_output: bool
    source: LimitSource | str
    expires_at: int


ConcernKind = Literal["drift", "refused", "undercounted", "noisy", "set_aside", "miscounted"]


class Concern(Struct, frozen=True):
    """A reason to look at a route. A route lists its gravest first."""

    kind: ConcernKind | str
    message: str


class Drift(Struct, frozen=True):
    """When the gateway was found to have changed, and what changed."""

    at: int
    what: str
    factor_before: float
    factor_after: float
    offset_before: int
    offset_after: int


class CalibrationSummary(Struct, frozen=True, kw_only=True):
    """Errors are mean fractions of the reported size over the last 100 reports, each predicted before learning.

    `close_before` and `close_after` are the shares of those reports that were counted to within 5%.
    """

    model: str
    gateway: str
    tokenizer: str
    samples: int
    factor: float
    offset: int
    error_before: float | None
    error_after: float | None
    bound_held: float | None
    learned_limit: LearnedLimitInfo | None
    refusals: int
    set_aside: int
    drift: Drift | None
    updated_at: int
    scored: int = 0
    attention: list[Concern] = []
    close_before: float | None = None
    close_after: float | None = None


class CalibrationList(Struct, frozen=True):
    """What needs attention comes first."""

    calibrations: list[CalibrationSummary]


class RouteTotals(Struct, frozen=True):
    """Of all routes, whatever the search. The means weigh each route by its scored samples."""

    routes: int
    need_attention: int
    gateways: int
    samples: int
    error_before: float | None
    error_after: float | None
    bound_held: float | None
    close_before: float | None = None
    close_after: float | None = None


class CalibrationPage(Struct, frozen=True):
    """With a `limit`, `total` counts the routes that match, on all pages."""

    calibrations: list[CalibrationSummary]
    total: int | UnsetType = UNSET
    totals: RouteTotals | UnsetType = UNSET


class ObservationInfo(Struct, frozen=True):
    """`predicted` and `bound` are the estimate and `tokens` as they stood before this observation."""

    at: int
    kind: Literal["usage", "refusal"] | str
    accepted: bool
    reason: str | None
    reported: int | None
    raw: int | None
    predicted: int | None
    bound: int | None
    drift: bool


class FitPoint(Struct, frozen=True):
    """What a plain request of this `raw` size, unlike any reported one, would be given now."""

    raw: int
    estimate: int
    tokens: int


class CalibrationDetail(CalibrationSummary, frozen=True, kw_only=True):
    """Observations come oldest first."""

    observations: list[ObservationInfo]
    fit: list[FitPoint]
    tokenizer_to_fetch: str | None = None


Reason = Literal["under", "over", "refused", "cannot_help", "output_reserved", "unknown"]
Keep = Literal["half", "quarter"]
Action = Literal["none", "dedupe", "truncate"]


class SummaryCheck(Struct, frozen=True):
    """`budget` is the size to stay under, and `keep` how much of the history a summary should leave."""

    summarize: bool
    reason: Reason | str
    advice: str
    tokens: int | None
    budget: int | None
    keep: Keep | str | None = None


class ContextPlan(Struct, frozen=True, kw_only=True):
    """Holds `messages` or `request`, whichever was sent. `action` is what this call added to the earlier edits."""

    messages: list[Any] | UnsetType = UNSET
    request: dict[str, Any] | UnsetType = UNSET
    action: Action | str
    deleted_range: tuple[int, int] | None
    saved_fraction: float
    reason: Reason | str
    advice: str
    tokens_before: int
    tokens: int
    budget: int | None
    fits: bool | None
    deleted: list[tuple[int, int]] = []
    cleared: list[int] = []


class Rollback(Struct, frozen=True):
    """How many rounds of edits were undone, and how many remain."""

    undone: int
    kept: int


class PrefixChange(Struct, frozen=True):
    """`index` is a position in the request's own list of tools or messages.

    `name` is the tool's, the model's, or that of a setting that breaks the cache.
    """

    kind: Literal["model", "tool", "system", "message"] | str
    index: int | None = None
    name: str | None = None

    def __str__(self) -> str:
        places = {
            "system": "the system text",
            "message": f"message {self.index}",
            "model": f"the model or its settings ({self.name})",
        }
        return places.get(self.kind, f"tool {self.index}" + ("" if self.name is None else f" ({self.name})"))


class CacheCheck(Struct, frozen=True):
    """`fall` is null unless both calls have a cache-read count."""

    drop: bool
    previous: int | None
    current: int | None
    fall: int | None
    message: str
    change: PrefixChange | None = None


class CacheNotice(CacheCheck, frozen=True, kw_only=True):
    model: str
    level: Literal["info", "warning"]
    ephemeral: bool


class CacheNotices(Struct, frozen=True):
    notices: list[CacheNotice]


class CacheDrop(Struct, frozen=True):
    """What the reports show of a drop, and what it cost.

    `reread_usd` is what `reread_tokens` cost beyond a cache read, at the list price of the provider `priced_by`.
    """

    evidence: str
    reread_tokens: int
    reread_usd: float | None
    priced_by: str | None


MissCause = Literal["model", "settings", "tools", "system", "messages", "expired", "lookback", "unknown"]
SideCall = Literal["summary", "upkeep"]


class CacheMiss(Struct, frozen=True):
    """`tokens` were left in the cache by the turn before, and were sent again without being read from it.

    `wasted_usd` is what they cost beyond a cache read, at the list price of the provider `priced_by`.
    """

    cause: MissCause | str
    evidence: str
    tokens: int
    wasted_usd: float | None
    priced_by: str | None


class Fit(Struct, frozen=True):
    """What the proxy left out of a call, earlier edits included. The two sizes are estimates.

    `max_output_tokens` is set if the tokens reserved for the reply were lowered.
    """

    tokens_before: int
    tokens: int
    shortened_messages: int
    removed_messages: int
    max_output_tokens: int | None


class Turn(Struct, frozen=True, kw_only=True):
    """One call. `breakdown` sums to `prompt_tokens`, or to `predicted` when no size was reported.

    `pause` is the milliseconds since the turn before. `shortened` marks a history that was summarized or cut, and
    `compacted` one whose summary the agent logged. A `partial` turn is from a log that lacks tools or system text. A
    `side_call` is paid for, but is no step of the conversation.
    """

    number: int
    at: int
    model: str
    prompt_tokens: int | None
    predicted: int | None
    max_input_tokens: int | None
    breakdown: Breakdown | None
    cache_read_tokens: int | None
    refused: bool
    shortened: bool
    pause: int | None
    cache: CacheCheck | None
    drop: CacheDrop | None
    fitted: Fit | None = None
    miss: CacheMiss | None = None
    cost_usd: float | None = None
    compacted: bool = False
    partial: bool = False
    side_call: SideCall | str | None = None


class ConversationSummary(Struct, frozen=True, kw_only=True):
    """`model`, `gateway`, `tokens` and `max_input_tokens` are as of its latest turn.

    `cost_usd` is its calls at list price, but for `unpriced_turns`. `wasted_usd` is the part that cache misses caused.
    """

    id: str
    model: str
    gateway: str
    turn_count: int
    tokens: int | None
    max_input_tokens: int | None
    cache_drops: int
    updated_at: int
    agent: str | None = None
    project: str | None = None
    parent: str | None = None
    started_at: int | None = None
    peak_tokens: int | None = None
    cache_misses: int | None = None
    cost_usd: float | None = None
    wasted_usd: float | None = None
    unpriced_turns: int | None = None


class ConversationList(Struct, frozen=True):
    """One page, newest first. `total` counts all that match.

    A `nested` page holds no subagents and forks of other conversations. Those of its own are in `children`.
    """

    conversations: list[ConversationSummary]
    total: int
    children: list[ConversationSummary] = []


class Cost(Struct, frozen=True):
    """Of the turns that share a `name`. The sums leave out `unpriced_turns`, and are null if that is all of them."""

    name: str | None
    turns: int
    unpriced_turns: int
    cache_misses: int
    cost_usd: float | None
    wasted_usd: float | None


class Costs(Struct, frozen=True):
    """What calls and cache misses cost. The dearest misses come first, but of days the newest."""

    total: Cost
    by_cause: list[Cost]
    by_project: list[Cost]
    by_agent: list[Cost]
    by_day: list[Cost]


class ConversationDetail(ConversationSummary, frozen=True, kw_only=True):
    """Turns come oldest first."""

    turns: list[Turn]
