"""Ollama's own /api/chat and /api/generate."""

from msgspec.structs import replace

from tokensvc.formats.blocks import read_content
from tokensvc.formats.media import from_url_or_base64
from tokensvc.formats.openai_chat import read_chat_message
from tokensvc.formats.prompt import Message, Parts, Prompt, Result, system_message
from tokensvc.formats.reading import Json, Node, wrong_type
from tokensvc.formats.tools import read_tools, thinking_mode
from tokensvc.formats.wire_format import Outline, UsageNames, WireFormat

_OWN_KEYS = ("options", "keep_alive", "think")


class Ollama(WireFormat):
    name = "ollama"
    request_keys = ("messages", "prompt")
    call_path = "/api/(?:chat|generate)"
    system_is_a_message = True
    settings = "format keep_alive options think"
    window_setting = "options.num_ctx"
    cache_settings = "think options.num_ctx"
    usage_names = UsageNames(input="prompt_eval_count", output="eval_count")

    def holds_input(self, body: Json) -> bool:
        return "messages" in body or (
            isinstance(body.get("prompt"), str) and body.keys().isdisjoint(("input", "contents"))
        )

    def recognizes(self, outline: Outline) -> bool:
        body = outline.body
        is_generate = "prompt" in body and "messages" not in body
        has_images = "images" in outline.message_keys and any(
            each.get("images") and each.get("role") != "assistant" for each in outline.messages
        )
        return is_generate or has_images or "tool_name" in outline.message_keys or any(key in body for key in _OWN_KEYS)

    def read_request(self, body: Node) -> Prompt:
        if body.has("messages"):
            messages = self.read_messages(body)
        else:
            body.require("prompt")
            messages = (
                Message("user", (*read_content(body, "prompt"), *read_content(body, "suffix"), *_images(body)), 0),
            )
        options = Node(body.take("options") or {}, f"{body.path}.options")
        return Prompt(
            self.name,
            system_message(read_content(body, "system")) + messages,
            tools=read_tools(body),
            reserved_output=options.tokens("num_predict") or body.tokens("max_tokens"),
            thinking=thinking_mode({"thinking": body.take("think")}),
            context_window=options.tokens("num_ctx"),
        )

    def read_message(self, message: Node, index: int) -> Message:
        read = read_chat_message(message, index)
        # Calls have no ids, so a result names its tool.
        name = message.string("tool_name")
        parts = (replace(part, name=name or part.name) if isinstance(part, Result) else part for part in read.parts)
        return replace(read, parts=(*parts, *_images(message)))

    def without_attachments(self, wire: Json, text: str) -> Json:
        if not wire.get("images"):
            return super().without_attachments(wire, text)
        return {**wire, "images": [], "content": "\n".join(filter(None, [*self.texts(wire), text]))}

    def usage_in(self, event: Json) -> object:
        return {key: event[key] for key in ("prompt_eval_count", "eval_count") if key in event}


def _images(parent: Node) -> Parts:
    images = parent.take("images") or ()
    if not isinstance(images, list | tuple) or not all(isinstance(image, str) for image in images):
        raise wrong_type(f"{parent.path}.images", "a list of base64 strings", images)
    return tuple(from_url_or_base64(image, "", "image") for image in images)
