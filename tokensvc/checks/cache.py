"""Notice when far fewer tokens were read from the prompt cache than before, and find what changed."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from msgspec import Struct

from tokensvc.checks.history import FINGERPRINT_BYTES, fingerprint
from tokensvc.formats import FORMATS, Message, Prompt, Tool, model_named_in
from tokensvc.formats.digests import as_arrays
from tokensvc.formats.reading import Json, json_text, objects_in, value_at
from tokensvc.formats.registry import has_cache_marks
from tokensvc.schemas.replies import CacheCheck, PrefixChange

DEFAULT_FALL = 4096

_LIFETIME = re.compile(r"([1-9][0-9]{0,3})([mh])")
_MINUTE = 60_000


class CachePrefix(Struct, frozen=True):
    """What a provider's cache goes by, as digests. It is stored, so a field can be added but never changed."""

    model: str | None
    tools: list[tuple[bytes, bytes]]  # of each one's name, and of all of it
    system: bytes
    settings: dict[str, bytes]
    has_cache_marks: bool
    messages: list[tuple[int | None, bytes]]  # with each one's place in the request's own list
    lifetime: int | None = None  # in milliseconds, if the request states one
    blocks: int = 0  # in all its messages
    marks: list[int] = []  # the numbers of the blocks that have a cache mark, from 1

    @classmethod
    def of(cls, prompt: Prompt, body: object) -> "CachePrefix":
        model = model_named_in(body)
        settings = {
            **FORMATS[prompt.format].read_cache_settings(body),
            "tool_choice": (prompt.tool_choice, prompt.forced_tool),
            "response schema": as_arrays(prompt.response_schema),
        }
        blocks = blocks_in(body)
        marks = {number: mark for number, block in enumerate(blocks, 1) if (mark := block.get("cache_control"))}
        if mark := value_at(body, "cache_control"):  # at the top, it stands for a mark on the last block
            marks[len(blocks)] = mark
        return cls(
            model if isinstance(model, str) else None,
            [(fingerprint(tool.name), fingerprint(tool)) for tool in prompt.tools],
            fingerprint([(message.role, message.name, message.parts) for message in prompt.system]),
            {name: fingerprint(json_text(value, name)) for name, value in settings.items() if value is not None},
            has_cache_marks(body),
            [(message.index, _message_digest(message)) for message in prompt.messages],
            _stated_lifetime(body, list(marks.values())),
            len(blocks),
            list(marks),
        )


def blocks_in(body: object) -> list[Json]:
    """A text that is no list is one block. OpenAI's chat format has a message's calls beside its content."""
    return [
        block
        for message in objects_in(value_at(body, "messages"))
        for block in (*(objects_in(message.get("content")) or [message]), *objects_in(message.get("tool_calls")))
    ]


def _stated_lifetime(body: object, marks: list[object]) -> int | None:
    """That of the last mark, which is the shortest, or else the one that OpenAI is asked for."""
    last_marks = marks or [block.get("cache_control") for block in objects_in(value_at(body, "system"))]
    stated = [value_at(mark, "ttl") for mark in last_marks[-1:]]
    stated += [value_at(body, path) for path in ("prompt_cache_options.ttl", "prompt_cache_retention")]
    found = next(filter(None, (_LIFETIME.fullmatch(each) for each in stated if isinstance(each, str))), None)
    return int(found[1]) * _MINUTE * (60 if found[2] == "h" else 1) if found else None


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items two lists begin with alike. Slices are compared, which is far quicker than a loop over items."""
    shorter = min(len(one), len(other))
    if one[:shorter] == other[:shorter]:
        return shorter
    return bisect_left(range(shorter), True, key=lambda last: one[: last + 1] != other[: last + 1])


def _message_digest(message: Message) -> bytes:
    if message.tools:
        return fingerprint((message.role, message.name, message.parts, *message.tools))
    return message.digest[:FINGERPRINT_BYTES]


def check_cache_drop(
    previous: int | None, current: int | None, threshold: int, change: PrefixChange | None = None
) -> CacheCheck:
    fall = None if previous is None or current is None else max(0, previous - current)
    drop = fall is not None and fall >= threshold
    if current is None:
        message = "The current call has no usable cache-read count."
    elif previous is None:
        message = f"{current:,} tokens were read from the cache. There is no earlier count to compare."
    elif drop:
        message = f"Cache reads fell by {fall:,} tokens, from {previous:,} to {current:,}."
    else:
        message = f"{current:,} tokens were read from the cache, after {previous:,}."
    if change:
        message += f" The requests first differ at {change}."
    return CacheCheck(drop, previous, current, fall, message, change)


def first_change(before: CachePrefix, after: CachePrefix, known_tools: Iterable[Tool] = ()) -> PrefixChange | None:
    """Compares in the order in which providers cache. Messages added at the end leave the prefix whole."""
    if before.model is not None and after.model is not None and before.model != after.model:
        return PrefixChange("model", name=after.model)
    for index, (old, new) in enumerate(zip_longest(before.tools, after.tools)):
        if old != new:
            was_removed = new is None or (old is not None and old[0] not in dict(after.tools))
            names = {fingerprint(tool.name): tool.name for tool in known_tools}
            return PrefixChange("tool", index, names.get((old if was_removed else new)[0]))
    if before.system != after.system:
        return PrefixChange("system")
    for name in before.settings | after.settings:
        if before.settings.get(name) != after.settings.get(name):
            return PrefixChange("model", name=name)
    if before.has_cache_marks and not after.has_cache_marks:
        return PrefixChange("model", name="cache marks")
    shared = shared_length(before.messages, after.messages)
    for position, (place, digest) in enumerate(before.messages[shared:], shared):
        if position == len(after.messages):
            return PrefixChange("message", place)
        if digest != after.messages[position][1]:
            return PrefixChange("message", after.messages[position][0])
    return None
