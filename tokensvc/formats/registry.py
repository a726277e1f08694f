"""The known wire formats, and the only place that guesses which one a body, a message or a URL is in."""

import re
from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from tokensvc.errors import InvalidInputError
from tokensvc.formats.prompt import Message, Prompt, arranged
from tokensvc.formats.reading import Json, as_object, json_text, objects_in, plain_key, plain_keys
from tokensvc.formats.wire_format import Outline, WireFormat

# Detection asks them in this order, so the particular go before the general.
_MODULES = (
    "gemini:Gemini",
    "gemini_interactions:GeminiInteractions",
    "openai_responses:OpenAIResponses",
    "vscode:VsCode",
    "opentelemetry:OpenTelemetry",
    "ai_sdk:AiSdk",
    "ollama:Ollama",
    "bedrock:BedrockConverse",
    "anthropic:Anthropic",
    "openai_chat:OpenAIChat",
)
_LOADED: list[WireFormat] = [resolve_name(f"tokensvc.formats.{entry}")() for entry in _MODULES]
FORMATS = {format.name: format for format in _LOADED}
REQUEST_KEYS = frozenset(key for format in _LOADED for key in format.request_keys)
# Gateways accept one format's settings in another's body.
_SETTINGS = frozenset(key for format in _LOADED for key in (*plain_keys(format.settings), *format.known_labels))
_CACHE_MARK = re.compile(r'"(?:cache_control|cacheControl|cachePoint|prompt_cache_breakpoint)":\{')

if TYPE_CHECKING:
    Format = str
else:
    Format = Literal[*FORMATS]


class CallPath(NamedTuple):
    """What a URL's path says about a call to a provider."""

    format: Format
    model: str | None
    only_counts: bool


def parse_request(body: Json | list[Any], format: Format | None = None) -> Prompt:
    """Read a provider's request body or a bare list of messages, detecting the format unless one is given."""
    if isinstance(body, list):
        if not body:
            raise InvalidInputError("request", "expected a body or at least one message, got an empty list")
        body, format = request_of(body, format)
    wire_format = _named(format or detect_format(body))
    node = wire_format.node(body, "request")
    prompt = wire_format.read_request(node)
    return arranged(replace(prompt, unread=node.unread(_SETTINGS)))


def parse_message(message: Json) -> Prompt:
    """A request of one message, which may be in any format."""
    format = _recognized(_LOADED, Outline.of({}, [as_object(message, "message")])._replace(is_lone_message=True))
    return arranged(Prompt(format.name, (format.read_all_of(format.node(message, "message"), 0),)))


def text_prompt(text: str) -> Prompt:
    """A request of one user message."""
    return Prompt("openai-chat", (Message("user", (text,) if text else (), 0),))


def is_request(body: Json) -> bool:
    return not REQUEST_KEYS.isdisjoint(body) and any(format.holds_input(body) for format in _LOADED)


def is_request_key(key: str) -> bool:
    """Whether some format knows it as a request's input or as a setting."""
    return key in REQUEST_KEYS or plain_key(key) in _SETTINGS


def is_message_list(value: object) -> bool:
    """Whether JSON that could be anything is a bare list of messages."""
    if not isinstance(value, list) or len(messages := objects_in(value)) < len(value):
        return False
    return any("role" in each and ("content" in each or "parts" in each) for each in messages)


def model_named_in(body: object) -> Any:
    if not isinstance(body, Mapping):
        return None
    return next((body[format.model_key] for format in _LOADED if body.get(format.model_key) is not None), None)


def has_cache_marks(body: object) -> bool:
    return _CACHE_MARK.search(json_text(body, "request")) is not None


def request_of(messages: Sequence[Any], format: Format | None = None) -> tuple[Json, Format]:
    """The request that a bare list of messages stands for, and its format."""
    wire_format = _named(format) if format else _recognized(_LOADED, Outline.of({}, messages))
    return {wire_format.list_key: messages}, wire_format.name


def detect_format(body: Json) -> Format:
    """The format of a request body. One that is valid in several is taken for OpenAI chat."""
    body = as_object(body, "request")
    candidates = [format for format in _LOADED if format.holds_input(body)]
    if not candidates:
        raise InvalidInputError("request", "has none of `messages`, `input`, `contents` and `prompt`")
    return _recognized(candidates, Outline.of(body, body.get("messages"))).name


def read_call_path(path: str) -> CallPath | None:
    for format in _LOADED:
        for pattern, only_counts in ((format.call_path, False), (format.count_path, True)):
            if pattern and (found := re.search(f"(?:{pattern})/*$", path)):
                model = found.groupdict().get("model")
                return CallPath(format.name, model and unquote(model), only_counts)
    return None


def _recognized(candidates: list[WireFormat], outline: Outline) -> WireFormat:
    return next((format for format in candidates if format.recognizes(outline)), candidates[-1])


def _named(format: Format) -> WireFormat:
    if format not in FORMATS:
        raise InvalidInputError("format", f"expected one of {', '.join(FORMATS)}")
    return FORMATS[format]
