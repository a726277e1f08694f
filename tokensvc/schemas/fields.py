"""What callers send. A field that is null counts as absent, except in an override."""

from typing import Annotated, Any, Literal, Required, TypedDict

from msgspec import Meta

from tokensvc.formats import Format

MAX_NAME_CHARACTERS = 256
MAX_BATCH_ITEMS = 50_000
MAX_PAGE_ROWS = 1_000
MAX_TOKENS = 1_000_000_000

Tokens = Annotated[int, Meta(ge=0, le=MAX_TOKENS)]
LimitTokens = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
Milliseconds = Annotated[float, Meta(ge=0, le=1e15, description="Unix time in milliseconds")]
Request = Annotated[dict[str, Any] | list[Any] | None, Meta(description="A whole provider body, or a list of messages")]


class ModelInformation(TypedDict, total=False):
    """VS Code's description of a model. Its other fields are ignored."""

    id: Required[str]
    family: Annotated[Any, Meta(description="A known model's id, which says how to count when `id` is unknown")]
    maxInputTokens: Annotated[float, Meta(ge=0, le=2**53)] | None


class RouteFields(TypedDict, total=False):
    model: Annotated[str | ModelInformation | None, Meta(description="May be left out when the request names it")]
    gateway: Annotated[str | None, Meta(description='Any label; "default" when absent')]
    client: Annotated[str | None, Meta(description="Any label: the scope of an inflation")]


class SubjectFields(TypedDict, total=False):
    """Exactly one of `text`, `message` and `request`."""

    text: str | None
    message: Annotated[dict[str, Any] | None, Meta(description="One chat message, in any format")]
    request: Request
    format: Annotated[Format | None, Meta(description="Of `request`; detected when absent")]


class CountFields(RouteFields, SubjectFields, total=False):
    """One subject to count. A body with `messages`, `input` or `contents` at its top is itself the request."""

    detail: Annotated[bool | None, Meta(description="Add each tool's and each message's share")]


class BatchFields(RouteFields, total=False):
    """Many subjects on one route. `model` is required, and applies to every item, whatever model that names."""

    items: Required[
        Annotated[list[str | dict[str, Any]], Meta(max_length=MAX_BATCH_ITEMS, description="Subjects, or texts")]
    ]
    detail: bool | None


class FeedbackFields(RouteFields, SubjectFields, total=False):
    raw: Annotated[Tokens | None, Meta(description="In place of a subject: the `raw` that counting it gave")]
    id: Annotated[str | int | None, Meta(description="Makes retries count once")]
    # Of any type, because a bare Responses request has a key of this name.
    conversation: Annotated[Any, Meta(description="Names the conversation; else it is known by its messages")]


class UsageFields(FeedbackFields, total=False):
    """A request that succeeded, with either `prompt_tokens` or `usage`."""

    prompt_tokens: Annotated[float, Meta(ge=0, le=MAX_TOKENS, multiple_of=1)] | None
    usage: Annotated[Any, Meta(description="The provider's usage object, or its whole response")]
    sent_at: Milliseconds | None


class ErrorFields(FeedbackFields, total=False):
    """A request that failed. The subject is optional."""

    error: Required[Annotated[Any, Meta(description="Text or JSON, as the client holds it")]]
    status: Annotated[int, Meta(ge=0, le=999)] | None


class EditorLimits(TypedDict, total=False):
    """A model's own cap on input, and the room to leave for its reply. Never a `fragment_budget` given earlier."""

    max_input_tokens: LimitTokens | None
    max_output_tokens: Tokens | None


class OverrideFields(TypedDict, total=False):
    """A field that is left out keeps its override, and null removes it. An empty object removes them all."""

    family: Annotated[str | None, Meta(description="A family's name, or the id of a model that counts alike")]
    tokenizer: Annotated[str | None, Meta(description="A tokenizer's name, or the path of a tokenizer.json")]
    context_window: LimitTokens | None
    max_input_tokens: LimitTokens | None


class PageFields(TypedDict, total=False):
    """Which rows of a list to give."""

    search: Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)] | None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ROWS)] | None
    offset: Annotated[int, Meta(ge=0, le=2**31)] | None


class ConversationFilter(TypedDict, total=False):
    """Which conversations to look at. Names must match in full, and times are Unix time in milliseconds."""

    search: Annotated[str, Meta(max_length=MAX_NAME_CHARACTERS)] | None
    model: Annotated[str, Meta(min_length=1)] | None
    agent: Annotated[str, Meta(min_length=1)] | None
    project: Annotated[str, Meta(min_length=1)] | None
    parent: Annotated[str, Meta(min_length=1)] | None
    since: Annotated[int, Meta(ge=0, le=10**15)] | None
    until: Annotated[int, Meta(ge=0, le=10**15)] | None


class ConversationPageFields(PageFields, ConversationFilter, total=False):
    nested: Annotated[bool, Meta(description="List subagents and forks apart, under `children`")] | None


class CostFields(ConversationFilter, total=False):
    utc_offset: Annotated[int, Meta(ge=-1440, le=1440, description="Minutes by which days are ahead of UTC")] | None


RouteColumn = Literal[
    "attention", "model", "samples", "tokenizer", "factor", "offset", "error_before", "error_after", "bound_held",
    "learned_limit", "refusals", "drift",
]  # fmt: skip


class RoutePageFields(PageFields, total=False):
    sort: RouteColumn | None
    descending: bool | None


Policy = Literal["auto", "copilot", "cline"]
CacheReading = Annotated[Any, Meta(description="A usage object, or a count of tokens read from the cache")]
Fall = Annotated[LimitTokens | None, Meta(description="The smallest fall that is a drop; 4,096 when absent")]


class SummarizeFields(RouteFields, total=False):
    """The request about to be sent, the usage of the last call, or both."""

    policy: Annotated[Policy | None, Meta(description='"auto" when absent')]
    request: Request
    format: Annotated[Format | None, Meta(description="Detected when absent")]
    usage: Annotated[Any, Meta(description="Of the last call: the provider's usage object, or its whole response")]
    previous_usage: Annotated[Any, Meta(description="Of the call before it")]
    max_prompt_tokens: LimitTokens | None
    context_window: LimitTokens | None
    threshold: Annotated[float, Meta(gt=0, le=1, description="The share of the limit that `auto` allows")] | None


class ContextFields(SummarizeFields, total=False):
    """The whole, unedited history, as either `messages` or `request`."""

    messages: list[Any] | None
    pin: Annotated[
        list[Annotated[int, Meta(ge=0)]] | None,
        Meta(description="Messages to leave as they are, indexed as in `deleted`"),
    ]
    timestamp: Milliseconds | None


class RollbackFields(TypedDict):
    """Edits made after `timestamp` are undone."""

    timestamp: Milliseconds


class CacheDropFields(TypedDict, total=False):
    """Two calls in a row. With both requests, the reply says where they first differ."""

    previous: CacheReading
    current: CacheReading
    threshold: Fall
    previous_request: Request
    request: Request
    format: Annotated[Format | None, Meta(description="Of both requests; detected when absent")]


class Event(TypedDict, total=False):
    type: Required[str]
    data: Any
    id: str | int | None
    agentId: Any


class EventsFields(TypedDict, total=False):
    """Session events of the Copilot SDK, in order."""

    events: Required[list[Event]]
    threshold: Fall
