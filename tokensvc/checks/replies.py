"""Shorten what the model itself wrote: a reply's text, and long values in its tool calls, such as a whole file."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokensvc.checks.results import head_and_tail, is_worth_cutting
from tokensvc.formats import Call, Message, Reasoning
from tokensvc.formats.reading import Json


def longest_text(reply: Message) -> int:
    return max(map(len, _texts(reply)), default=0)


def shortened_reply(reply: Message, wire: Json, characters: int) -> Json:
    """Arguments stay valid JSON. Signed reasoning stays whole."""
    cuts = {text: head_and_tail(text, characters) for text in _texts(reply) if is_worth_cutting(text, characters)}

    def cut(text: str) -> str:
        return cuts.get(text, text)

    # Some formats hold the arguments as one text.
    for call in reply.parts:
        if isinstance(call, Call) and (short := _with_strings(value := _arguments(call), cut)) != value:
            cuts.setdefault(call.arguments, json.dumps(short, ensure_ascii=False))
    shortened: Json = _with_strings(wire, cut)
    return shortened


def _texts(reply: Message) -> Iterator[str]:
    pending = [_arguments(part) if isinstance(part, Call) else part for part in reply.parts]
    reasoning = [part for part in reply.parts if isinstance(part, Reasoning)]
    if not any(part.encrypted for part in reasoning):
        pending += (part.text for part in reasoning)
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)


def _arguments(call: Call) -> object:
    """A tool with a grammar of its own, as for patches, takes plain text."""
    try:
        value = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return call.arguments
    return value if isinstance(value, dict | list) else call.arguments


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {key: _with_strings(inner, change) for key, inner in value.items()}
    return [_with_strings(inner, change) for inner in value] if isinstance(value, list | tuple) else value
