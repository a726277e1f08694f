"""The AI SDK's model messages and UI messages, from version 4 on."""

from collections.abc import Mapping

from msgspec.structs import replace

from tokensvc.formats.blocks import read_block, read_content
from tokensvc.formats.media import from_url_or_base64
from tokensvc.formats.prompt import Call, Message, Parts, Prompt, Reasoning, Result, Tool, system_message
from tokensvc.formats.reading import Json, Node, json_text, value_at
from tokensvc.formats.tools import read_function, read_response_schema, read_tools, tool_choice
from tokensvc.formats.wire_format import Outline, UsageNames, WireFormat

_OWN_KEYS = ("maxOutputTokens", "providerOptions", "activeTools", "toolChoice")
_OWN_BLOCK_KEYS = {"toolCallId", "toolInvocation", "mediaType", "providerOptions"}
# The SDK shows these to the user, and leaves them out of what it sends.
_NEVER_SENT = ("step-start", "source", "data-", "tool-approval-")
_SIGNATURES = ("anthropic.signature", "anthropic.redactedData", "openai.reasoningEncryptedContent")


class AiSdk(WireFormat):
    name = "ai-sdk"
    system_is_a_message = True
    settings = "activeTools messageId trigger"
    labels = """
        approval callProviderMetadata experimental_providerMetadata providerMetadata providerOptions rawInput
        resultProviderMetadata state
    """
    cache_settings = "providerOptions"
    usage_names = UsageNames(
        input="inputTokens.total",
        output="outputTokens.total",
        cache_read="""inputTokenDetails.cacheReadTokens inputTokens.cacheRead cachedInputTokens
            provider.cacheReadInputTokens provider.cachedPromptTokens provider.promptCacheHitTokens""",
        cache_write="""inputTokenDetails.cacheWriteTokens inputTokens.cacheWrite provider.cacheCreationInputTokens
            provider.cacheWriteInputTokens""",
    )

    def holds_input(self, body: Json) -> bool:
        return "messages" in body or (isinstance(body.get("prompt"), str | list) and "input" not in body)

    def recognizes(self, outline: Outline) -> bool:
        body = outline.body
        return "tool_calls" not in outline.message_keys and (
            any(key in body for key in _OWN_KEYS)
            or isinstance(body.get("tools"), dict)
            or (isinstance(body.get("prompt"), list) and "messages" not in body)
            or not outline.message_keys.isdisjoint(("parts", "toolInvocations", "providerOptions"))
            or not _OWN_BLOCK_KEYS.isdisjoint(outline.block_keys)
            # Bedrock's image block has this key too, but no type.
            or ("image" in outline.block_keys and "image" in outline.block_types)
        )

    def list_key_in(self, body: Json) -> str:
        return "messages" if "messages" in body else "prompt"

    def read_request(self, body: Node) -> Prompt:
        body.require(key := self.list_key_in(body.raw))
        if key == "prompt" and isinstance(body.raw[key], str):
            messages: tuple[Message, ...] = (Message("user", read_content(body, key), 0),)
        else:
            messages = self.read_messages(body)
        system = (*read_content(body, "system", _instruction), *read_content(body, "instructions", _instruction))
        choice = body.raw.get("toolChoice")
        return Prompt(
            self.name,
            system_message(system) + messages,
            tools=_tools(body),
            response_schema=read_response_schema(body, "responseFormat"),
            reserved_output=body.tokens("maxOutputTokens", "maxTokens"),
            tool_choice=tool_choice(choice),
            forced_tool=str(value_at(choice, "toolName") or ""),
        )

    def read_message(self, message: Node, index: int) -> Message:
        message.require("role")
        parts = read_content(message, self.content_key(message.raw), _part)
        if self.content_key(message.raw) == "content":
            parts += tuple(part for use in message.children("toolInvocations") for part in _tool_use(use, ""))
        elif len(str(message.raw.get("content", ""))) <= sum(len(part) + 2 for part in parts if isinstance(part, str)):
            # Version 4 repeats its parts in older fields.
            message.skip("content", "toolInvocations", "reasoning")
        files = (_file(file) for file in message.children("experimental_attachments"))
        return Message(message.string("role"), (*parts, *(part for file in files for part in file)), index)

    def user_message(self, text: str, beside: Json) -> Json:
        if self.content_key(beside) == "parts":
            return {"id": "tokensvc-notice", "role": "user", "parts": [self.text_block(text)]}
        return super().user_message(text, beside)

    def content_key(self, wire: Json) -> str:
        return "parts" if wire.get("parts") else "content"

    def with_text(self, wire: Json, position: int, text: str) -> Json:
        edited = super().with_text(wire, position, text)
        if wire.get("parts") and isinstance(wire.get("content"), str):
            return {**edited, "content": "".join(filter(None, self.texts(edited)))}
        return edited

    def is_result_message(self, wire: Json) -> bool:
        return False

    def is_result_block(self, block: Json) -> bool:
        return block.get("type") == "tool-result" or _has_outcome(block.get("toolInvocation") or block)

    def is_failure(self, result: Json) -> bool:
        kinds = (str(value_at(result, "output.type")), str(result.get("state")))
        return bool(result.get("isError")) or any("error" in kind or "denied" in kind for kind in kinds)

    def with_output(self, result: Json, text: str) -> Json:
        if isinstance(use := result.get("toolInvocation"), Mapping):
            return {**result, "toolInvocation": {**use, "result": text}}
        if result.get("type") == "tool-result" and "result" not in result:
            return {**result, "output": {"type": "text", "value": text}}
        return {**result, **{key: text for key in ("output", "result", "errorText") if key in result}}


