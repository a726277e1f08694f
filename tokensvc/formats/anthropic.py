"""Anthropic's Messages API."""

import re
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.formats.blocks import read_content
from tokensvc.formats.openai_chat import read_chat_message
from tokensvc.formats.prompt import ALL_TURNS, Clearing, Message, Parts, Prompt, RawBlock, Result, Tool, system_message
from tokensvc.formats.reading import Json, Node, lowered, objects_in, value_at
from tokensvc.formats.tools import (
    forced_tool,
    read_response_schema,
    read_tools,
    reasoning_turns,
    thinking_mode,
    tool_choice,
)
from tokensvc.formats.wire_format import Excess, Outline, ToolLinks, UsageNames, WireFormat

_OWN_KEYS = ("system", "anthropic_version", "stop_sequences", "output_config", "mcp_servers")
_OWN_BLOCKS = ("tool_use", "tool_result", "image", "document", "redacted_thinking")
_LOADING_BLOCKS = ("tool_reference", "tool_search_tool_result", "tool_addition", "compaction")
_TOOL_NAME = re.compile(r'"(?:tool_)?name":"([^"]*)"')
# The defaults of `clear_tool_uses`, from the context editing guide.
_CLEARING_TRIGGER, _KEPT_RESULTS = 100_000, 3
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


class Anthropic(WireFormat):
    name = "anthropic"
    # Vertex and Bedrock take the same body at paths of their own.
    call_path = (
        r"/messages|/models?/(?P<model>.*(?:claude|inference-profile).*?)"
        r"(?::(?:streamR|r)awPredict|/invoke(?:-with-response-stream)?)"
    )
    count_path = "/messages/count_tokens|/anthropic/models/count-tokens:rawPredict"
    own_overflow = r'"message"\s*:\s*"(?:prompt is too long|input length and `max_tokens` exceed context limit)'
    settings = """
        anthropic_beta anthropic_version betas billing_policy compaction container context_management diagnostics effort
        fallback_credit_token fallbacks inference_geo resumption speed stop_sequences task_budget thread
        user_profile_id workspace_id
    """
    labels = "clear_at container context_management output_config stop_details"
    plain_roles = ("user", "assistant")
    output_settings = "max_tokens"
    cache_settings = "thinking output_config.effort speed"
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
        has_weak_sign = (
            "compaction" in outline.block_types
            or "thread" in body
            or "context_management" in body
            or (isinstance(model := body.get("model"), str) and model.startswith("claude") and "max_tokens" in body)
        )
        if not has_weak_sign and outline.block_types.isdisjoint(_OWN_BLOCKS):
            return False
        for message in outline.messages:
            if message.get("role") in ("system", "developer", "tool") or "tool_calls" in message:
                return False
            if any(block.get("type") in _OWN_BLOCKS for block in objects_in(message.get("content"))):
                return True
        return has_weak_sign

    def read_request(self, body: Node) -> Prompt:
        body.require("messages")
        choice = body.raw.get("tool_choice")
        schema = read_response_schema(body.child("output_config"), "format")
        tools = read_tools(body) + read_tools(body, "mcp_servers")
        wire = objects_in(body.raw["messages"])
        messages = _with_loaded_tools(_with_ignored(self.read_messages(body), wire), tools)
        edits = {str(edit.raw.get("type")).rpartition("_")[0]: edit for edit in _edits(body)}
        return Prompt(
            self.name,
            system_message(_without_attribution(read_content(body, "system"))) + messages,
            tools=tools,
            response_schema=schema or read_response_schema(body, "output_format"),
            reserved_output=body.tokens("max_tokens"),
            tool_choice=tool_choice(choice),
            forced_tool=forced_tool(choice),
            thinking=thinking_mode(body.raw),
            held_by="thread" if value_at(body.raw, "thread.previous_message_id") else "",
            reasoning_turns=_kept_turns(edits["clear_thinking"])
            if "clear_thinking" in edits
            else reasoning_turns(body.raw),
            cites=asks_for_citations(wire),
            clearing=_clearing(edits["clear_tool_uses"]) if "clear_tool_uses" in edits else None,
        )

    def read_message(self, message: Node, index: int) -> Message:
        read = read_chat_message(message, index)
        # A compaction that failed has no content, and changes nothing.
        blocks = _blocks(message.raw) if RawBlock in map(type, read.parts) else ()
        is_summary = any(block.get("type") == "compaction" and block.get("content") for block in blocks)
        return replace(read, is_summary=True) if is_summary else read

    def tool_links(self, message: Message, wire: Json) -> ToolLinks:
        """A provider's own tool can answer in a later message than its call."""
        links = super().tool_links(message, wire)
        for block in _blocks(wire):
            if str(block.get("type")).endswith("_tool_use"):
                links.calls.append(str(block.get("id")))
            elif str(block.get("type")).endswith("_tool_result"):
                links.answers.append(str(block.get("tool_use_id")))
        return links

    def with_reserved_output(self, body: Json, tokens: int) -> Json:
        """The budget for thinking must stay below the reply's."""
        return lowered(super().with_reserved_output(body, tokens), "thinking.budget_tokens", tokens - 1)

    def holds_output(self, event: Json) -> bool:
        return str(event.get("type")).startswith("content_block") or bool(event.get("content"))

    def error_reply(self, status: int, message: str) -> object:
        return AnthropicError.of(status, message)

    def overflow_reply(self, excess: Excess) -> object:
        size, limit, output = excess
        message = "prompt is too long"
        if size and limit and size > limit:
            message += f": {size} tokens > {limit} maximum"
        elif size and limit and output:
            message = (
                f"input length and `max_tokens` exceed context limit: {size} + {output} > {limit}, "
                "decrease input length or `max_tokens` and try again"
            )
        return self.error_reply(400, message)

    def overflow_event(self, excess: Excess) -> bytes:
        return b"event: error\n" + super().overflow_event(excess)

    def count_reply(self, tokens: int) -> object:
        return AnthropicCount(tokens)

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


