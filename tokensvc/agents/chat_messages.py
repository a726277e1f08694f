"""Some agents log in a form of their own, whatever API they call. Their prompts are rebuilt in OpenAI's chat format."""

import json
from collections.abc import Iterable

from tokensvc.agents.log_reader import Record, as_number, count_in
from tokensvc.errors import InvalidInputError
from tokensvc.formats.usage_figures import as_count

FORMAT = "openai-chat"


def text_part(text: object) -> Record:
    return {"type": "text", "text": str(text or "")}


def media_part(media_type: object, url: object) -> Record:
    if str(media_type).startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"file_data": url}}


def user_message(parts: list[Record]) -> Record:
    return {"role": "user", "content": parts}


def reply_message(
    texts: Iterable[object], thoughts: Iterable[object], calls: Iterable[tuple[object, object, object]]
) -> Record:
    """Each call is its id, its tool and its arguments."""
    tool_calls = [
        {"id": str(id), "type": "function", "function": {"name": str(name), "arguments": _compact(arguments or {})}}
        for id, name, arguments in calls
    ]
    optional = {"reasoning_content": _joined(thoughts), "tool_calls": tool_calls}
    return {"role": "assistant", "content": _joined(texts), **{key: value for key, value in optional.items() if value}}


def result_message(call_id: object, output: object) -> Record:
    """`output` is a text, a list of parts, or an object."""
    content = output if isinstance(output, str | list) else _compact(output)
    return {"role": "tool", "tool_call_id": str(call_id), "content": content}


def usage_of(uncached: object, reads: object, writes: object, output: object) -> Record:
    """The total leaves no doubt that the input figure is without the cache."""
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    figures = (uncached, reads, writes, output)
    counts = list(map(count_in, figures))
    if any(each is not None and as_count(as_number(each)) is None for each in figures) or (
        uncached is None and any(counts)
    ):
        raise InvalidInputError("usage", "a token count is missing, or is no whole number")
    return {**dict(zip(names, counts, strict=True)), "total_tokens": sum(counts)}


def _joined(texts: Iterable[object]) -> str:
    return "".join(str(text) for text in texts if text)


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
