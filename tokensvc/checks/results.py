"""A history's tool results, native or written as a user's text, and what is left of one that is cleared."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokensvc.checks.history import History
from tokensvc.formats import Result
from tokensvc.formats.prompt import RawBlock
from tokensvc.formats.reading import Json

CLEARED_NOTICE = "[Old tool result cleared to fit the context window. Call the tool again if you need it.]"
MEDIA_NOTICE = "[Media left out here, as the request was too large to send.]"
# A smaller cut is not worth its notice.
MIN_CUT_CHARACTERS = 2 * len(CLEARED_NOTICE)

# Cline's form has a header block before the result. Other agents without native tools wrap the result in a tag.
_HEADER = re.compile(r"\[(\w+)(?: [^\n]*)?\] Result:")
_RESULT_TAG = re.compile(r"\s*<(?:returncode|tool_response|tool_result|tool_output|function_results)\b")

Place = tuple[int, int | None]  # a message, and which of its results; None for one in text


class ToolResult(NamedTuple):
    place: Place
    text: str
    has_media: bool

    def is_longer_than(self, characters: int) -> bool:
        return is_worth_cutting(self.text, characters) or (self.has_media and not characters)

    def shortened(self, characters: int) -> str:
        """Without its media. Only a notice, if no characters are kept."""
        if not characters:
            return CLEARED_NOTICE
        if characters > len(self.text):
            return f"{self.text}\n{MEDIA_NOTICE}".lstrip("\n")
        return head_and_tail(self.text, characters, " and the media" if self.has_media else "")


def is_worth_cutting(text: str, characters: int) -> bool:
    return len(text) > characters + MIN_CUT_CHARACTERS


def head_and_tail(text: str, characters: int, also_left_out: str = "") -> str:
    """Where commands and writers put what matters."""
    head, tail = text[: characters // 2], text[len(text) - characters // 2 :]
    left_out = f"{len(text) - len(head) - len(tail):,} characters{also_left_out}"
    return f"{head}\n[{left_out} left out here to fit the context window.]\n{tail}"


def tool_results(history: History) -> Iterator[ToolResult]:
    """Oldest first."""
    for index, (message, wire) in enumerate(zip(history.messages, history.wire, strict=True)):
        native = [part for part in message.parts if isinstance(part, Result)]
        for ordinal in range(history.format.result_count(wire)):
            parts = native[ordinal].parts if ordinal < len(native) else message.parts
            texts = [part.json if isinstance(part, RawBlock) else part for part in parts]
            text = "".join(part for part in texts if isinstance(part, str))
            yield ToolResult((index, ordinal), text, not all(isinstance(part, str) for part in texts))
        if (position := text_result_position(history, index)) is not None:
            yield ToolResult((index, None), history.format.texts(wire)[position] or "", False)


def text_result_position(history: History, index: int) -> int | None:
    """The block of a user message that holds a tool's result as text."""
    texts = history.format.texts(history.wire[index]) if history.messages[index].role == "user" else []
    if len(texts) > 1 and texts[1] is not None and _HEADER.fullmatch(texts[0] or ""):
        return 1
    return 0 if texts and _RESULT_TAG.match(texts[0] or "") else None


def text_result_tool(history: History, index: int) -> str | None:
    """The tool that a result in Cline's form names."""
    if text_result_position(history, index) != 1:
        return None
    header = _HEADER.fullmatch(history.format.texts(history.wire[index])[0] or "")
    return header[1] if header else None


def with_result(history: History, message: Json, place: Place, text: str) -> Json:
    index, ordinal = place
    if ordinal is not None:
        return history.format.with_result(message, ordinal, text)
    return history.format.with_text(message, text_result_position(history, index) or 0, text)
