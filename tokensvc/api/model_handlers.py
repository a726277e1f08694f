"""Models and calibrations. Model ids contain slashes, so they take the rest of the path."""

from urllib.parse import unquote

from litestar import delete, get, put
from litestar.response import Stream

from tokensvc.api import lanes
from tokensvc.api.bodies import parse_body, receive_body
from tokensvc.api.dispatch import HttpRequest, query_fields, service_of
from tokensvc.api.listing import CalibrationPage, list_reply
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.fields import EditorLimits, OverrideFields, RoutePageFields
from tokensvc.schemas.replies import CalibrationDetail, ModelInfo

_GATEWAY = ("gateway",)
_PAGE = tuple(RoutePageFields.__annotations__)
_LIMITS = tuple(EditorLimits.__annotations__)


@get("/models/{model:path}", opt={"access": "read", "query": (*_GATEWAY, "client", *_LIMITS)})
async def get_model(request: HttpRequest) -> ModelInfo:
    """Show a route's tokenizer and limits, and where each came from."""
    service, route, client = service_of(request), _route(request), request.query_params.get("client")
    limits = query_fields(request, EditorLimits)
    # Editors ask this for their budget, so it must not queue behind reads that wait for the database.
    if service.is_loaded(*route):
        return service.get_model(*route, client=client, **limits)
    return await lanes.reading.run(lambda: service.get_model(*route, client=client, **limits))


@put("/models/{model:path}", opt={"body": OverrideFields, "query": _GATEWAY})
async def override_model(request: HttpRequest) -> ModelInfo:
    """Override a route's tokenizer or limits."""
    body = await receive_body(request)

    def override() -> ModelInfo:
        fields = parse_body(body)
        if misplaced := fields.keys() & {"model", "gateway"}:
            raise InvalidInputError(min(misplaced), "belongs in the URL, not in the body")
        return service_of(request).override_model(*_route(request), **fields)

    return await lanes.writing.run(override, lanes.weight_of(body))


@get("/calibrations", opt={"access": "read", "query": (*_GATEWAY, *_PAGE), "reply": CalibrationPage})
async def list_calibrations(request: HttpRequest) -> Stream:
    """List what each route has learned."""
    routes = service_of(request).iter_calibrations(request.query_params.get("gateway"))
    page = query_fields(request, RoutePageFields)
    return await lanes.reading.run(lambda: list_reply(routes, page))


@get("/calibrations/{model:path}", opt={"access": "read", "query": _GATEWAY})
async def get_calibration(request: HttpRequest) -> CalibrationDetail:
    """Show one route with its recent observations."""
    return await lanes.reading.run(lambda: service_of(request).get_calibration(*_route(request)))


@delete("/calibrations/{model:path}", opt={"query": _GATEWAY})
async def delete_calibration(request: HttpRequest) -> None:
    """Forget what a route has learned. Its overrides stay."""
    await lanes.writing.run(lambda: service_of(request).delete_calibration(*_route(request)))


def _route(request: HttpRequest) -> tuple[str, str | None]:
    """The router tidies slashes away, but local servers name models by absolute paths. So read the id as sent."""
    sent = unquote(request.scope["raw_path"].decode(errors="replace"))
    return sent.lstrip("/").partition("/")[2], request.query_params.get("gateway")


HANDLERS = [get_model, override_model, list_calibrations, get_calibration, delete_calibration]
