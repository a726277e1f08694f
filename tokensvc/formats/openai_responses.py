"""OpenAI's Responses API. Each input item is one message."""

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from tokensvc.errors import InvalidInputError
from tokensvc.formats.blocks import read_content, read_output, read_text
from tokensvc.formats.openai_chat import OWN_OVERFLOW, OpenAIError
from tokensvc.formats.prompt import Call, Message, Prompt, Reasoning, Result, system_message
from tokensvc.formats.raw_blocks import raw_block
from tokensvc.formats.reading import Json, Node, objects_in, value_at
from tokensvc.formats.tools import (
    forced_tool,
    read_response_schema,
    read_tools,
    reasoning_turns,
    thinking_mode,
    tool_choice,
)
from tokensvc.formats.wire_format import Excess, Outline, ToolLinks, UsageNames, WireFormat

_STORED_INPUT = ("previous_response_id", "conversation", "prompt")
_RESULTS = ("function_call_output", "custom_tool_call_output", "computer_call_output")
_TEXT_OUTPUTS = (*_RESULTS[:2], "shell_call_output", "local_shell_call_output", "apply_patch_call_output")


class OpenAIResponses(WireFormat):
    name = "openai-responses"
    list_key = "input"
    request_keys = ("input",)
    call_path = "/responses(?:/compact)?"
    count_path = "/responses/input_tokens"
    own_overflow = OWN_OVERFLOW
    reply_spans_messages = True
    settings = """
        access_programs background_options client_metadata context_management image include personality storage_routing
        truncation
    """
    labels = "acknowledged_safety_checks internal_chat_message_metadata_passthrough namespace phase"
    output_settings = "max_output_tokens"
    cache_settings = "reasoning.effort reasoning.context prompt_cache_key text.verbosity"
    usage_names = UsageNames(
        input="input_tokens",
        output="output_tokens",
        cache_read="input_tokens_details.cached_tokens",
        cache_write="input_tokens_details.cache_write_tokens",
    )

    def holds_input(self, body: Json) -> bool:
        keys = ("input", "instructions", "previous_response_id", "conversation")
        return "messages" not in body and (any(key in body for key in keys) or isinstance(body.get("prompt"), dict))

    def recognizes(self, outline: Outline) -> bool:
        is_alone = outline.is_lone_message
        items = (item for item in outline.messages if "type" in item)
        return any(is_alone or "role" not in item or item["type"] == "additional_tools" for item in items)

    def read_request(self, body: Node) -> Prompt:
        held_by = next((key for key in _STORED_INPUT if body.take(key)), "")
        if not (held_by or body.has("input") or body.has("instructions")):
            raise InvalidInputError(f"{body.path}.input", "is required")
        if isinstance(body.raw.get("input"), str):
            items: tuple[Message, ...] = (Message("user", read_content(body, "input"), 0),)
        else:
            items = self._with_ignored(self.read_messages(body))
        if not held_by and any(map(_is_reference, objects_in(body.raw.get("input")))):
            held_by = "item_reference"
        return Prompt(
            self.name,
            system_message(read_content(body, "instructions")) + items,
            tools=read_tools(body),
            response_schema=read_response_schema(body.child("text"), "format"),
            reserved_output=body.tokens("max_output_tokens"),
            tool_choice=tool_choice(body.raw.get("tool_choice")),
            forced_tool=forced_tool(body.raw.get("tool_choice")),
            runs_several_passes=value_at(body.raw, "reasoning.mode") == "pro",
            thinking=thinking_mode(body.raw),
            held_by=held_by,
            reasoning_turns=reasoning_turns(body.raw),
        )

    def read_message(self, item: Node, index: int) -> Message:
        match item.string("type") or ("item_reference" if _is_reference(item.raw) else "message"):
            case "message":
                item.require("role")
                return Message(item.string("role"), read_content(item, "content"), index)
            case "function_call" | "custom_tool_call":
                call = Call(item.string("call_id"), item.string("name"), item.json("arguments", "input"))
                return Message("assistant", (call,), index)
            case kind if kind in _RESULTS:
                item.skip("name")
                return Message("tool", (Result(item.string("call_id"), "", read_output(item, "output")),), index)
            case "additional_tools":
                return Message("developer", (raw_block(item),), index, tools=read_tools(item))
            case "tool_search_output":
                loaded = tuple(replace(tool, deferred=False) for tool in read_tools(item))
                return Message("assistant", (raw_block(item),), index, tools=loaded)
            case "compaction":
                return Message("assistant", (raw_block(item),), index, is_summary=True)
            case "reasoning":
                item.skip("content", "summary")
                text = read_text(item, "content" if item.raw.get("content") else "summary")
                return Message("assistant", (Reasoning(text, item.string("encrypted_content")),), index)
        return Message("assistant", (raw_block(item),), index)

    def _with_ignored(self, items: tuple[Message, ...]) -> tuple[Message, ...]:
        """A compaction replaces all that came before it, unless that is only what the compact endpoint hands back."""
        start = max((index for index, item in enumerate(items) if item.is_summary), default=0)
        if all(item.role == "user" or item.is_instruction for item in items[:start]):
            return items
        return (*(replace(item, is_ignored=not item.is_instruction) for item in items[:start]), *items[start:])

    def is_reply(self, message: Message, wire: Json) -> bool:
        return message.role == "assistant" and not _is_output(wire)

    def tool_links(self, message: Message, wire: Json) -> ToolLinks:
        if any(links := super().tool_links(message, wire)):
            return links
        # Built-in tools have item types of their own.
        link = str(wire.get("call_id") or wire.get("approval_request_id") or wire.get("id") or "")
        return ToolLinks([], [link]) if _is_output(wire) else ToolLinks([link] if link else [], [])

    def text_block(self, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def is_result_message(self, wire: Json) -> bool:
        return wire.get("type") in _TEXT_OUTPUTS

    def with_output(self, result: Json, text: str) -> Json:
        if result.get("type") == "shell_call_output":
            return {
                **result,
                "output": [{**run, "stdout": text, "stderr": ""} for run in objects_in(result.get("output"))],
            }
        is_list = isinstance(result.get("output"), list | tuple)
        return {**result, "output": [self.text_block(text)] if is_list else text}

    def holds_output(self, event: Json) -> bool:
        return any(event.get(key) for key in ("item", "delta", "output"))

    def error_reply(self, status: int, message: str) -> object:
        return OpenAIError.of(status, message)

    def overflow_reply(self, excess: Excess) -> OpenAIError:
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return OpenAIError.of_overflow(message, "input")

    def overflow_event(self, excess: Excess) -> bytes:
        response = {"object": "response", "status": "failed", "output": [], "error": self.overflow_reply(excess).error}
        return b"event: response.failed\ndata: " + encode({"type": "response.failed", "response": response})

    def count_reply(self, tokens: int) -> object:
        return ResponsesCount(tokens)

    def usage_in(self, event: Json) -> object:
        return event.get("usage") or value_at(event, "response.usage")

    def error_in(self, event: Json) -> object:
        if event.get("type") == "error" and "error" not in event:
            return {"code": event.get("code"), "message": event.get("message")}
        return event.get("error") or value_at(event, "response.error")


class ResponsesCount(Struct, tag_field="object", tag="response.input_tokens"):
    input_tokens: int


def _is_reference(item: Json) -> bool:
    return item["type"] == "item_reference" if item.get("type") else bool(item) and item.keys() <= {"id", "type"}


def _is_output(item: Json) -> bool:
    return isinstance(kind := item.get("type"), str) and kind.endswith(("_output", "_response"))
