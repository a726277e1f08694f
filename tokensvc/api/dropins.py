"""The providers' counting endpoints, so that existing code changes only its base URL. They answer with `estimate`."""

from typing import Any

from litestar import MediaType, Response
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import ResponseSpec

from tokensvc.api.endpoints import ROUTE_QUERY, HttpRequest, call_counting, endpoint
from tokensvc.api.problems import problem_of
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Format, count_endpoints
from tokensvc.formats.anthropic import AnthropicCount, AnthropicError
from tokensvc.formats.gemini import GeminiCount, GeminiError
from tokensvc.formats.openai_chat import OpenAIError
from tokensvc.formats.openai_responses import ResponsesCount
from tokensvc.schemas.fields import RouteFields
from tokensvc.schemas.replies import Count
from tokensvc.schemas.validation import validated
from tokensvc.service import counting
from tokensvc.service.store import Store


def _drop_in(path: str, body: type, error: type[count_endpoints.ProviderError]) -> HTTPRouteHandler:
    def refuse(_: HttpRequest, cause: Exception) -> Response[count_endpoints.ProviderError]:
        problem, headers = problem_of(cause)
        reply = error.of(problem.status, problem.detail, problem.field)
        return Response(reply, status_code=problem.status, headers=headers, media_type=MediaType.JSON)

    refusal = ResponseSpec(error, generate_examples=False, description="Refused")
    return endpoint(
        "POST", path, "read", body=body, query=ROUTE_QUERY, refusal=refusal, exception_handlers={Exception: refuse}
    )


@_drop_in("/v1/messages/count_tokens", count_endpoints.AnthropicBody, AnthropicError)
async def count_like_anthropic(request: HttpRequest) -> AnthropicCount:
    """Count as Anthropic's `messages.count_tokens` does."""
    return AnthropicCount(await _estimate(request, "anthropic"))


@_drop_in("/v1/responses/input_tokens", count_endpoints.ResponsesBody, OpenAIError)
async def count_like_openai(request: HttpRequest) -> ResponsesCount:
    """Count as OpenAI's `responses.input_tokens.count` does."""
    return ResponsesCount(await _estimate(request, "openai-responses"))


@_drop_in("/v1beta/models/{model:path}", count_endpoints.GeminiBody, GeminiError)
async def count_like_gemini_beta(request: HttpRequest) -> GeminiCount:
    """Count as Gemini's `models/{model}:countTokens` does."""
    return await _count_like_gemini(request)


@_drop_in("/v1/models/{model:path}", count_endpoints.GeminiBody, GeminiError)
async def count_like_gemini(request: HttpRequest) -> GeminiCount:
    """Count as Gemini's `models/{model}:countTokens` does."""
    return await _count_like_gemini(request)


@_drop_in("/utils/token_counter", count_endpoints.LiteLLMBody, count_endpoints.LiteLLMError)
async def count_like_litellm(request: HttpRequest) -> count_endpoints.LiteLLMCount:
    """Count as the LiteLLM proxy does."""

    def count(store: Store, body: dict[str, Any]) -> count_endpoints.LiteLLMCount:
        fields = validated(body, count_endpoints.LiteLLMBody)
        if "model" not in fields:
            raise InvalidInputError("model", "is required")
        if (text := count_endpoints.litellm_text(fields)) is not None:
            counted = counting.count(store, {**_route_of(body), "text": text})
        else:
            counted = _count_request(store, body, None)
        return count_endpoints.LiteLLMCount(counted.estimate, fields["model"], fields["model"], counted.tokenizer)

    return await call_counting(request, count)


async def _count_like_gemini(request: HttpRequest) -> GeminiCount:
    name: str = request.path_params["model"].removeprefix("/")
    if not name.endswith(count_endpoints.GEMINI_METHOD):
        raise NotFoundException(f"only {count_endpoints.GEMINI_METHOD} is served here")
    model = request.query_params.get("model", name.removesuffix(count_endpoints.GEMINI_METHOD))
    return GeminiCount(await _estimate(request, "gemini", model=model))


async def _estimate(request: HttpRequest, format: Format, **fixed: str) -> int:
    count = await call_counting(request, lambda store, body: _count_request(store, body, format), **fixed)
    return count.estimate


def _count_request(store: Store, body: dict[str, Any], format: Format | None) -> Count:
    given = count_endpoints.counted_request(body, format)
    try:
        return counting.count(store, {**_route_of(body), "request": given, "format": format})
    except InvalidInputError as error:
        raise InvalidInputError(error.field.removeprefix("request."), error.cause) from None


def _route_of(body: dict[str, Any]) -> RouteFields:
    return {"model": body.get("model"), "gateway": body.get("gateway"), "client": body.get("client")}


HANDLERS = [count_like_anthropic, count_like_openai, count_like_gemini_beta, count_like_gemini, count_like_litellm]
