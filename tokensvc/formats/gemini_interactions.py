"""Gemini's Interactions API. Each step of the input is one message."""

from tokensvc.formats.blocks import read_block, read_content, read_output, read_text
from tokensvc.formats.gemini import Gemini
from tokensvc.formats.media import clipped, inline
from tokensvc.formats.prompt import (
    Call,
    Media,
    MediaKind,
    Message,
    Parts,
    Prompt,
    Reasoning,
    Result,
    Tool,
    system_message,
)
from tokensvc.formats.raw_blocks import raw_block
from tokensvc.formats.reading import Json, Node, objects_in, value_at
from tokensvc.formats.tools import read_tools, tool_choice
from tokensvc.formats.wire_format import Outline, ToolLinks, WireFormat

_OWN_KEYS = (
    "system_instruction",
    "generation_config",
    "previous_interaction_id",
    "agent_config",
    "response_modalities",
)
_STORED_INPUT = ("previous_interaction_id", "cached_content")
_ROLES = {"user_input": "user", "model_output": "assistant", "system_input": "system"}
_OWN_STEPS = (*_ROLES, "thought", "function_result")
_MEDIA: tuple[MediaKind, ...] = ("image", "document", "audio", "video")
_CONTENT = ("text", *_MEDIA)


class GeminiInteractions(WireFormat):
    name = "gemini-interactions"
    list_key = "input"
    request_keys = ("input",)
    call_path = "/interactions"
    reply_spans_messages = True
    settings = "agent agent_config environment input_mode transcription_config video_config webhook_config"
    labels = "error"
    output_settings = "generation_config.max_output_tokens"
    cache_settings = "generation_config.thinking_level"

    def holds_input(self, body: Json) -> bool:
        return "messages" not in body and ("input" in body or "previous_interaction_id" in body)

    def recognizes(self, outline: Outline) -> bool:
        """A body of only a model and a string is also a Responses request, and counts the same."""
        given = outline.body.get("input")
        items = objects_in(given if isinstance(given, list | tuple) else [given])
        return (
            (self.holds_input(outline.body) and any(key in outline.body for key in _OWN_KEYS))
            or any(item.get("type") in _CONTENT or item.get("role") == "model" for item in items)
            or any(item.get("type") in _OWN_STEPS for item in (*items, *outline.messages))
        )

    def read_request(self, body: Node) -> Prompt:
        held_by = next(filter(body.string, _STORED_INPUT), "")
        if not held_by:
            body.require("input")
        if isinstance(body.raw.get("input"), list | tuple):
            steps = self.read_messages(body)
        else:
            steps = (Message("user", read_content(body, "input", _block), 0),)
        config = body.child("generation_config")
        choice = config.take("tool_choice")
        return Prompt(
            self.name,
            system_message(read_content(body, "system_instruction")) + steps,
            tools=read_tools(body),
            response_schema=Tool("", schema=body.json("response_format")) if body.has("response_format") else None,
            reserved_output=config.tokens("max_output_tokens"),
            tool_choice=tool_choice(value_at(choice, "allowed_tools.mode") or choice),
            held_by=held_by,
        )

    def read_message(self, step: Node, index: int) -> Message:
        match step.string("type"):
            case "":  # a turn, as the first revision of the API had them
                role = "assistant" if step.string("role") == "model" else "user"
                return Message(role, read_content(step, "content", _block), index)
            case kind if kind in _ROLES:
                step.skip("removed_tools")
                parts = read_content(step, "content", _block)
                return Message(_ROLES[kind], parts, index, tools=read_tools(step, "added_tools"))
            case "function_result":
                return Message("tool", _block(step), index)
            case kind:
                return Message("user" if kind in _CONTENT else "assistant", _block(step), index)

    def tool_links(self, message: Message, wire: Json) -> ToolLinks:
        if any(links := super().tool_links(message, wire)):
            return links
        # Built-in tools have step types of their own.
        if answered := wire.get("call_id"):
            return ToolLinks([], [str(answered)])
        return ToolLinks([str(wire["id"])] if wire.get("id") else [], [])

    def user_message(self, text: str, beside: Json) -> Json:
        if beside.get("type") in _CONTENT:
            return self.text_block(text)
        return {
            **({"type": "user_input"} if "type" in beside else {"role": "user"}),
            "content": [self.text_block(text)],
        }

    def is_result_message(self, wire: Json) -> bool:
        return self.is_result_block(wire)

    def is_result_block(self, block: Json) -> bool:
        return block.get("type") == "function_result"

    def result_failed(self, wire: Json, ordinal: int) -> bool:
        return self.is_failure(wire) or super().result_failed(wire, ordinal)

    def with_output(self, result: Json, text: str) -> Json:
        return {**result, "result": [self.text_block(text)] if isinstance(result.get("result"), list | tuple) else text}

    def usage_in(self, event: Json) -> object:
        return event.get("usage") or value_at(event, "interaction.usage")

    def holds_output(self, event: Json) -> bool:
        return any(event.get(key) for key in ("step", "delta", "steps", "outputs"))

    def error_reply(self, status: int, message: str) -> object:
        return Gemini().error_reply(status, message)


def _block(block: Node) -> Parts:
    kind = block.string("type")
    if kind in _MEDIA:
        return _media(block, _MEDIA[_MEDIA.index(kind)])
    if kind == "function_call":
        block.skip("signature")
        return (Call(block.string("id"), block.string("name"), block.json("arguments")),)
    if kind == "function_result":
        block.skip("signature")
        return (Result(block.string("call_id"), block.string("name"), read_output(block, "result", _block)),)
    if kind == "thought":
        return (Reasoning(read_text(block, "summary"), block.base64("signature")),)
    return (raw_block(block),) if kind.endswith(("_call", "_result")) else read_block(block)


def _media(block: Node, kind: MediaKind) -> Parts:
    block.skip("name", "processing")
    detail = block.string("resolution")
    if data := block.base64("data"):
        sampling = f";rate={block.take('sample_rate')};channels={block.take('channels')}"
        part = inline(block.string("mime_type") + sampling, data, kind, detail)
    else:
        part = Media(kind, "", block.string("uri"), detail)
    if kind == "video" and isinstance(block.raw.get("processing"), dict):
        part = clipped(part, block.child("processing"), "start_offset", "end_offset")
    return (part,)
