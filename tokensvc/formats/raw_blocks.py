"""Blocks that are kept as their JSON: what a provider's own tools do, its summaries, and types that no reader knows."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from tokensvc.formats.media import inline, mime_type_of
from tokensvc.formats.prompt import Part, RawBlock
from tokensvc.formats.reading import Node, json_text

_CACHE_MARKS = {"cache_control", "prompt_cache_breakpoint"}
_CALL = re.compile(r"\w+(_call|_tool_use|_request)|toolCall|executableCode|program")
_RESULT = re.compile(
    r"\w+(_output|_tool_result|_response)|(google_\w+|url_context|code_execution|file_search|retrieval)_result|toolResponse|codeExecutionResult"
)
_OTHER_KINDS = frozenset(
    [
        "additional_tools",
        "browser_state",
        "compaction",
        "compaction_trigger",
        "configuration_update",
        "container_upload",
        "current_time_reminder",
        "fallback",
        "item_reference",
        "mcp_list_tools",
        "mcp_tool_listing",
        "reasoning_deadline",
        "tool_addition",
        "tool_reference",
        "tool_removal",
    ]
)
# Their `tools` are read as tools, and counted with the message.
_TOOL_LISTS = ("additional_tools", "tool_search_output")
_UNSHOWN = {"type", "id", "call_id", "tool_use_id", "status", "role", "caller", "execution", "citations", "signature"}
_SHOWN_AS_JSON = {"input", "arguments", "args", "action", "actions", "input_schema", "parameters"}
_BASE64 = re.compile(r'(?<=")(?:data:[\w/.+;=-]+,)?([A-Za-z0-9+/=_-]{200,}+)(?=")')


class Contents(NamedTuple):
    text: str
    media: list[Part]
    encrypted: list[str]


def raw_block(block: Node) -> RawBlock:
    kind = block.raw.get("type")
    content = {key: block.take(key) for key in block.raw if key not in _CACHE_MARKS}
    return RawBlock(kind if isinstance(kind, str) else "untyped", json_text(content, block.path))


def is_call(block: RawBlock) -> bool:
    return _CALL.fullmatch(block.kind) is not None


def is_result(block: RawBlock) -> bool:
    return _RESULT.fullmatch(block.kind) is not None


def is_known(block: RawBlock) -> bool:
    return block.kind in _OTHER_KINDS or is_call(block) or is_result(block)


def contents_of(block: RawBlock) -> Contents:
    """What the model sees of a block. For an unknown type, the text is all of its JSON."""
    contents = split_base64(block.json)
    if not is_known(block):
        return contents
    try:
        fields = json.loads(contents.text)
        if block.kind in _TOOL_LISTS:
            fields.pop("tools", None)
        return contents._replace(text="\n".join(filter(None, _shown(fields))))
    except RecursionError:
        return contents


def split_base64(text: str) -> Contents:
    """Take the files and the ciphertext out of JSON text."""
    media: list[Part] = []
    encrypted: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        if mime_type := mime_type_of(found[1]):
            media.append(inline(mime_type, found[1]))
        else:
            encrypted.append(found[1])
        return ""

    return Contents(_BASE64.sub(set_aside, text), media, encrypted)


def _shown(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _shown(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in _SHOWN_AS_JSON:
                yield json_text(item, key)
            elif key not in _UNSHOWN:
                yield from _shown(item)
