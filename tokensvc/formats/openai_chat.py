"""OpenAI's Chat Completions, with the extensions of compatible servers."""

from msgspec import Struct

from tokensvc.formats.blocks import read_content, read_output
from tokensvc.formats.prompt import Call, Media, Message, Part, Prompt, Reasoning, Result
from tokensvc.formats.reading import Json, Node, objects_in, value_at
from tokensvc.formats.tools import (
    forced_tool,
    read_response_schema,
    read_tools,
    reasoning_turns,
    thinking_mode,
    tool_choice,
)
from tokensvc.formats.wire_format import Excess, Outline, UsageNames, WireFormat

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")

_OVERFLOW_CODE = "context_length_exceeded"
OWN_OVERFLOW = rf'"code"\s*:\s*"{_OVERFLOW_CODE}"'


class OpenAIChat(WireFormat):
    name = "openai-chat"
    call_path = "/chat/completions"
    count_path = "/chat/completions/input_tokens"  # llama.cpp's
    why_no_usage = f"{WireFormat.why_no_usage}; a chat stream has it only with `stream_options.include_usage`"
    own_overflow = OWN_OVERFLOW
    plain_roles = ("user", "assistant")
    system_is_a_message = True
    # OpenAI's own; then those of routers and hosts; then what SDKs and logs keep beside the body.
    settings = """
        audio function_call logit_bias modalities moderation prediction prompt_cache_key prompt_cache_options
        prompt_cache_retention reasoning_effort safety_identifier service_tier stop stream_options tool_choice user
        verbosity web_search_options
        api_base api_key api_version base_url custom_llm_provider guided_choice guided_grammar guided_json guided_regex
        grammar models plugins preset prompt_mode provider reasoning reasoning_format route safety_model samplers
        search_settings session_id structured_outputs tags thinking transforms
        conversation extra_headers extra_query headers request_id response timeout
    """
    labels = "format parsed parsed_arguments provider_specific_fields"
    output_settings = "max_completion_tokens max_tokens"
    cache_settings = "reasoning_effort reasoning thinking prompt_cache_key verbosity"
    usage_names = UsageNames(
        input="prompt_tokens",
        output="completion_tokens",
        cache_read="prompt_tokens_details.cached_tokens",
        cache_write="prompt_tokens_details.cache_write_tokens",
        total="total_tokens",
        holders="usage timings",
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
            reasoning_turns=reasoning_turns(body.raw),
        )

    def read_message(self, message: Node, index: int) -> Message:
        return read_chat_message(message, index)

    def holds_output(self, event: Json) -> bool:
        parts = objects_in(
            [choice.get("delta") or choice.get("message") for choice in objects_in(event.get("choices"))]
        )
        return any(value for part in parts for key, value in part.items() if key != "role")

    def error_reply(self, status: int, message: str) -> object:
        return OpenAIError.of(status, message)

    def overflow_reply(self, excess: Excess) -> object:
        size, limit, output = excess
        message = f"This model's maximum context length is {f'{limit} tokens' if limit else 'exceeded'}. "
        if size and output:
            parts = f"{size} in the messages, {output} in the completion"
            message += f"However, you requested {size + output} tokens ({parts}). "
        elif size:
            message += f"However, your messages resulted in {size} tokens. "
        return OpenAIError.of_overflow(f"{message}Please reduce the length of the messages.", "messages")

    def count_reply(self, tokens: int) -> object:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def usage_in(self, event: Json) -> object:
        # Moonshot streams its usage inside the first choice. llama.cpp gives its timings even when not asked for usage.
        in_choice = next((choice.get("usage") for choice in objects_in(event.get("choices"))), None)
        has_size = value_at(event, "timings.cache_n") is not None
        return event.get("usage") or in_choice or (event["timings"] if has_size else None)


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

    @classmethod
    def of_overflow(cls, message: str, field: str) -> "OpenAIError":
        return cls(OpenAICause(message, "invalid_request_error", field, _OVERFLOW_CODE))


def read_chat_message(message: Node, index: int) -> Message:
    message.require("role")
    role, name = message.string("role"), message.string("name")
    if role in ("tool", "function"):
        return Message("tool", (Result(message.string("tool_call_id"), name, read_output(message, "content")),), index)
    parts = read_content(message, "content")
    if role == "assistant" and message.raw.keys() - {"role", "content"}:
        parts = (*_reasoning(message), *parts, *read_content(message, "refusal"), *_calls(message))
        if message.has("audio"):
            message.skip("audio")
            parts += (Media("audio", "", str(value_at(message.raw, "audio.id"))),)
    return Message(role, parts, index, name)


def _reasoning(message: Node) -> list[Part]:
    details: list[Part] = [
        Reasoning(detail.string("text", "summary"), detail.string("data", "signature"))
        for detail in message.children("reasoning_details")
    ]
    # Servers write one text under several of these names, and beside its details.
    texts = [message.take(key) for key in _REASONING_KEYS if isinstance(message.raw.get(key), str)]
    blocks = read_content(message, "thinking_blocks")
    return details or list(blocks) or ([Reasoning(max(texts, key=len))] if any(texts) else [])


def _calls(message: Node) -> list[Part]:
    calls: list[Part] = []
    for call in message.children("tool_calls"):
        google = call.child("extra_content").child("google") if call.has("extra_content") else None
        if google and (signature := google.string("thought_signature")):
            calls.append(Reasoning("", signature))
        calls.append(_call(call, "custom" if "custom" in call.raw else "function"))
    if message.has("function_call"):
        calls.append(_call(message, "function_call"))
    return calls


def _call(parent: Node, key: str) -> Call:
    function = parent.child(key)
    return Call(parent.string("id"), function.string("name"), function.json("arguments", "input"))
