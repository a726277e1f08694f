"""The bodies of the providers' own counting endpoints, and the LiteLLM proxy's replies."""

from typing import Annotated, Any, Literal, Required, TypedDict

from msgspec import Meta, Struct

from tokensvc.errors import InvalidInputError
from tokensvc.formats.anthropic import AnthropicError
from tokensvc.formats.gemini import GeminiError
from tokensvc.formats.openai_chat import OpenAICause, OpenAIError
from tokensvc.formats.reading import Json

GEMINI_METHOD = ":countTokens"

Objects = list[dict[str, Any]]
ModelId = Annotated[str, Meta(description="May be given as ?model= instead")]


class AnthropicBody(TypedDict, total=False):
    """The body of a Messages request."""

    model: ModelId
    messages: Required[Objects]
    system: str | Objects
    tools: Objects


class ResponsesBody(TypedDict, total=False):
    """The body of a Responses request."""

    model: ModelId
    input: str | Objects | None
    instructions: str | None
    tools: Objects | None


class GeminiBody(TypedDict, total=False):
    """One of the two. Only `generateContentRequest` carries system text and tools."""

    contents: Objects
    generateContentRequest: dict[str, Any]


class LiteLLMBody(TypedDict, total=False):
    """One of `prompt`, `messages` and `contents`."""

    model: ModelId
    prompt: str | None
    messages: Objects | None
    contents: Objects | None
    system: Any
    tools: Objects | None


def counted_request(body: Json, format: str | None) -> dict[str, Any]:
    """The request that a counting endpoint's body stands for. Every field of OpenAI's endpoint is optional."""
    defaults: Json = {"input": []} if format == "openai-responses" else {}
    return {**defaults, **{name: value for name, value in body.items() if value is not None}}


def litellm_text(body: LiteLLMBody) -> str | None:
    """The plain text to count, or None when the body is a request."""
    if all(body.get(key) is None for key in ("prompt", "messages", "contents")):
        raise InvalidInputError("prompt, messages or contents", "one of them is required")
    return body.get("prompt")


class LiteLLMCount(Struct):
    total_tokens: int
    request_model: str
    model_used: str
    tokenizer_type: str
    count_source: Literal["local_estimate"] = "local_estimate"
    original_response: None = None
    error: bool = False
    error_message: None = None
    status_code: None = None


class LiteLLMError(Struct):
    """OpenAI's shape, with the HTTP status as its `code`."""

    error: OpenAICause

    @classmethod
    def of(cls, status: int, message: str, field: str | None = None) -> "LiteLLMError":
        kind = "auth_error" if status in (401, 403) else OpenAIError.of(status, message).error.type
        return cls(OpenAICause(message, kind, field, str(status)))


ProviderError = AnthropicError | OpenAIError | GeminiError | LiteLLMError
