"""OpenAI's Chat Completions, with the extensions of compatible servers."""

from msgspec import Struct

from tokensvc.formats.blocks import read_content, read_output
from tokensvc.formats.prompt import Call, Message, Part, Prompt, Reasoning, Result
from tokensvc.formats.reading import Json, Node, objects_in
from tokensvc.formats.tools import forced_tool, read_response_schema, read_tools, thinking_mode, tool_choice
from tokensvc.formats.wire_format import Outline, UsageNames, WireFormat


class OpenAIChat(WireFormat):
    name = "openai-chat"
    call_path = "/chat/completions"
    system_is_a_message = True
    usage_names = UsageNames(
        input="prompt_tokens",
        output="completion_tokens",
        cache_read="prompt_tokens_details.cached_tokens",
        cache_write="prompt_tokens_details.cache_write_tokens",
        total="total_tokens",
        holders="usage",
    )

    def recognizes(self, outline: Outline) -> bool:
        return True

    def read_request(self, body: Node) -> Prompt:
        body.require("messages")
        choice = body.raw.get("tool_choice", body.raw.get("function_call"))
        return Prompt(
            self.name,
            self.read_messages(body),
            tools=read_tools(body) + read_tools(body, "functions"),
            response_schema=read_response_schema(body, "response_format"),
            reserved_output=body.tokens("max_completion_tokens", "max_tokens"),
            tool_choice=tool_choice(choice),
            forced_tool=forced_tool(choice),
            thinking=thinking_mode(body.raw),
        )

    def read_message(self, message: Node, index: int) -> Message:
        return read_chat_message(message, index)

    def usage_in(self, event: Json) -> object:
        # Moonshot streams its usage inside the first choice.
        return event.get("usage") or next((choice.get("usage") for choice in objects_in(event.get("choices"))), None)


class OpenAICause(Struct):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(Struct):
    error: OpenAICause

    @classmethod
    def of(cls, status: int, message: str, field: str | None = None) -> "OpenAIError":
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return cls(OpenAICause(message, kind, field, "invalid_api_key" if status == 401 else None))


def read_chat_message(message: Node, index: int) -> Message:
    message.require("role")
    role, name = message.string("role"), message.string("name")
    if role in ("tool", "function"):
        return Message("tool", (Result(message.string("tool_call_id"), name, read_output(message, "content")),), index)
    parts = read_content(message, "content")
    if role == "assistant" and message.raw.keys() - {"role", "content"}:
        parts = (*_reasoning(message), *parts, *read_content(message, "refusal"), *_calls(message))
    return Message(role, parts, index, name)


def _reasoning(message: Node) -> list[Part]:
    details: list[Part] = [
        Reasoning(detail.string("text", "summary"), detail.string("data", "signature"))
        for detail in message.children("reasoning_details")
    ]
    text = message.raw.get("reasoning_content") or message.raw.get("reasoning") or message.raw.get("thinking")
    return details or ([Reasoning(text)] if isinstance(text, str) and text else [])


def _calls(message: Node) -> list[Call]:
    calls = [_call(call, "custom" if "custom" in call.raw else "function") for call in message.children("tool_calls")]
    if message.has("function_call"):
        calls.append(_call(message, "function_call"))
    return calls


def _call(parent: Node, key: str) -> Call:
    function = parent.child(key)
    return Call(parent.string("id"), function.string("name"), function.json("arguments", "input"))
