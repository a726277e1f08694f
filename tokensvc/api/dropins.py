"""The providers' counting routes, so that existing code changes only its base URL. They answer with `estimate`."""

from typing import Any

import msgspec
from litestar import MediaType, Response
from litestar.exceptions import NotFoundException
from litestar.handlers import HTTPRouteHandler

from tokensvc.api.dispatch import HttpRequest, call_counting, service_of
from tokensvc.api.posts import post
from tokensvc.api.problems import problem_of
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Format, count_routes
from tokensvc.formats.anthropic import AnthropicCount, AnthropicError
from tokensvc.formats.gemini import GeminiCount, GeminiError
from tokensvc.formats.openai_chat import OpenAIError
from tokensvc.formats.openai_responses import ResponsesCount
from tokensvc.schemas.fields import RouteFields
from tokensvc.schemas.replies import Count
from tokensvc.schemas.validation import validated


def _drop_in(path: str, body: type, error: type[count_routes.ProviderError], path_suffix: str = "") -> HTTPRouteHandler:
    def refuse(_: HttpRequest, cause: Exception) -> Response[count_routes.ProviderError]:
        problem, headers = problem_of(cause)
        reply = error.of(problem.status, problem.detail, problem.field)
        return Response(reply, status_code=problem.status, headers=headers, media_type=MediaType.JSON)

    opt = {
        "access": "read",
        "body": body,
        "query": ("model", "gateway", "client"),
        "refusal": {"content": {"application/json": {"schema": _inline_schema(error)}}},
        "path_suffix": path_suffix,
    }
    return post(path, opt=opt, exception_handlers={Exception: refuse})


def _inline_schema(error: type[count_routes.ProviderError]) -> dict[str, Any]:
    components = msgspec.json.schema_components([error], ref_template="{name}")[1]
    schema: dict[str, Any] = components[error.__name__]
    schema["properties"]["error"] = components[schema["properties"]["error"]["$ref"]]
    return schema


@_drop_in("/v1/messages/count_tokens", count_routes.AnthropicBody, AnthropicError)
async def count_like_anthropic(request: HttpRequest) -> AnthropicCount:
    """Count as Anthropic's `messages.count_tokens` does."""
    return AnthropicCount(await _estimate(request, "anthropic"))


@_drop_in("/v1/responses/input_tokens", count_routes.ResponsesBody, OpenAIError)
async def count_like_openai(request: HttpRequest) -> ResponsesCount:
    """Count as OpenAI's `responses.input_tokens.count` does."""
    return ResponsesCount(await _estimate(request, "openai-responses"))


@_drop_in("/v1beta/models/{model:path}", count_routes.GeminiBody, GeminiError, count_routes.GEMINI_METHOD)
async def count_like_gemini_beta(request: HttpRequest) -> GeminiCount:
    """Count as Gemini's `models/{model}:countTokens` does."""
    return await _count_like_gemini(request)


@_drop_in("/v1/models/{model:path}", count_routes.GeminiBody, GeminiError, count_routes.GEMINI_METHOD)
async def count_like_gemini(request: HttpRequest) -> GeminiCount:
    """Count as Gemini's `models/{model}:countTokens` does."""
    return await _count_like_gemini(request)


@_drop_in("/utils/token_counter", count_routes.LiteLLMBody, count_routes.LiteLLMError)
async def count_like_litellm(request: HttpRequest) -> count_routes.LiteLLMCount:
    """Count as the LiteLLM proxy does."""

    def count(**body: Any) -> count_routes.LiteLLMCount:
        fields = validated(body, count_routes.LiteLLMBody)
        if "model" not in fields:
            raise InvalidInputError("model", "is required")
        if (text := count_routes.litellm_text(fields)) is not None:
            counted = service_of(request).count(**_route_of(body), text=text)
        else:
            counted = _count_request(request, body, None)
        return count_routes.LiteLLMCount(counted.estimate, fields["model"], fields["model"], counted.tokenizer)

    return await call_counting(request, count)


async def _count_like_gemini(request: HttpRequest) -> GeminiCount:
    name: str = request.path_params["model"].removeprefix("/")
    if not name.endswith(count_routes.GEMINI_METHOD):
        raise NotFoundException(f"only {count_routes.GEMINI_METHOD} is served here")
    model = request.query_params.get("model", name.removesuffix(count_routes.GEMINI_METHOD))
    return GeminiCount(await _estimate(request, "gemini", model=model))


async def _estimate(request: HttpRequest, format: Format, **fixed: str) -> int:
    count = await call_counting(request, lambda **body: _count_request(request, body, format), **fixed)
    return count.estimate


def _count_request(request: HttpRequest, body: dict[str, Any], format: Format | None) -> Count:
    given = count_routes.counted_request(body, format)
    try:
        return service_of(request).count(**_route_of(body), request=given, format=format)
    except InvalidInputError as error:
        raise InvalidInputError(error.field.removeprefix("request."), error.cause) from None


def _route_of(body: dict[str, Any]) -> RouteFields:
    return {"model": body.get("model"), "gateway": body.get("gateway"), "client": body.get("client")}


HANDLERS = [count_like_anthropic, count_like_openai, count_like_gemini_beta, count_like_gemini, count_like_litellm]
