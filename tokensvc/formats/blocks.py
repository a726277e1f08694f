"""Content blocks tagged with `type`. One reader serves every format that has them, as gateways accept a mix."""

from collections.abc import Callable

from tokensvc.errors import InvalidInputError
from tokensvc.formats.media import from_url, inline
from tokensvc.formats.prompt import Call, Media, MediaKind, Part, Reasoning, Result, Unknown
from tokensvc.formats.reading import Json, as_object, child, json_text, string, wrong_type

MAX_CONTENT_DEPTH = 32

# Copilot Chat passes its own bookkeeping as data parts of these types.
_BOOKKEEPING = {"cache_control", "stateful_marker", "thinking", "context_management", "phase_data", "usage"}
_CACHE_MARKS = {"cache_control", "prompt_cache_breakpoint"}

Parts = tuple[Part, ...]


def read_content(content: object, path: str) -> Parts:
    """A string, one block or a list of blocks. Empty text is dropped."""
    if isinstance(content, str):
        return (content,) if content else ()
    if content is None:
        return ()
    if path.count(".") > MAX_CONTENT_DEPTH:
        raise InvalidInputError(path, f"content is nested more than {MAX_CONTENT_DEPTH} levels deep")
    if isinstance(content, dict):
        return tuple(filter(None, _read_block(content, path)))
    if not isinstance(content, list | tuple):
        raise wrong_type(path, "a string or a list of blocks", content)
    parts: list[Part] = []
    for index, block in enumerate(content):
        parts += _read_block(block, f"{path}[{index}]")
    return tuple(filter(None, parts))


def read_output(output: object, path: str) -> Parts:
    """What a tool returned: content, or any other JSON."""
    blocks = output if isinstance(output, list | tuple) else [output]
    if all(isinstance(block, str) or (isinstance(block, dict) and "type" in block) for block in blocks):
        return read_content(output, path)
    return read_content(json_text(output, path), path)


def unknown(block: Json, path: str) -> Unknown:
    kind = block.get("type")
    content = {key: value for key, value in block.items() if key not in _CACHE_MARKS}
    return Unknown(kind if isinstance(kind, str) else "untyped", json_text(content, path))


def _read_block(value: object, path: str) -> Parts:
    if isinstance(value, str):
        return (value,)
    block = as_object(value, path)
    kind = string(block, "type", path)
    if not kind and ("text" in block or isinstance(block.get("value"), str)):
        kind = "text"
    reader = _READERS.get(kind)
    return reader(block, path) if reader else (unknown(block, path),)


def _text(block: Json, path: str) -> Parts:
    return (string(block, "text", path) or string(block, "value", path) or string(block, "refusal", path),)


def _call(block: Json, path: str) -> Parts:
    call_id = string(block, "id", path) or string(block, "callId", path)
    return (Call(call_id, string(block, "name", path), json_text(block.get("input"), f"{path}.input")),)


def _result(block: Json, path: str) -> Parts:
    call_id = string(block, "tool_use_id", path) or string(block, "callId", path)
    return (Result(call_id, "", read_output(block.get("content"), f"{path}.content")),)


def _thinking(block: Json, path: str) -> Parts:
    key = "thinking" if "thinking" in block else "value"
    text = "".join(part for part in read_content(block.get(key), f"{path}.{key}") if isinstance(part, str))
    return (Reasoning(text, string(block, "signature", path) or string(block, "data", path)),)


def _sourced(block: Json, path: str) -> Parts:
    """Anthropic's image and document."""
    kind: MediaKind = "image" if block["type"] == "image" else "document"
    if "source" not in block:
        return (inline(string(block, "mimeType", path), string(block, "data", path), kind),)
    labels = (string(block, "title", path), string(block, "context", path))
    source, place = child(block, "source", path), f"{path}.source"
    match source.get("type"):
        case "text":
            return (*labels, string(source, "data", place))
        case "content":
            return (*labels, *read_content(source.get("content"), f"{place}.content"))
    if data := string(source, "data", place):
        return (*labels, inline(string(source, "media_type", place), data, kind))
    return (*labels, from_url(string(source, "url", place) or string(source, "file_id", place), kind))


def _search_result(block: Json, path: str) -> Parts:
    content = read_content(block.get("content"), f"{path}.content")
    return (string(block, "title", path), string(block, "source", path), *content)


def _linked(key: str, kind: MediaKind) -> Callable[[Json, str], Parts]:
    def read(block: Json, path: str) -> Parts:
        if isinstance(link := block.get(key), dict):
            place = f"{path}.{key}"
            return (from_url(string(link, "url", place), kind, string(link, "detail", place)),)
        url = string(block, key, path) or string(block, "file_id", path)
        return (from_url(url, kind, string(block, "detail", path)),)

    return read


def _file(block: Json, path: str) -> Parts:
    if "file" in block:
        block, path = child(block, "file", path), f"{path}.file"
    if data := string(block, "file_data", path):
        return (from_url(data, "document") if ":" in data[:8] else Media("document", data),)
    return (from_url(string(block, "file_url", path) or string(block, "file_id", path), "document"),)


def _audio(block: Json, path: str) -> Parts:
    if isinstance(data := block.get("input_audio"), str):
        return (Media("audio", data),)
    return (Media("audio", string(child(block, "input_audio", path), "data", f"{path}.input_audio")),)


def _data(block: Json, path: str) -> Parts:
    mime_type = string(block, "mimeType", path)
    return () if mime_type in _BOOKKEEPING else (inline(mime_type, string(block, "data", path)),)


def _prompt_tsx(block: Json, path: str) -> Parts:
    """The text leaves of a rendered element tree, or the value's JSON when it is no such tree."""
    whole = json_text(block.get("value"), f"{path}.value")
    texts: list[str] = []
    pending = [block.get("value")]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            if isinstance(text := node.get("text"), str):
                texts.append(text)
            pending += (node.get("children"), node.get("node"))
    return ("".join(texts) or whole,)


_READERS: dict[str, Callable[[Json, str], Parts]] = {
    **dict.fromkeys(("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"), _text),
    **dict.fromkeys(("tool_use", "tool_call"), _call),
    **dict.fromkeys(("thinking", "redacted_thinking"), _thinking),
    **dict.fromkeys(("image", "document"), _sourced),
    **dict.fromkeys(("image_url", "input_image", "computer_screenshot"), _linked("image_url", "image")),
    **dict.fromkeys(("file", "input_file"), _file),
    "tool_result": _result,
    "search_result": _search_result,
    "document_url": _linked("document_url", "document"),
    "video_url": _linked("video_url", "video"),
    "input_audio": _audio,
    "data": _data,
    "prompt_tsx": _prompt_tsx,
}
