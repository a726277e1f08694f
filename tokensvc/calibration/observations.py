"""What happens to a route. These are stored, so a field can be added but never changed or removed."""

from msgspec import Struct

from tokensvc.calibration.sample import Sample


class Report(Struct, frozen=True, tag="report", omit_defaults=True):
    """A request succeeded."""

    at: int
    sample: Sample
    client: str = ""
    sent_at: int | None = None
    prompt_tokens: int | None = None
    unusable: str | None = None  # why it says nothing about the request's size
    may_be_truncated: bool = False
    only_counted: bool = False  # a count endpoint also answers for a request that would be refused
    output_tokens: int | None = None  # of its reply, hidden reasoning included


class Overflow(Struct, frozen=True, tag="overflow", omit_defaults=True):
    """A request was refused as too long."""

    at: int
    default_inflation: float
    sample: Sample | None = None
    client: str = ""
    input_tokens: int | None = None
    input_is_lower_bound: bool = False
    output_tokens: int | None = None
    limit: int | None = None
    limit_includes_output: bool = False
    editor_limit: int | None = None
    # What an editor would add up for this request: the counts of its messages, and how many there are.
    fragment_counts: dict[str, float] | None = None
    fragments: int = 0


class BodyCap(Struct, frozen=True, tag="body_cap", omit_defaults=True):
    """A request was refused for its bytes, which says nothing about tokens."""

    at: int
    client: str
    max_bytes: int | None  # None ends the client's cap, once a larger request has passed


class Listing(Struct, frozen=True, tag="listing", omit_defaults=True):
    """The upstream was asked which window it serves."""

    at: int
    context_window: int | None = None  # shared by input and reserved output
    max_input_tokens: int | None = None
    truncates: bool = False  # it cuts a longer prompt in silence, instead of refusing it


class Override(Struct, frozen=True, tag="override", omit_defaults=True):
    """The user's whole choice for the route."""

    at: int = 0
    tokenizer: str | None = None
    context_window: int | None = None
    max_input_tokens: int | None = None
    sets_limit: bool = False
    family: str | None = None
    editor_family: str | None = None  # what an editor said of an unknown id; `family` comes first


class Reset(Struct, frozen=True, tag="reset"):
    at: int


Observation = Report | Overflow | BodyCap | Listing | Override | Reset


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What the route made of an observation, as it stood before learning from it."""

    accepted: bool = True
    reason: str | None = None
    reported: int | None = None
    raw: int | None = None
    predicted: int | None = None
    bound: int | None = None
    inflation: float = 1.0
    drift: bool = False
