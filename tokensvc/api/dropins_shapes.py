"""The providers' own bodies, replies and errors, for the drop-in counting routes."""

from typing import Annotated, Any, Literal, Required, TypedDict

from msgspec import Meta, Struct

from tokensvc.api.problems import Problem

Objects = list[dict[str, Any]]
ModelId = Annotated[str, Meta(description="May be given as ?model= instead")]

_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}
_GOOGLE_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    503: "UNAVAILABLE",
}


class AnthropicBody(TypedDict, total=False):
    """The body of a Messages request."""

    model: ModelId
    messages: Required[Objects]
    system: str | Objects
    tools: Objects


class AnthropicCount(Struct):
    input_tokens: int


class AnthropicCause(Struct):
    type: str
    message: str


class AnthropicError(Struct, tag="error"):
    error: AnthropicCause

    @classmethod
    def of(cls, problem: Problem) -> "AnthropicError":
        return cls(AnthropicCause(_ANTHROPIC_TYPES.get(problem.status, "api_error"), problem.detail))


class ResponsesBody(TypedDict, total=False):
    """The body of a Responses request."""

    model: ModelId
    input: str | Objects | None
    instructions: str | None
    tools: Objects | None


class ResponsesCount(Struct, tag_field="object", tag="response.input_tokens"):
    input_tokens: int


class OpenAICause(Struct):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(Struct):
    error: OpenAICause

    @classmethod
    def of(cls, problem: Problem) -> "OpenAIError":
        kind = "server_error" if problem.status >= 500 else "invalid_request_error"
        code = "invalid_api_key" if problem.status == 401 else None
        return cls(OpenAICause(problem.detail, kind, problem.field, code))


class GeminiBody(TypedDict, total=False):
    """One of the two. Only `generateContentRequest` carries system text and tools."""

    contents: Objects
    generateContentRequest: dict[str, Any]


class GeminiCount(Struct, rename="camel"):
    total_tokens: int


class GeminiCause(Struct):
    code: int
    message: str
    status: str


class GeminiError(Struct):
    error: GeminiCause

    @classmethod
    def of(cls, problem: Problem) -> "GeminiError":
        return cls(GeminiCause(problem.status, problem.detail, _GOOGLE_STATUSES.get(problem.status, "INTERNAL")))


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
    def of(cls, problem: Problem) -> "LiteLLMError":
        kind = "auth_error" if problem.status in (401, 403) else OpenAIError.of(problem).error.type
        return cls(OpenAICause(problem.detail, kind, problem.field, str(problem.status)))


ProviderError = AnthropicError | OpenAIError | GeminiError | LiteLLMError