def _instruction(block: Node) -> Parts:
    """System text may be given as messages."""
    return read_content(block, "content") if block.has("role") else read_block(block)


def _part(part: Node) -> Parts:
    kind = part.string("type")
    if kind.startswith(_NEVER_SENT):
        part.skip(*part.raw)
        return ()
    match kind:
        case "image" | "file" if not (part.has("source") or part.has("file")):
            return _file(part)
        case "reasoning" | "redacted-reasoning":
            part.skip("details")
            holder = part.raw.get("providerOptions") or part.raw.get("providerMetadata")
            signature = next(filter(None, (value_at(holder, path) for path in _SIGNATURES)), "")
            return (Reasoning(part.string("text", "reasoning"), part.string("signature", "data") or str(signature)),)
        case "tool-call":
            return (Call(part.string("toolCallId"), part.string("toolName"), part.json("input", "args")),)
        case "tool-result":
            return (Result(part.string("toolCallId"), part.string("toolName"), _output(part)),)
        case "tool-invocation":
            return _tool_use(part.child("toolInvocation"), "")
    if kind == "dynamic-tool" or kind.startswith("tool-"):
        return _tool_use(part, kind.removeprefix("tool-"))
    return read_block(part)


def _file(file: Node) -> Parts:
    file.skip("name")
    content = file.base64("image") or file.base64("data") or file.string("url")
    mime_type = file.string("mediaType", "mimeType", "contentType")
    return (from_url_or_base64(content, mime_type, "image" if file.has("image") else "document"),)


def _output(result: Node) -> Parts:
    if not result.has("output") or not isinstance(value_at(result.raw, "output.type"), str):
        return (result.json("output", "result"),)
    output = result.child("output")
    if output.take("type") == "content":
        return read_content(output, "value", _part)
    return (output.json("value", "reason"),)


def _tool_use(use: Node, name: str) -> Parts:
    """A UI message keeps a call and its outcome in one part."""
    use.skip("title")
    call = Call(use.string("toolCallId"), use.string("toolName") or name, use.json("input", "args"))
    if not _has_outcome(use.raw):
        return (call,)
    return (call, Result(call.id, call.name, (use.json("output", "result", "errorText"),)))


def _has_outcome(use: object) -> bool:
    return (
        isinstance(use, Mapping)
        and "toolCallId" in use
        and any(key in use for key in ("output", "result", "errorText"))
    )


def _tools(body: Node) -> tuple[Tool, ...]:
    if not isinstance(body.raw.get("tools"), Mapping):
        return read_tools(body)
    by_name = body.child("tools")
    return tuple(_tool(str(name), by_name.child(name)) for name in by_name.raw)


def _tool(name: str, tool: Node) -> Tool:
    tool.skip("title", "outputSchema")
    read = replace(read_function(tool), name=name)
    # The SDK's `jsonSchema()` wraps the schema.
    wrapped = value_at(tool.raw.get("inputSchema") or tool.raw.get("parameters"), "jsonSchema")
    return replace(read, schema=json_text(wrapped, tool.path)) if wrapped else read
