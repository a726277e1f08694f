"""Anthropic's Messages API."""

from msgspec import Struct

from tokensvc.formats.blocks import read_content
from tokensvc.formats.openai_chat import read_chat_message
from tokensvc.formats.prompt import Message, Prompt, system_message
from tokensvc.formats.reading import Json, Node, objects_in, value_at
from tokensvc.formats.tools import forced_tool, read_response_schema, read_tools, thinking_mode, tool_choice
from tokensvc.formats.wire_format import Outline, UsageNames, WireFormat

_OWN_KEYS = ("system", "anthropic_version", "stop_sequences", "output_config", "mcp_servers")
_OWN_BLOCKS = ("tool_use", "tool_result", "image", "document", "redacted_thinking")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


class Anthropic(WireFormat):
    name = "anthropic"
    call_path = "/messages"
    count_path = "/messages/count_tokens"
    usage_names = UsageNames(
        input="input_tokens",
        output="output_tokens",
        cache_read="cache_read_input_tokens",
        cache_write="cache_creation_input_tokens",
    )

    def recognizes(self, outline: Outline) -> bool:
        """Gateways accept a mix of this and OpenAI's chat format, so the first sign of either decides."""
        body = outline.body
        if any(key in body for key in _OWN_KEYS):
            return True
        for tool in objects_in(body.get("tools")):
            if "function" in tool or "input_schema" in tool:
                return "function" not in tool
        for message in outline.messages:
            if message.get("role") in ("system", "developer", "tool") or "tool_calls" in message:
                return False
            if any(block.get("type") in _OWN_BLOCKS for block in objects_in(message.get("content"))):
                return True
        return isinstance(model := body.get("model"), str) and model.startswith("claude") and "max_tokens" in body

    def read_request(self, body: Node) -> Prompt:
        body.require("messages")
        choice = body.raw.get("tool_choice")
        schema = read_response_schema(body.child("output_config"), "format")
        return Prompt(
            self.name,
            system_message(read_content(body, "system")) + self.read_messages(body),
            tools=read_tools(body) + read_tools(body, "mcp_servers"),
            response_schema=schema or read_response_schema(body, "output_format"),
            reserved_output=body.tokens("max_tokens"),
            tool_choice=tool_choice(choice),
            forced_tool=forced_tool(choice),
            thinking=thinking_mode(body.raw),
        )

    def read_message(self, message: Node, index: int) -> Message:
        return read_chat_message(message, index)

    def usage_in(self, event: Json) -> object:
        return event.get("usage") or value_at(event, "message.usage")


class AnthropicCount(Struct):
    input_tokens: int


class AnthropicCause(Struct):
    type: str
    message: str


class AnthropicError(Struct, tag="error"):
    error: AnthropicCause

    @classmethod
    def of(cls, status: int, message: str, field: str | None = None) -> "AnthropicError":
        return cls(AnthropicCause(_ERROR_TYPES.get(status, "api_error"), message))
