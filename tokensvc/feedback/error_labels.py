"""Tell whose words a text in an error holds by its label: the name of its field, or the words that lead up to it."""

import re
from collections.abc import Iterator

# Fields that repeat the request or describe the transport. Their words and numbers are not the provider's verdict.
ECHO_FIELD = re.compile(
    r"request(?:_?body\w*|_data)?|input|messages|prompt|contents|tools|config|failed_generation|\w*headers"
    r"|stack\w*|traceback|usage|\w*_id|id",
    re.IGNORECASE,
)
# Under these a number may be the prompt's size, but a text is the prompt.
PROMPT_FIELD = re.compile(
    r"(?:[a-z_]{0,20}(?:input|prompt|query)(?:_?(?:text|value|content|start|head|excerpt|snippet|preview))?"
    r"|(?:flagged|offending|matched|blocked|rejected|user)_?(?:text|content|segment|value)|match)(?:e?s)?",
    re.IGNORECASE,
)
_OPENING_MARK = "[\"'`\u201c\u2018\u00ab]"
_PROMPT_LEAD_IN = re.compile(
    rf"(?<!invalid )(?<!bad )\b(?:{PROMPT_FIELD.pattern}|(?:your|user|last) (?:message|text)|user\W+content)"
    r"(?: was| began| starts with| starting with)?"
    rf"(?:[\"'`]? ?[:=]\s*[\[(]?{_OPENING_MARK}?| {_OPENING_MARK})\Z",
    re.IGNORECASE,
)
_ERROR_LABEL = re.compile(
    r"(?:\A|err|errors?|exception|(?<!your )(?<!user )(?<!last )(?<!the )(?<!in )message|msg|details?|reason|cause"
    r"|description|title|hint|raw|body|data|response|code|(?<!invalid )type|status|name|\d{3}|(?:bad|invalid) request"
    r"|(?:request|call) failed|said|says|returned|reported|replied|answered|responded)(?: with)?(?:[\W_]|\bb\b)*\Z"
    r"|\b(?:error|exception|response) (?:at|in|from|calling|during|while) [^\"]*: ?\Z",
    re.IGNORECASE,
)
_MAX_LABEL = 60
# An apostrophe inside a word is neither.
_MARK = re.compile(
    r"(?P<opening>(?<![^\s:=(\[{,])[\"'`](?![\s,:;)\]}])|(?<=[\"'`])[\"'`](?=\w)|[\u201c\u2018\u00ab])"
    r"|[\"'`\u201d\u2019\u00bb](?!\w)"
)


def announces_error(text: str, position: int | None = None) -> bool:
    """Whether what stands at `position`, or follows the text, is the gateway's verdict or one that it passes on."""
    return _ERROR_LABEL.search(_label(text, position)) is not None


def announces_prompt(text: str, position: int) -> bool:
    return _PROMPT_LEAD_IN.search(_label(text, position)) is not None


def quoted_spans(text: str) -> Iterator[tuple[int, int]]:
    """In quotation marks, with no label of an error, and longer than the name of a field or a model."""
    for start, end in _between_marks(text):
        is_subject = start == 1 and text[end + 1 :].startswith(" ")
        if text.count(" ", start, end) > 1 and (is_subject or not announces_error(text, start)):
            yield start, end


def _between_marks(text: str) -> Iterator[tuple[int, int]]:
    """Quotations may nest, and one that was cut off runs to the end."""
    starts = []
    for mark in _MARK.finditer(text):
        if mark["opening"]:
            starts.append(mark.end())
        elif starts:
            yield starts.pop(), mark.start()
    yield from ((start, len(text)) for start in starts)


def _label(text: str, position: int | None) -> str:
    end = len(text) if position is None else position
    return text[max(0, end - _MAX_LABEL) : end]
