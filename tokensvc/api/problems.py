"""The one place where exceptions become HTTP replies: RFC 9457 problem details."""

import logging
import traceback
from http import HTTPStatus
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException
from msgspec import Struct

from tokensvc.cancellation import CancelledError
from tokensvc.errors import BusyError, InvalidInputError, NotFoundError, StorageError
from tokensvc.schemas.replies import BUSY_PROBLEM

MEDIA_TYPE = "application/problem+json"
_RETRY_SECONDS = "2"

logger = logging.getLogger("tokensvc")


class Problem(Struct, frozen=True, omit_defaults=True):
    """`field` names the input that is at fault, when one is."""

    type: str
    title: str
    status: int
    detail: str
    field: str | None = None


def problem_of(error: Exception) -> tuple[Problem, dict[str, str]]:
    """The problem, and the headers that go with it."""
    kind, field, headers = "about:blank", None, {}
    if isinstance(error, InvalidInputError):
        status, detail, field = 400, str(error), _encodable(error.field)
    elif isinstance(error, NotFoundError):
        status, detail = 404, str(error)
    elif isinstance(error, StorageError):
        status, detail = 503, f"the database is unavailable: {error}"
    elif isinstance(error, BusyError):
        status, detail, kind = 503, str(error), BUSY_PROBLEM
    elif isinstance(error, CancelledError):
        status, detail = 408, "the client went away before the answer"
    elif isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers or {}
    else:
        # An exception's message may quote the prompt, so only its type and place are logged.
        logger.error("Unexpected %s\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
        status, detail = 500, "tokensvc has a fault; its log says where"
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers = {**headers, "Retry-After": _RETRY_SECONDS}
    return Problem(kind, HTTPStatus(status).phrase, status, _encodable(detail), field), headers


def problem_response(_: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    problem, headers = problem_of(error)
    return Response(msgspec.json.encode(problem), status_code=problem.status, headers=headers, media_type=MEDIA_TYPE)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
