"""OpenTelemetry's `gen_ai` messages: as a list, or among a span's attributes, where they may be JSON text."""

import json
from collections.abc import Mapping

from tokensvc.errors import InvalidInputError
from tokensvc.formats.blocks import read_block, read_content, read_output
from tokensvc.formats.media import from_url, inline, media_kind
from tokensvc.formats.prompt import Call, Message, Parts, Prompt, Reasoning, Result, system_message
from tokensvc.formats.reading import Json, Node
from tokensvc.formats.tools import read_tools
from tokensvc.formats.wire_format import Outline, UsageNames, WireFormat

_MESSAGES, _SYSTEM, _TOOLS = "gen_ai.input.messages", "gen_ai.system_instructions", "gen_ai.tool.definitions"
_OWN_TYPES = {"tool_call", "tool_call_response", "blob", "uri"}
# The attributes that describe the call or its reply.
_OTHER_ATTRIBUTES = (
    *(f"gen_ai.{name}" for name in ("agent", "conversation", "operation", "output", "provider", "request", "response")),
    *("gen_ai.system", "gen_ai.usage", "error.", "logfire.", "openai.", "operation.", "server."),
    "model_request_parameters",
)


class OpenTelemetry(WireFormat):
    name = "opentelemetry"
    request_keys = ("messages", _MESSAGES)
    model_key = "gen_ai.request.model"
    system_is_a_message = True
    labels = "modality"
    usage_names = UsageNames(
        input="gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens",
        output="gen_ai.usage.output_tokens gen_ai.usage.completion_tokens",
        cache_read="gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens",
        cache_write="gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_creation_input_tokens",
    )

    def node(self, value: object, path: str) -> Node:
        if isinstance(value, Mapping):
            texts = {key: text for key in (_MESSAGES, _SYSTEM, _TOOLS) if isinstance(text := value.get(key), str)}
            value = {**value, **{key: _decoded(text, f"{path}.{key}") for key, text in texts.items()}}
        return Node(value, path)

    def recognizes(self, outline: Outline) -> bool:
        has_own_parts = "content" in outline.block_keys or not _OWN_TYPES.isdisjoint(outline.block_types)
        return _MESSAGES in outline.body or ("parts" in outline.message_keys and has_own_parts)

    def list_key_in(self, body: Json) -> str:
        return _MESSAGES if _MESSAGES in body else "messages"

    def read_request(self, body: Node) -> Prompt:
        body.require(self.list_key_in(body.raw))
        body.skip(*(key for key in body.raw if str(key).startswith(_OTHER_ATTRIBUTES)))
        system = read_content(body, _SYSTEM, _part) + read_content(body, "system_instructions", _part)
        return Prompt(
            self.name,
            system_message(system) + self.read_messages(body),
            tools=read_tools(body, _TOOLS) + read_tools(body),
            reserved_output=body.tokens("gen_ai.request.max_tokens", "max_tokens"),
        )

    def read_message(self, message: Node, index: int) -> Message:
        message.require("role")
        parts = read_content(message, self.content_key(message.raw), _part)
        return Message(message.string("role"), parts, index, message.string("name"))

    def user_message(self, text: str, beside: Json) -> Json:
        return {"role": "user", "parts": [{"type": "text", "content": text}]}

    def content_key(self, wire: Json) -> str:
        return "parts" if "parts" in wire else "content"

    def text_key(self, block: Json) -> str | None:
        return "content" if block.get("type") == "text" else None

    def is_result_message(self, wire: Json) -> bool:
        return False

    def is_result_block(self, block: Json) -> bool:
        return block.get("type") == "tool_call_response"

    def with_output(self, result: Json, text: str) -> Json:
        return {**result, _output_key(result): text}


def _decoded(text: str, path: str) -> object:
    try:
        return json.loads(text) if text.lstrip().startswith("[") else text
    except (ValueError, RecursionError):
        raise InvalidInputError(path, "is not valid JSON; was it cut to a limit on attribute length?") from None


def _output_key(result: Json) -> str:
    """The convention's schema says `response`, and its examples say `result`."""
    return "result" if "result" in result else "response"


def _part(part: Node) -> Parts:
    kind = media_kind(part.string("mime_type") or part.string("modality"))
    match part.string("type"):
        case "text":
            return (part.string("content", "text"),)
        case "reasoning" | "thinking":
            return (Reasoning(part.string("content")),)
        case "tool_call":
            return (Call(part.string("id"), part.string("name"), part.json("arguments")),)
        case "tool_call_response":
            return (Result(part.string("id"), part.string("name"), read_output(part, _output_key(part.raw))),)
        case "blob":
            return (inline(part.string("mime_type"), part.base64("content"), kind),)
        case "uri" | "file":
            return (from_url(part.string("uri", "file_id"), kind),)
    return read_block(part)
