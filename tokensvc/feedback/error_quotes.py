"""Leave out of an error what it quotes from the prompt. A prompt can hold any words, even those of an overflow.

That the prompt has the same words proves nothing by itself, as users paste the errors that they got. A quotation is
also set apart from the error's own words: by a field, a label or quotation marks, or by a cause that the error states.
"""

import re
from collections.abc import Iterable

from tokensvc.feedback.error_labels import announces_error, announces_prompt, quoted_spans
from tokensvc.feedback.error_text import Statement
from tokensvc.feedback.prompt_phrases import Passage, PromptPhrases

_MODERATION = re.compile(
    r"(?<![a-z-])(?:moderation|flagged|jailbreak|prompt[ _]injection|data[ _]loss[ _]prevention"
    r"|content[ _]?(?:filter|(?:management )?policy)|(?:usage|safety) (?:polic|system|filter)"
    r"|(?:prohibited|inappropriate|unsafe|harmful|sensitive)[ _](?:content|data|word))(?!\w*[-=]|_fallback)",
    re.IGNORECASE,
)
_OTHER_CAUSE = re.compile(
    r"invalid (?:value|type|json|char|role|format)|not (?:a valid|valid|of type|one of|allowed|permitted)|unknown var"
    r"|(?:should|must) be (?:an?|one of)\b|unexpected (?:token|char)|(?:not|to) (?:parse|decode|deserialize|render)"
    rf"|guardrail|violat|rate.?limit|too many requests|unauthori[sz]ed|{_MODERATION.pattern}",
    re.IGNORECASE,
)
_OTHER_CAUSE_STATUSES = (401, 402, 403, 404, 429, 451)
_OVERFLOW = re.compile(r"too (?:long|large|many tokens)|exceed|maximum context", re.IGNORECASE)
_TEXT_FIELDS = ("text", "content", "value", "excerpt", "snippet", "preview", "received", "got")
# No gateway writes like this.
_USERS_VOICE = re.compile(r"\b(?:I (?!am sorry|cannot|can't|apolog)[a-z]|(?:[Ww]hy|[Ww]hat|[Hh]ow) [^.?]{0,200}\?)")

# A quotation may be cut in the middle of a word.
_OPENING = re.compile(r"(?:(?P<mark>[\"'`\u201c\u2018\u00ab])|(?P<cut>(?:\.\.\.|\u2026)\w*))\W*\Z")
_CLOSING = re.compile(
    r"(?P<cut>\W*\w*\W{0,3}(?:\.\.\.|\u2026|\[truncated))|\W*[^\W\d]*\W*\Z|(?:\W*[^\W\d]+)?[.!?]?[\"'`\u201d\u2019\u00bb]"
)
_NUMBER_BEFORE, _NUMBER_AFTER = re.compile(r"\d\)? \Z"), re.compile(r"\W*\d")


def own_words(statements: list[Statement], status: int | None, request: object) -> list[str]:
    """The statements without their quotations. `request` is None when it is not known."""
    if request is not None:
        statements = _without_prompt(statements, status, PromptPhrases(request, (each.text for each in statements)))
    return _until_moderation(_without_marked(statements, status))


def _without_prompt(statements: list[Statement], status: int | None, prompt: PromptPhrases) -> list[Statement]:
    found = [(statement, prompt.passages_in(statement.text)) for statement in statements]
    unshared = [_without(each.text, passages) for each, passages in found if each.is_announced]
    states_other_cause = any(map(_OTHER_CAUSE.search, unshared))

    def is_quotation(statement: Statement, passage: Passage) -> bool:
        text, (start, end, *_) = statement.text, passage
        before = text[max(0, start - 30) : start]
        opening, closing = _OPENING.search(before), _CLOSING.match(text, end)
        # The same wording around another number is the gateway's own.
        if _NUMBER_BEFORE.search(before) or (_NUMBER_AFTER.match(text, end) and not (closing or passage.closes_text)):
            return False
        if states_other_cause or _USERS_VOICE.search(text[start : end + 1]):
            return True
        if statement.is_announced and announces_error(text, start):
            return bool(closing and closing["cut"] and passage.opens_text and any(unshared))
        is_apart = opening or passage.opens_text or announces_prompt(text, start) or not statement.is_announced
        is_whole = closing or passage.closes_text
        return status in _OTHER_CAUSE_STATUSES or bool(closing and closing["cut"]) or bool(is_apart and is_whole)

    quoted = [(each, [passage for passage in passages if is_quotation(each, passage)]) for each, passages in found]
    # A quotation that reaches an object goes on through it, as when the user pasted an error's body.
    unfinished = {each.text for each, spans in quoted if spans and not re.search(r"\w", each.text[spans[-1].end :])}
    return [
        each._replace(text=_without(each.text, spans)) for each, spans in quoted if unfinished.isdisjoint(each.leads)
    ]


def _without_marked(statements: list[Statement], status: int | None) -> list[Statement]:
    """An error that states a cause of its own has no reason to pass on another error."""
    announced = " ".join(_without(each.text, quoted_spans(each.text)) for each in statements if each.is_announced)
    has_other_cause = status in _OTHER_CAUSE_STATUSES or _OTHER_CAUSE.search(announced) is not None
    says_overflow = _OVERFLOW.search(announced) is not None

    def is_quoted_field(field: Statement) -> bool:
        is_likely = (
            has_other_cause or (says_overflow and field.aside in _TEXT_FIELDS) or _USERS_VOICE.search(field.text)
        )
        return bool(is_likely and announced and not field.is_announced)

    def unquoted(text: str) -> str:
        spans = [
            (start, end)
            for start, end in quoted_spans(text)
            if has_other_cause
            or says_overflow
            or announces_prompt(text, start)
            or _USERS_VOICE.search(text, start, end)
        ]
        return _without(text, spans)

    return [each._replace(text=unquoted(each.text)) for each in statements if not is_quoted_field(each)]


def _until_moderation(statements: list[Statement]) -> list[str]:
    """All that follows a filter's verdict is what it objects to, however that is set apart."""
    before: list[str] = []
    for statement in statements:
        if statement.is_announced:
            if verdict := _MODERATION.search(statement.text):
                return [statement.text] if statement.is_code else [*before, statement.text[: verdict.end()]]
            before.append(statement.text)
    return [statement.text for statement in sorted(statements, key=lambda each: not each.is_announced)]


def _without(text: str, spans: Iterable[tuple[int, int] | Passage]) -> str:
    pieces, position = [], 0
    for start, end, *_ in sorted(spans):
        if start >= position:
            pieces.append(text[position:start])
        position = max(position, end)
    return " ".join([*pieces, text[position:]])
