"""Content blocks tagged with `type`. One reader serves every format that has them, as gateways accept a mix."""

from collections.abc import Callable

from tokensvc.formats.media import from_url, from_url_or_base64, inline
from tokensvc.formats.prompt import Call, Media, MediaKind, Part, Parts, Reasoning, Result
from tokensvc.formats.raw_blocks import raw_block
from tokensvc.formats.reading import Node, wrong_type

BlockReader = Callable[[Node], Parts]

# Copilot Chat passes its own bookkeeping as data parts of these types.
_BOOKKEEPING = {"cache_control", "stateful_marker", "thinking", "context_management", "phase_data", "usage"}


def read_block(block: Node) -> Parts:
    kind = block.string("type")
    if not kind and ("text" in block.raw or isinstance(block.raw.get("value"), str)):
        kind = "text"
    reader = _READERS.get(kind)
    return reader(block) if reader else (raw_block(block),)


def read_content(parent: Node, key: str, read: BlockReader = read_block) -> Parts:
    """A string, one block or a list of blocks. Empty text is dropped."""
    content = parent.take(key)
    if isinstance(content, str):
        return (content,) if content else ()
    if content is None:
        return ()
    parent.require_shallow()
    path = f"{parent.path}.{key}"
    if isinstance(content, dict):
        return tuple(filter(None, read(parent.open(content, path))))
    if not isinstance(content, list | tuple):
        raise wrong_type(path, "a string or a list of blocks", content)
    parts: list[Part] = []
    for index, block in enumerate(content):
        parts += (block,) if isinstance(block, str) else read(parent.open(block, f"{path}[{index}]"))
    return tuple(filter(None, parts))


def read_output(parent: Node, key: str, read: BlockReader = read_block) -> Parts:
    """What a tool returned: content, or any other JSON."""
    output = parent.raw.get(key)
    blocks = output if isinstance(output, list | tuple) else [output]
    if all(isinstance(block, str) or (isinstance(block, dict) and "type" in block) for block in blocks):
        return read_content(parent, key, read)
    return (text,) if (text := parent.json(key)) else ()


def read_text(parent: Node, key: str) -> str:
    return "".join(part for part in read_content(parent, key) if isinstance(part, str))


def _text(block: Node) -> Parts:
    return (block.string("text", "value", "refusal"),)


def _call(block: Node) -> Parts:
    block.skip("toolset_name")
    return (Call(block.string("id", "callId"), block.string("name"), block.json("input")),)


def _result(block: Node) -> Parts:
    block.skip("name", "toolset_name")
    return (Result(block.string("tool_use_id", "callId"), "", read_output(block, "content")),)


def _thinking(block: Node) -> Parts:
    text = read_text(block, "thinking" if "thinking" in block.raw else "value")
    return (Reasoning(text, block.string("signature", "data")),)


def _sourced(block: Node) -> Parts:
    """Anthropic's image and document."""
    kind: MediaKind = "image" if block.raw["type"] == "image" else "document"
    block.skip("transformations")
    if "source" not in block.raw:
        return (inline(block.string("mimeType"), block.string("data"), kind),)
    labels = (block.string("title"), block.string("context"))
    source = block.child("source")
    match source.take("type"):
        case "text":
            return (*labels, source.string("data"))
        case "content":
            return (*labels, *read_content(source, "content"))
    if data := source.string("data"):
        return (*labels, inline(source.string("media_type"), data, kind))
    return (*labels, from_url(source.string("url", "file_id"), kind))


def _search_result(block: Node) -> Parts:
    return (block.string("title"), block.string("source"), *read_content(block, "content"))


def _linked(key: str, kind: MediaKind) -> BlockReader:
    def read(block: Node) -> Parts:
        block.skip("document_name", "format", "execution")
        if isinstance(block.raw.get(key), dict):
            link = block.child(key)
            return (from_url(link.string("url"), kind, link.string("detail")),)
        return (from_url(block.string(key, "file_id", "video_id"), kind, block.string("detail")),)

    return read


def _file(block: Node) -> Parts:
    file = block.child("file") if "file" in block.raw else block
    file.skip("detail", "format")
    if data := file.string("file_data"):
        return (from_url(data, "document") if ":" in data[:8] else Media("document", data),)
    return (from_url(file.string("file_url", "file_id"), "document"),)


def _recording(kind: MediaKind) -> BlockReader:
    """OpenAI's `input_audio`, and llama.cpp's `input_video` in the same shape."""
    key = f"input_{kind}"

    def read(block: Node) -> Parts:
        block.skip("format")
        if isinstance(block.raw.get(key), str):
            return (from_url_or_base64(block.string(key), f"{kind}/*", kind),)
        if not block.has(key):
            return _linked(f"{kind}_url", kind)(block)
        file = block.child(key)
        return (from_url_or_base64(file.string("data", "url"), f"{kind}/{file.take('format')}", kind),)

    return read


def _media(block: Node) -> Parts:
    """A file in a tool's result, as MCP and the AI SDK write it."""
    return (from_url_or_base64(block.base64("data") or block.string("url"), block.string("mediaType", "mimeType")),)


def _data(block: Node) -> Parts:
    mime_type = block.string("mimeType")
    block.skip("data")
    return () if mime_type in _BOOKKEEPING else (inline(mime_type, block.string("data")),)


def _prompt_tsx(block: Node) -> Parts:
    """The text leaves of a rendered element tree, or the value's JSON when it is no such tree."""
    whole = block.json("value")
    texts: list[str] = []
    pending = [block.take("value")]
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += reversed(node)
        elif isinstance(node, dict):
            if isinstance(text := node.get("text"), str):
                texts.append(text)
            pending += (node.get("children"), node.get("node"))
    return ("".join(texts) or whole,)


_READERS: dict[str, BlockReader] = {
    **dict.fromkeys(("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"), _text),
    **dict.fromkeys(("tool_use", "tool_call"), _call),
    **dict.fromkeys(("thinking", "redacted_thinking"), _thinking),
    **dict.fromkeys(("image", "document"), _sourced),
    **dict.fromkeys(("image_url", "input_image", "computer_screenshot"), _linked("image_url", "image")),
    **dict.fromkeys(("file", "input_file"), _file),
    **dict.fromkeys(("media", "image-data", "image-url", "file-data", "file-url"), _media),
    "tool_result": _result,
    "search_result": _search_result,
    "document_url": _linked("document_url", "document"),
    "video_url": _linked("video_url", "video"),
    "input_video_reference": _linked("video_url", "video"),
    "audio_url": _linked("audio_url", "audio"),
    "input_audio": _recording("audio"),
    "input_video": _recording("video"),
    "data": _data,
    "prompt_tsx": _prompt_tsx,
}