def asks_for_citations(messages: list[Json]) -> bool:
    blocks = [block for message in messages for block in _blocks(message)]
    blocks += [inner for block in blocks if "content" in block for inner in _blocks(block)]
    return any(value_at(block, "citations.enabled") for block in blocks if "citations" in block)


def _without_attribution(system: Parts) -> Parts:
    """Claude Code opens with a block for billing that changes often. The API strips it before counting and caching."""
    first = system[0] if system else None
    is_attribution = isinstance(first, str) and first.startswith("x-anthropic-billing-header:") and "\n" not in first
    return system[1:] if is_attribution else system


def _blocks(parent: Json) -> list[Json]:
    return objects_in(parent.get("content"))


def _with_ignored(messages: tuple[Message, ...], wire: list[Json]) -> tuple[Message, ...]:
    """The model sees nothing from before the newest compaction, and no passing instruction of an earlier turn."""
    summary = max((index for index, message in enumerate(messages) if message.is_summary), default=0)
    question = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    passed = {index for index, message in enumerate(wire[:question]) if message.get("clear_at") == "next_user_message"}
    if not (summary or passed):
        return messages
    return tuple(
        replace(message, is_ignored=True)
        if index in passed or (index < summary and not message.is_instruction)
        else message
        for index, message in enumerate(messages)
    )


def _with_loaded_tools(messages: tuple[Message, ...], tools: tuple[Tool, ...]) -> tuple[Message, ...]:
    """A deferred tool is written out where a block first refers to it."""
    deferred = {tool.name: replace(tool, deferred=False) for tool in tools if tool.deferred}
    if not deferred:
        return messages
    loading = []
    for message in messages:
        names = () if message.is_ignored else _named_tools(message.parts)
        loading.append(replace(message, tools=tuple(deferred.pop(name) for name in names if name in deferred)))
    return tuple(loading)


def _named_tools(parts: Parts) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Result):
            yield from _named_tools(part.parts)
        elif isinstance(part, RawBlock) and part.kind in _LOADING_BLOCKS:
            yield from _TOOL_NAME.findall(part.json)


def _edits(body: Node) -> list[Node]:
    """Apart from the body's own nodes, as nothing in them is part of the prompt."""
    edits = objects_in(value_at(body.raw, "context_management.edits"))
    return [Node(edit, f"{body.path}.context_management.edits[{index}]") for index, edit in enumerate(edits)]


def _kept_turns(edit: Node) -> int:
    if "all" in (edit.raw.get("keep"), value_at(edit.raw, "keep.type")):
        return ALL_TURNS
    return edit.child("keep").tokens("value") or 1


def _clearing(edit: Node) -> Clearing:
    trigger, spared = edit.child("trigger"), edit.take("exclude_tools")
    counts_calls = trigger.take("type") == "tool_uses"
    return Clearing(
        trigger_tokens=0 if counts_calls else trigger.tokens("value") or _CLEARING_TRIGGER,
        trigger_calls=(trigger.tokens("value") or 0) if counts_calls else 0,
        kept_results=(edit.child("keep").tokens("value") or 0) if edit.has("keep") else _KEPT_RESULTS,
        min_tokens=edit.child("clear_at_least").tokens("value") or 0,
        spared_tools=tuple(map(str, spared)) if isinstance(spared, list | tuple) else (),
    )
