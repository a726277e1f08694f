"""Read and replace the text and the tool results of one wire message. Nothing is changed in place."""

from collections.abc import Mapping
from typing import Any

from tokensvc.formats import Format

Wire = Mapping[str, Any]

_TEXT_TYPES = ("text", "input_text", "output_text", None)
_GEMINI_RESULT_KEYS = ("functionResponse", "function_response")


def blocks(message: Wire) -> list[Any]:
    """The top-level blocks. A plain string is one block."""
    content = message.get(_content_key(message))
    if content is None:
        return []
    return list(content) if isinstance(content, list | tuple) else [content]


def text_of(block: object) -> str | None:
    if isinstance(block, Mapping) and block.get("type") in _TEXT_TYPES and not block.get("thought"):
        block = block.get(_text_key(block))
    return block if isinstance(block, str) else None


def with_text(message: Wire, position: int, text: str) -> Wire:
    block = blocks(message)[position]
    return _with_block(message, position, text if isinstance(block, str) else {**block, _text_key(block): text})


def result_failed(message: Wire, ordinal: int) -> bool:
    """Whether the message flags its nth tool result as an error."""
    if (position := _result_position(message, ordinal)) is None:
        return False
    block = blocks(message)[position]
    response = block[key].get("response") if (key := _gemini_result_key(block)) else None
    return bool(block.get("is_error") or (isinstance(response, Mapping) and response.get("error")))


def with_result(message: Wire, ordinal: int, text: str, format: Format) -> Wire:
    """The message with `text` as the output of its nth tool result."""
    if (position := _result_position(message, ordinal)) is None:
        key = "output" if format == "openai-responses" else "content"
        return {**message, key: _spelled_like(message.get(key), text, format)}
    block = blocks(message)[position]
    if result_key := _gemini_result_key(block):
        result = {name: value for name, value in block[result_key].items() if name != "parts"}
        return _with_block(message, position, {**block, result_key: {**result, "response": {"output": text}}})
    return _with_block(message, position, {**block, "content": _spelled_like(block.get("content"), text, format)})


def _spelled_like(output: object, text: str, format: Format) -> object:
    if not isinstance(output, list | tuple):
        return text
    kind = "input_text" if format == "openai-responses" else "text"
    return [{"type": kind, "value" if format == "vscode" else "text": text}]


def _result_position(message: Wire, ordinal: int) -> int | None:
    """None when the message is itself the result, as in OpenAI's formats."""
    positions = [
        position
        for position, block in enumerate(blocks(message))
        if isinstance(block, Mapping) and (block.get("type") == "tool_result" or _gemini_result_key(block))
    ]
    return positions[ordinal] if ordinal < len(positions) else None


def _with_block(message: Wire, position: int, block: object) -> Wire:
    key = _content_key(message)
    if not isinstance(message[key], list | tuple):
        return {**message, key: block}
    content = blocks(message)
    content[position] = block
    return {**message, key: content}


def _gemini_result_key(block: Wire) -> str | None:
    return next((key for key in _GEMINI_RESULT_KEYS if isinstance(block.get(key), Mapping)), None)


def _content_key(message: Wire) -> str:
    return "parts" if "parts" in message and "content" not in message else "content"


def _text_key(block: Wire) -> str:
    return "value" if "value" in block and "text" not in block else "text"
