"""Amazon Bedrock's Converse API, in which a block's one key is its type."""

import json
from collections.abc import Iterator

from tokensvc.errors import InvalidInputError
from tokensvc.formats.anthropic import Anthropic
from tokensvc.formats.blocks import read_block, read_content
from tokensvc.formats.media import decode_base64, from_url, inline
from tokensvc.formats.prompt import Call, MediaKind, Message, Parts, Prompt, Reasoning, Result, Tool, system_message
from tokensvc.formats.reading import Json, Node, objects_in, value_at
from tokensvc.formats.tools import read_tools, thinking_mode, tool_choice
from tokensvc.formats.wire_format import Outline, UsageNames, WireFormat

_OWN_KEYS = ("modelId", "toolConfig", "inferenceConfig", "additionalModelRequestFields", "guardrailConfig")
_MEDIA: tuple[MediaKind, ...] = ("image", "document", "audio", "video")
_OWN_BLOCKS = {"toolUse", "toolResult", "reasoningContent", "cachePoint", "guardContent", "citationsContent"}
_TEXT_FORMATS = ("txt", "md", "csv", "html")


class BedrockConverse(WireFormat):
    name = "bedrock-converse"
    model_key = "modelId"
    call_path = r"/model/(?P<model>.+)/converse(?:-stream)?"
    count_path = r"/model/(?P<model>.+)/count-tokens"
    needs_alternation = True
    settings = """
        additionalModelResponseFieldPaths guardrailConfig modelId performanceConfig reasoningConfig requestMetadata
        toolChoice
    """
    labels = "cachePoint format qualifiers"
    output_settings = "inferenceConfig.maxTokens"
    cache_settings = "additionalModelRequestFields.thinking outputConfig.effort"
    usage_names = UsageNames(cache_read="cacheReadInputTokens", cache_write="cacheWriteInputTokens")

    def holds_input(self, body: Json) -> bool:
        return super().holds_input(body) or _is_count_body(body)

    def recognizes(self, outline: Outline) -> bool:
        if _is_count_body(outline.body):
            return True
        if any(key in outline.body for key in _OWN_KEYS) or not _OWN_BLOCKS.isdisjoint(outline.block_keys):
            return True
        if any(key in outline.body for key in ("tools", "max_tokens", "response_format")):
            return False
        return set() < outline.block_keys <= {"text", *_MEDIA} and all(
            isinstance(message.get("content"), list) and message.get("role") in ("user", "assistant")
            for message in outline.messages
        )

    def read_request(self, body: Node) -> Prompt:
        if _is_count_body(body.raw):
            counted = body.child("input")
            if not counted.has("converse"):
                return Anthropic().read_request(_invoked_body(counted.child("invokeModel")))
            body = counted.child("converse")
        if not body.has("promptVariables"):
            body.require("messages")
        tools, extra = body.child("toolConfig"), body.child("additionalModelRequestFields")
        choice = tools.child("toolChoice")
        schema = body.child("outputConfig").child("textFormat").child("structure").child("jsonSchema")
        blocks = (block for each in objects_in(body.raw.get("messages")) for block in objects_in(each.get("content")))
        return Prompt(
            self.name,
            system_message(read_content(body, "system", _block)) + self.read_messages(body),
            tools=(*_tools(tools), *read_tools(extra)),
            response_schema=_tool(schema, schema.json("schema")) if schema.raw else None,
            reserved_output=body.child("inferenceConfig").tokens("maxTokens"),
            tool_choice=tool_choice(next(iter(choice.raw), None)),
            forced_tool=choice.child("tool").string("name"),
            thinking=thinking_mode(extra.raw),
            held_by="promptVariables" if body.take("promptVariables") else "",
            cites=any(value_at(block, "document.citations.enabled") for block in blocks),
        )

    def read_message(self, message: Node, index: int) -> Message:
        message.require("role")
        return Message(message.string("role"), read_content(message, "content", _block), index)

    def user_message(self, text: str, beside: Json) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def text_block(self, text: str) -> Json:
        return {"text": text}

    def is_result_block(self, block: Json) -> bool:
        return isinstance(block.get("toolResult"), dict)

    def is_failure(self, result: Json) -> bool:
        return bool(result["toolResult"].get("status") == "error")

    def with_output(self, result: Json, text: str) -> Json:
        return {**result, "toolResult": {**result.get("toolResult", {}), "content": [{"text": text}]}}

    def error_reply(self, status: int, message: str) -> object:
        return {"message": message}

    def count_reply(self, tokens: int) -> object:
        return {"inputTokens": tokens}

    def usage_in(self, event: Json) -> object:
        return event.get("usage") or value_at(event, "metadata.usage")


def _is_count_body(body: Json) -> bool:
    """CountTokens wraps the body of either Converse or InvokeModel."""
    return "messages" not in body and any(value_at(body, f"input.{key}") for key in ("converse", "invokeModel"))


def _invoked_body(call: Node) -> Node:
    """Base64 on the wire, and JSON text in the SDKs. Bedrock counts only Anthropic's models."""
    text, path = call.base64("body"), f"{call.path}.body"
    try:
        return call.open(json.loads(text if text.lstrip().startswith("{") else decode_base64(text)), path)
    except (ValueError, RecursionError):
        raise InvalidInputError(path, "expected a request as JSON, or its base64") from None


def _block(block: Node) -> Parts:
    if block.has("toolUse"):
        call = block.child("toolUse")
        return (Call(call.string("toolUseId"), call.string("name"), call.json("input")),)
    if block.has("toolResult"):
        result = block.child("toolResult")
        return (Result(result.string("toolUseId"), "", read_content(result, "content", _block)),)
    if block.has("reasoningContent"):
        content = block.child("reasoningContent")
        shown = content.child("reasoningText")
        return (Reasoning(shown.string("text"), shown.string("signature") or content.base64("redactedContent")),)
    if block.has("json"):
        return (block.json("json"),)
    if block.has("guardContent"):
        guarded = block.child("guardContent")
        return read_content(guarded, "text") if guarded.has("text") else _media(guarded, "image")
    if key := next(filter(block.has, ("citationsContent", "searchResult")), None):
        source = block.child(key)
        return (source.string("title"), source.string("source"), *read_content(source, "content"))
    if kind := next(filter(block.has, _MEDIA), None):
        return _media(block, kind)
    return () if block.raw.keys() == {"cachePoint"} else read_block(block)


def _media(block: Node, kind: MediaKind) -> Parts:
    file = block.child(kind)
    source = file.child("source")
    texts = (file.string("name"), file.string("context"), source.string("text"), *read_content(source, "content"))
    if source.has("s3Location"):
        return (*texts, from_url(str(value_at(source.take("s3Location"), "uri")), kind))
    if source.has("bytes"):
        return (
            *texts,
            inline("text/plain" if file.take("format") in _TEXT_FORMATS else "", source.base64("bytes"), kind),
        )
    return texts


def _tools(config: Node) -> Iterator[Tool]:
    for entry in config.children("tools"):
        if entry.has("toolSpec"):
            spec = entry.child("toolSpec")
            yield _tool(spec, spec.child("inputSchema").json("json"))
        elif name := entry.child("systemTool").string("name"):
            yield Tool(name, builtin=name)


def _tool(spec: Node, schema: str) -> Tool:
    return Tool(spec.string("name"), spec.string("description"), schema)
