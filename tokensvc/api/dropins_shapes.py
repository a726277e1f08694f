"""The bodies of the drop-in counting routes as OpenAPI shows them, and the LiteLLM proxy's replies."""

from typing import Annotated, Any, Literal, Required, TypedDict

from msgspec import Meta, Struct

from tokensvc.formats.anthropic import AnthropicError
from tokensvc.formats.gemini import GeminiError
from tokensvc.formats.openai_chat import OpenAICause, OpenAIError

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
