"""Tell the wire formats apart, and hand a body to its reader."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokensvc.errors import InvalidInputError
from tokensvc.formats import anthropic, gemini, openai_chat, openai_responses, vscode
from tokensvc.formats.prompt import Format, Message, Prompt
from tokensvc.formats.reading import Json, as_object
from tokensvc.formats.shared import arrange

_REQUEST_READERS: dict[Format, Callable[[Json, str], Prompt]] = {
    "openai-chat": openai_chat.read_request,
    "openai-responses": openai_responses.read_request,
    "anthropic": anthropic.read_request,
    "gemini": gemini.read_request,
    "vscode": vscode.read_request,
}
_MESSAGE_READERS: dict[Format, Callable[[Json, str, int], Message]] = {
    "openai-chat": openai_chat.read_message,
    "openai-responses": openai_responses.read_message,
    "anthropic": openai_chat.read_message,
    "gemini": gemini.read_message,
    "vscode": vscode.read_message,
}
_GEMINI_KEYS = ("contents", "generateContentRequest", "generate_content_request")
_RESPONSES_KEYS = ("input", "instructions", *openai_responses.STORED_INPUT)
_ANTHROPIC_KEYS = ("system", "anthropic_version", "stop_sequences", "output_config", "mcp_servers")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "document", "redacted_thinking")


def parse_request(body: Mapping[str, Any], format: Format | None = None) -> Prompt:
    """Read a provider's request body, detecting its format unless one is given."""
    reader = _REQUEST_READERS.get(format or detect_format(body))
    if reader is None:
        raise InvalidInputError("format", f"expected one of {', '.join(_REQUEST_READERS)}")
    return reader(as_object(body, "request"), "request")


def parse_message(message: Mapping[str, Any]) -> Prompt:
    """A request of one message, which may be in any format."""
    message = as_object(message, "message")
    if "parts" in message:
        format: Format = "gemini"
    elif "type" in message:
        format = "openai-responses"
    else:
        format = _message_format(message) or "openai-chat"
    system, messages = arrange([_MESSAGE_READERS[format](message, "message", 0)])
    return Prompt(format, messages, system)


def text_prompt(text: str) -> Prompt:
    """A request of one user message."""
    return Prompt("openai-chat", (Message("user", (text,) if text else (), 0),))


def detect_format(body: Mapping[str, Any]) -> Format:
    """The format of a request body. One that is valid in several is taken for OpenAI chat."""
    body = as_object(body, "request")
    if "messages" not in body:
        if any(key in body for key in _GEMINI_KEYS):
            return "gemini"
        if any(key in body for key in _RESPONSES_KEYS):
            return "openai-responses"
        raise InvalidInputError("request", "has none of `messages`, `input` and `contents`")
    if any(key in body for key in _ANTHROPIC_KEYS):
        return "anthropic"
    for tool in _objects_in(body.get("tools")):
        if "function" in tool:
            return "openai-chat"
        if "input_schema" in tool:
            return "anthropic"
    for message in _objects_in(body["messages"]):
        if format := _message_format(message):
            return format
    names_claude = isinstance(model := body.get("model"), str) and model.startswith("claude")
    return "anthropic" if names_claude and "max_tokens" in body else "openai-chat"


def _message_format(message: Json) -> Format | None:
    role = message.get("role")
    if isinstance(role, int):
        return "vscode"
    if role in ("system", "developer", "tool") or "tool_calls" in message:
        return "openai-chat"
    if any(block.get("type") in _ANTHROPIC_BLOCKS for block in _objects_in(message.get("content"))):
        return "anthropic"
    return None


def _objects_in(value: object) -> Iterator[Json]:
    """Detection passes over anything malformed; the reader then names it."""
    if isinstance(value, list | tuple):
        yield from (item for item in value if isinstance(item, dict))
