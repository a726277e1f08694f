"""What callers send to the checks. A field that is null counts as absent."""

from typing import Annotated, Any, Required, TypedDict

from msgspec import Meta

from tokensvc.checks.events import Event
from tokensvc.checks.summarize import Policy
from tokensvc.prompt import Format
from tokensvc.schemas.fields import LimitTokens, Milliseconds, RouteFields

Request = Annotated[dict[str, Any] | None, Meta(description="A whole provider body")]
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


class EventsFields(TypedDict, total=False):
    """Session events of the Copilot SDK, in order."""

    events: Required[list[Event]]
    threshold: Fall
