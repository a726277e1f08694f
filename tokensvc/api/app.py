"""Assemble the application."""

from functools import partial

from litestar import Litestar
from litestar.datastructures import State

from tokensvc.api import checks, counting, dropins, models, openapi, operations, review
from tokensvc.api.access import Gate
from tokensvc.api.middleware import guarded_and_timed
from tokensvc.api.problems import problem_response
from tokensvc.api.reports import ReportGatherer
from tokensvc.api.settings import Settings
from tokensvc.service import TokenService


def create_app(settings: Settings) -> Litestar:
    service = TokenService(settings.database, inflation=settings.inflation)
    return Litestar(
        route_handlers=[
            *counting.HANDLERS,
            *checks.HANDLERS,
            *dropins.HANDLERS,
            *models.HANDLERS,
            *operations.HANDLERS,
            *openapi.HANDLERS,
            *review.HANDLERS,
        ],
        middleware=[partial(guarded_and_timed, gate=Gate(settings))],
        exception_handlers={Exception: problem_response},
        state=State({"service": service, "reports": ReportGatherer(service)}),
        on_shutdown=[service.close],
        openapi_config=None,
        logging_config=None,
    )
