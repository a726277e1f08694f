"""Gemini's generateContent and countTokens. Every key may be in camelCase or snake_case."""

import re
from collections.abc import Iterator, Mapping
from typing import Self

from msgspec import Struct

from tokensvc.formats.media import clipped, inline, linked_kind
from tokensvc.formats.prompt import (
    Call,
    Media,
    Message,
    Part,
    Parts,
    Prompt,
    RawBlock,
    Reasoning,
    Result,
    Tool,
    system_message,
)
from tokensvc.formats.reading import Json, Node, as_object, json_text, value_at
from tokensvc.formats.tools import read_function, tool_choice
from tokensvc.formats.wire_format import Excess, Outline, UsageNames, WireFormat

_UNDERSCORE = re.compile(r"_([a-z])")
_ROLES = {"model": "assistant", "function": "tool"}
_INPUT_KEYS = ("contents", "generateContentRequest", "generate_content_request")
_RESULT_KEYS = ("functionResponse", "function_response")
_PART_SETTINGS = """
    audioMetadata documentMetadata imageMetadata mediaProcessing mediaResolution partMetadata speechMetadata
    spreadsheetMetadata thought thoughtSignature videoMetadata
"""
# The SDKs take an uploaded file's record in the place of a part.
_FILE_KEYS = {
    "displayName",
    "downloadUri",
    "error",
    "mimeType",
    "name",
    "sha256Hash",
    "sizeBytes",
    "source",
    "state",
    "uri",
}
_ERROR_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
}


class _CamelNode(Node):
    __slots__ = ()

    def __init__(self, value: object, path: str) -> None:
        camel = {
            _UNDERSCORE.sub(lambda found: found[1].upper(), key) if "_" in key else key: item
            for key, item in as_object(value, path).items()
            if item is not None and isinstance(key, str)
        }
        super().__init__(camel, path)

    def children(self, key: str) -> Iterator[Self]:
        """The API takes a lone object wherever it takes a list."""
        return iter([self.child(key)]) if isinstance(self.raw.get(key), dict) else super().children(key)


class Gemini(WireFormat):
    name = "gemini"
    list_key = "contents"
    request_keys = _INPUT_KEYS
    call_path = r"/models/(?P<model>[^:]+):(?:streamG|g)enerateContent"
    count_path = r"/models/(?P<model>[^:]+):countTokens"
    own_overflow = r'"message"\s*:\s*"The input token count[^"]* exceeds the maximum number of tokens allowed'
    needs_alternation = True
    output_settings = "generationConfig.maxOutputTokens generation_config.max_output_tokens"
    settings = """
        allowedFunctionNames audioTranscriptionConfig automaticContinuation automaticFunctionCalling continuationToken
        generationOutputConfig httpOptions imageConfig labels modelArmorConfig modelSelectionConfig project
        responseFormat responseMimeType responseModalities retrievalConfig routingConfig safetySettings speechConfig
        stopSequences thinkingConfig translationConfig
    """
    labels = f"displayName scheduling {_PART_SETTINGS}"
    usage_names = UsageNames(
        input="promptTokenCount",
        output="candidatesTokenCount responseTokenCount",
        cache_read="cachedContentTokenCount",
        total="totalTokenCount",
        holders="usageMetadata",
    )

    def node(self, value: object, path: str) -> Node:
        return _CamelNode(value, path)

    def holds_input(self, body: Json) -> bool:
        return "messages" not in body and super().holds_input(body)

    def recognizes(self, outline: Outline) -> bool:
        has_parts = any("parts" in each and "content" not in each for each in outline.messages)
        return bool(outline.body) or (has_parts and not outline.block_types)

    def read_request(self, body: Node) -> Prompt:
        if body.has("generateContentRequest"):
            body = body.child("generateContentRequest")
        body.require("contents")
        # The google-genai SDKs keep all but the contents under `config`.
        outer = body.child("config") if body.has("config") else body
        config = body.child("generationConfig") if outer is body else outer
        schema = next((key for key in ("responseJsonSchema", "responseSchema") if config.raw.get(key)), None)
        return Prompt(
            self.name,
            system_message(_instruction(outer)) + self.read_messages(body),
            tools=tuple(_tools(outer)),
            response_schema=Tool("", schema=config.json(schema)) if schema else None,
            reserved_output=config.tokens("maxOutputTokens"),
            tool_choice=tool_choice(outer.child("toolConfig").child("functionCallingConfig").take("mode")),
            media_detail=_detail(config),
            held_by="cachedContent" if outer.take("cachedContent") else "",
        )

    def read_messages(self, body: Node) -> tuple[Message, ...]:
        return tuple([self.read_all_of(node, index) for index, node in enumerate(_contents(body, "contents"))])

    def read_message(self, message: Node, index: int) -> Message:
        role = message.string("role") or ("model" if message.has("functionCall") else "user")
        return Message(_ROLES.get(role, role), _parts(message), index)

    def read_cache_settings(self, body: object) -> dict[str, object]:
        request = _CamelNode(body if isinstance(body, Mapping) else {}, "request")
        config = request.child("config" if request.has("config") else "generationConfig")
        return {"thinkingConfig": config.child("thinkingConfig").raw}

    def user_message(self, text: str, beside: Json) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def content_key(self, wire: Json) -> str:
        return "parts"

    def text_key(self, block: Json) -> str | None:
        return None if block.get("thought") else "text"

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def is_result_message(self, wire: Json) -> bool:
        return self.is_result_block(wire)

    def is_result_block(self, block: Json) -> bool:
        return bool(_result_key(block))

    def is_failure(self, result: Json) -> bool:
        return bool(value_at(result[_result_key(result)], "response.error"))

    def with_output(self, result: Json, text: str) -> Json:
        key = _result_key(result)
        kept = {name: value for name, value in result[key].items() if name != "parts"}
        return {**result, key: {**kept, "response": {"output": text}}}

    def error_reply(self, status: int, message: str) -> object:
        return GeminiError.of(status, message)

    def overflow_reply(self, excess: Excess) -> object:
        size, limit = (f" ({tokens})" if tokens else "" for tokens in (excess.input, excess.limit))
        return self.error_reply(
            400, f"The input token count{size} exceeds the maximum number of tokens allowed{limit}."
        )

    def count_reply(self, tokens: int) -> object:
        return GeminiCount(tokens)

    def usage_in(self, event: Json) -> object:
        return event.get("usageMetadata")


