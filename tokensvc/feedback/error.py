"""Decide what a provider's error means, and what it says about the size of the prompt."""

import re

import msgspec

from tokensvc.feedback.error_numbers import INPUT_PLUS_OUTPUT, Role, normalize, quantities
from tokensvc.feedback.error_quotes import own_words
from tokensvc.feedback.error_text import unwrap
from tokensvc.formats.usage_figures import MAX_COUNT
from tokensvc.schemas.replies import ErrorKind


class ErrorReading(msgspec.Struct, frozen=True):
    """The numbers are set for a `context_overflow` only."""

    kind: ErrorKind
    input_tokens: int | None = None
    """The prompt alone, without reserved output."""
    limit: int | None = None
    output_tokens: int | None = None
    input_is_lower_bound: bool = False
    limit_includes_output: bool = False
    """The error also counts output, so `limit` is a window and not a cap on input."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_NEAR = r"[^.;]{0,80}?"
_TOO_MUCH = (
    r"(?:exceed|too (?:long|large|big|many|high|much)|(?:greater|longer|larger|more) than|overflow|over the|surpass"
    r"|beyond|(?:not|t) fit|above)"
)
_CONTEXT = r"(?:context ?(?:length|window|size|limit)|model len|n ctx|sequence length|seq len)"
_PROMPT = r"\b(?:prompts?|inputs?|messages?|conversation|history|context)\b"

_ALLOWANCE = _any_of(
    r"\b(?:per|this)[ -]?(?:min|minute|second|hour|day)\b",
    r"\b[io]?[tr]p[mdh]\b",
    r"tokens ?/ ?min",
    r"perminute",
    r"\b(?:daily|hourly) (?:\w+ )?(?:limit|quota)",
)
_BILLING = _any_of(
    r"\bcredits?\b",
    r"insufficient (?:\w+ )?(?:quota|balance|funds)",
    r"\bbalance\b",
    r"payment required|(?:code|status|http):? 402\b|\b402:? prompt tokens limit",
    r"\b(?:spend\w*|monthly|billing) (?:\w+ )?(?:limit|quota|cap)",
    r"budget (?:has been )?exceeded",
    r"plan and billing(?!.*(?:retry in|metric|resource exhausted))",
)
_THROTTLING = _any_of(
    r"rate[ -]?limit", r"throttl", r"too many requests", r"resource (?:has been )?exhausted", r"quota exceeded for",
    r"please wait before", r"your per-\w+ limit",
)  # fmt: skip
_OVERLOAD = _any_of(r"overloaded", r"(?:at|over) capacity", r"capacity exceeded")
_CONTEXT_OVERFLOW = _any_of(
    rf"{_TOO_MUCH}{_NEAR}{_CONTEXT}",
    rf"{_CONTEXT}{_NEAR}(?:exceed|overflow|too (?:long|large)|is full|reached|not enough)",
    r"max(?:imum)? (?:context|prompt) (?:length|window|size) (?:is|of)(?! not| invalid| required)",
    r"context (?:the )?overflow|out of (?:room in the model )?context|exceed context",
    rf"(?:must be less than|>=){_NEAR}{_CONTEXT}|too (?:large|long) for (?:the|this) model",
    r"maxout must be at least 1, got -\d",
)
_PROMPT_OVERFLOW = _any_of(
    rf"{_PROMPT}{_NEAR}(?:too long|too many tokens)",
    rf"{_PROMPT}(?: tokens?| (?:content |text )?length| token count| size)?(?: \(\d+ tokens\))? (?:is |are |was )?"
    + _TOO_MUCH,
    rf"{_TOO_MUCH}{_NEAR}(?:token limit|tokens? allowed|(?:input|prompt|message) (?:tokens?|length)|number of tokens)",
    r"tokens? (?:(?:count|limit|quantity|length|size|of|is|was|has|been|\d+) ){0,3}(?:exceed|reached)",
    r"too many (?:\w+ ){0,2}tokens",
    rf"(?:reduce|shorten) (?:the |your )?(?:length of (?:the |your )?)?{_PROMPT}",
    rf"{INPUT_PLUS_OUTPUT.pattern}{_NEAR}(?:{_TOO_MUCH}|must be (?:<|less|under|at most))",
    r"range of (?:input|prompt) length",
    r"(?:input|prompt) (?:tokens|length) must be|(?:at most|up to) \d+ (?:input|prompt) tokens",
)
_HISTORY = r"(?:context|conversation|history|prompt|(?:older|earlier|previous) messages)\b(?! cache)"
_ADVICE_TO_SHRINK = _any_of(
    r"\b(?:compress|compact|summari[sz]|condens|trim|truncat|shorten|reduc|prun|shrink|clear)(?:e|m?ing)?"
    rf" (?:(?:the|your|this|some|current|chat|session|message|length|size|of) ){{0,5}}{_HISTORY}",
    r"\bcompact (?:and|then|first|this|it|your|the|before)\b",
    r"\b(?:context length|history) shorten\b",  # Chinese may put the verb last
    r"(?<!\w)/(?:compact|compress)\b",
    r"(?:needs|requires) (?:context )?compaction|(?:compaction|context compression) (?:is )?(?:required|needed)",
)
_SHRINKING_FAILED = _any_of(
    r"(?:failed|unable|cannot|could not|error|while)(?: to| while)? /?(?:compress|compact|summari|shorten|clear|trim)",
    r"(?:shorten|context length|history) failed",
)
_OUTPUT = re.compile(r"maxout|(?:output|completion) tokens?\b")
_OUTPUT_TOO_HIGH = _any_of(
    rf"(?<!must be )(?<!should be ){_TOO_MUCH}",
    r"less (?:than|or)|at most|\bunder\b|range|between|<",
    r"(?:\d|maxout) >|\blimit\b(?! was)",
    r"(?:above|the) maximum|up to",
)  # fmt: skip
_ABOUT_THE_PROMPT = re.compile(
    r"\b(?:prompts?|(?<!invalid )(?<!malformed )inputs?(?! valid| should| and try)|messages)\b"
)
_PAYLOAD = _any_of(
    r"(?:entity|payload|body|request|content|file|image|string) (?:size )?(?:is |was )?too (?:large|big|long)",
    rf"{_TOO_MUCH}{_NEAR}(?:\bbytes|\bcharacters|(?:request|body|payload|file) size)",
    rf"(?:request|body|payload|file|image) size{_NEAR}{_TOO_MUCH}",
    r"request exceeds the max\w* size|expected max length|body is larger",
    r"larger than max \(|\bbody\b.{0,80}have length less",
    rf"\b(?:body|payload|request content.length)\b{_NEAR}{_TOO_MUCH}",
)
# These are about bytes even beside a gateway's overflow code, or advice to compress.
_CAP_IN_BYTES = _any_of(
    rf"(?:{_TOO_MUCH}|limit|max)(?:(?!context)[^.;]){{0,60}}?(?:\bbytes?\b|\d ?[kmg]i?b\b)",
    rf"(?:\bbytes?\b|\d ?[kmg]i?b\b)[),]? (?:\w+ ){{0,3}}(?:{_TOO_MUCH}|limit|>)(?!{_NEAR}context)",
    rf"(?:message size|content.length)\W+(?:of )?\d+\)? {_TOO_MUCH}(?!{_NEAR}context)",
)
_BAD_SETTING = re.compile(
    r"(?:unknown|unrecogni[sz]ed|unsupported|unexpected|extra|additional|missing) (?:\w+ ){0,2}"
    r"(?:param|field|argument|value|key|option|propert|input|variant|tool|function|header)"
    r"|(?:param\w*|option|field|setting|argument) ['\"`]|cannot be used"
    r"|(?:invalid|bad|illegal|wrong) (?:value|type|enum|choice|option|(?:\w+:? )?['\"`])"
    r"|expected (?:one of|an? (?:bool|str|int)|['\"`])"
    r"|(?:must|should) be (?:an?\b|one of|either|true|['\"`])"
    r"|not (?:supported|allowed|permitted|recogni[sz]ed|found|(?:a )?valid)"
    r"|(?:is|field) (?:invalid|required|deprecated)",
    re.IGNORECASE,
)
_IDENTIFIER = re.compile(r"\b(?<!^code )(?:[A-Za-z0-9]++(?:[_.-][A-Za-z0-9]++)++|[a-z]++(?:[A-Z][a-z]++)++)")
_OVERFLOW_WORD = re.compile(r"(?i)exceed|overflow|too.?(?:long|large|big|many)|compact|compress|truncat|trim")
_NOT_TOKENS = _any_of(
    r"pixels|dimensions|too (?:many|much) (?:images|media|tools|files|documents|messages)|array too long|memory",
    r"(?:number of|maximum of \d+) (?:\w+ )?(?:images|tools|pages|files|documents)",
    r"deadline exceeded|timed out",
)
_WHOLE_BODY = re.compile(r"\b(?:413|entity|payload|body|request (?:size|too|is too|exceeds|content))\b")
_ONE_PART = re.compile(r"\b(?:image|file|string)\b")
_BYTES = re.compile(r"(?<![\w.])(\d{1,12}(?:\.\d+)?) ?(bytes|[kmg]i?b)\b")
_BYTES_IN = {"b": 1, "k": 10**3, "m": 10**6, "g": 10**9}  # the smaller reading of each unit
_MIN_BODY_CAP = 1000
# No model's context is this small, so a smaller "limit" counts something else.
_MIN_LIMIT = 16
_PROMPT_SIZES = (Role.INPUT, Role.INPUT_FLOOR, Role.TOTAL)


def read_error(error: object, status: int | None = None, request: object = None) -> ErrorReading:
    """Read an error as the client holds it: text or JSON, in any wrapping. The status settles what words do not.

    `request` is what was sent, as a text, as JSON or as its bytes. It shows which words the error only quotes.
    """
    statements = _statements(error, status, request)
    found: dict[Role, int] = {}
    for statement in statements:
        for role, value in _figures(statement).items():
            found.setdefault(role, value)
    text = " ; ".join(statements)
    kind = _kind(text, found, status)
    return _overflow(text, found) if kind == "context_overflow" else ErrorReading(kind)


def max_body_bytes(error: object, status: int | None, request: object) -> int | None:
    """What a `payload_too_large` error allows a whole body: `MAX_COUNT` if it gives no figure, and None if it is about
    one image or string."""
    text = " ; ".join(_statements(error, status, request))
    if status != 413 and (_ONE_PART.search(text) or not _WHOLE_BODY.search(text)):
        return None
    sizes = (float(number) * _BYTES_IN[unit[0]] for number, unit in _BYTES.findall(text))
    return int(min([MAX_COUNT, *(size for size in sizes if size >= _MIN_BODY_CAP)]))


def _statements(error: object, status: int | None, request: object) -> list[str]:
    return [normalize(each) for each in _without_setting_names(own_words(unwrap(error), status, request))]


def _without_setting_names(statements: list[str]) -> list[str]:
    """In a complaint about a setting, a name such as `on_context_overflow` says nothing about the prompt."""
    if not any(map(_BAD_SETTING.search, statements)):
        return statements
    return [_IDENTIFIER.sub(lambda name: "" if _OVERFLOW_WORD.search(name[0]) else name[0], s) for s in statements]


def _figures(statement: str) -> dict[Role, int]:
    """The first number in each role, with the parts of the input added up."""
    found: dict[Role, int] = {}
    parts, is_summed = 0, False
    for role, value in quantities(statement):
        if value > MAX_COUNT or (role is Role.LIMIT and value < _MIN_LIMIT):
            continue
        if role is Role.INPUT_PART:
            parts += 0 if is_summed else value
        else:
            found.setdefault(role, value)
            # Parts stand side by side. Later ones belong to a second quotation of the message.
            is_summed = parts > 0 and (is_summed or role is not Role.OUTPUT)
    if parts:
        found[Role.INPUT] = parts
    return found


def _kind(text: str, found: dict[Role, int], status: int | None) -> ErrorKind:
    """From the most telling evidence to the least."""
    has_prompt_size = not found.keys().isdisjoint(_PROMPT_SIZES)
    names_context = _CONTEXT_OVERFLOW.search(text) is not None
    counts_tokens = any(word in text for word in ("token", "maxout", "input ids"))

    if _ALLOWANCE.search(text):
        return "rate_limit"
    if status == 402 or (_BILLING.search(text) and not names_context):
        return "other"
    if _OUTPUT.search(text) and not _ABOUT_THE_PROMPT.search(text) and _is_output_alone(text, found):
        return "output_limit"
    if _CAP_IN_BYTES.search(text) and not (counts_tokens and found.keys() - {Role.SIZE}):
        return "other" if _NOT_TOKENS.search(text) else "payload_too_large"
    if names_context:
        return "context_overflow"
    if _THROTTLING.search(text):
        return "rate_limit"
    if _NOT_TOKENS.search(text):
        return "other"
    is_payload = _PAYLOAD.search(text) is not None
    if (Role.SIZE in found or is_payload) and not (counts_tokens and Role.LIMIT in found):
        return "payload_too_large"
    if _OVERLOAD.search(text):
        return "other"
    if status == 429 and not (has_prompt_size and Role.LIMIT in found):
        return "rate_limit"
    asked = max(found.get(role, 0) for role in _PROMPT_SIZES) + found.get(Role.OUTPUT, 0)
    is_over_limit = Role.LIMIT in found and (is_payload or (has_prompt_size and asked >= found[Role.LIMIT]))
    if _PROMPT_OVERFLOW.search(text) or (counts_tokens and is_over_limit):
        return "context_overflow"
    if _ADVICE_TO_SHRINK.search(text) and not _SHRINKING_FAILED.search(text):
        return "context_overflow"
    return "payload_too_large" if status == 413 else "other"


def _is_output_alone(text: str, found: dict[Role, int]) -> bool:
    if re.search(r"got -\d|context length exceeded", text) or _THROTTLING.search(text):
        return False
    # Output that would fit by itself is too large only because of the prompt.
    if found.get(Role.OUTPUT, MAX_COUNT) < found.get(Role.LIMIT, 0):
        return False
    return _OUTPUT_TOO_HIGH.search(text) is not None


def _overflow(text: str, found: dict[Role, int]) -> ErrorReading:
    limit, output, total = found.get(Role.LIMIT), found.get(Role.OUTPUT), found.get(Role.TOTAL)
    size = found.get(Role.INPUT)
    if size is None and total is not None and output is not None:
        size = total - output
    if size is None and limit is not None and Role.EXCESS in found and Role.SIZE not in found:
        size = limit + found[Role.EXCESS] - (output or 0)
    is_floor = size is None and Role.INPUT_FLOOR in found
    if is_floor:
        size = found[Role.INPUT_FLOOR]
    if size is not None and not 0 < size <= MAX_COUNT:
        size, is_floor = None, False
    # vLLM stops counting one token past the room that is left.
    if size and limit and "you passed" in text and size == limit - (output or 0) + 1:
        is_floor = True
    includes_output = output is not None or (total is not None and total != size)
    return ErrorReading("context_overflow", size, limit, output, is_floor, limit is not None and includes_output)