class GeminiCount(Struct, rename="camel"):
    total_tokens: int


class GeminiCause(Struct):
    code: int
    message: str
    status: str


class GeminiError(Struct):
    error: GeminiCause

    @classmethod
    def of(cls, status: int, message: str, field: str | None = None) -> "GeminiError":
        return cls(GeminiCause(status, message, _ERROR_STATUSES.get(status, "INTERNAL")))


def _result_key(block: Json) -> str:
    return next((key for key in _RESULT_KEYS if isinstance(block.get(key), Mapping)), "")


def _contents(parent: Node, key: str) -> Iterator[Node]:
    """The SDKs take a string, a part or a content, each alone or in a list."""
    value, path = parent.take(key), f"{parent.path}.{key}"
    if isinstance(value, list | tuple):
        entries = [(entry, f"{path}[{index}]") for index, entry in enumerate(value)]
    else:
        entries = [] if value is None else [(value, path)]
    return (parent.open({"text": entry} if isinstance(entry, str) else entry, place) for entry, place in entries)


def _instruction(parent: Node) -> Parts:
    return tuple(part for content in _contents(parent, "systemInstruction") for part in _parts(content))


def _parts(content: Node) -> Parts:
    """Of a content, or of a part that stands in the place of one."""
    content.require_shallow()
    parts: list[Part] = []
    for part in content.children("parts") if content.has("parts") or content.has("role") else [content]:
        if signature := part.base64("thoughtSignature"):
            parts.append(Reasoning("", signature))
        read = _part(part)
        if part.has("videoMetadata") and isinstance(read, Media):
            clip = part.child("videoMetadata")
            clip.skip(*clip.raw)
            read = clipped(read, clip, "startOffset", "endOffset", "videoDuration")
        parts.append(read)
    return tuple(filter(None, parts))


def _part(part: Node) -> Part:
    if part.has("functionCall"):
        call = part.child("functionCall")
        return Call(call.string("id"), call.string("name"), call.json("args", "partialArgs"))
    if part.has("functionResponse"):
        result = part.child("functionResponse")
        files = _parts(result) if result.has("parts") else ()
        return Result(result.string("id"), result.string("name"), (result.json("response"), *files))
    if part.has("inlineData"):
        blob = part.child("inlineData")
        return inline(blob.string("mimeType"), blob.base64("data"), detail=_detail(part))
    if part.has("fileData"):
        file = part.child("fileData")
        uri = file.string("fileUri")
        return Media(linked_kind(file.string("mimeType"), uri), "", uri, _detail(part))
    if part.has("audioTranscription"):
        return part.json("audioTranscription")
    if part.has("text"):
        return Reasoning(part.string("text")) if part.take("thought") else part.string("text")
    content = {key: part.take(key) for key in part.raw if key not in _PART_SETTINGS.split()}
    if not content:
        return ""
    if "uri" in content or content.keys() <= _FILE_KEYS:
        uri = part.string("uri", "name")
        return Media(linked_kind(part.string("mimeType"), uri), "", uri)
    return RawBlock(next(iter(content)), json_text(content, part.path))


def _detail(parent: Node) -> str:
    resolution = parent.take("mediaResolution")
    if isinstance(resolution, dict):
        resolution = resolution.get("level")
    return resolution.lower().removeprefix("media_resolution_") if isinstance(resolution, str) else ""


def _tools(body: Node) -> Iterator[Tool]:
    for tool in body.children("tools"):
        yield from map(read_function, tool.children("functionDeclarations"))
        for key, value in tool.raw.items():
            if key == "mcpServers" or (key != "functionDeclarations" and isinstance(value, Mapping)):
                tool.skip(key)
                yield Tool(key, builtin=key)
