"""One call to the service, apart from how it is waited for."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx2
import msgspec

from tokensvc.errors import BusyError, InvalidInputError, NotFoundError, StorageError, TokensvcError
from tokensvc.schemas.replies import BUSY_PROBLEM
from tokensvc.schemas.validation import is_loopback, valid_name

Reply = TypeVar("Reply")

_DEFAULT_URL = "http://127.0.0.1:8787"


class ServiceError(TokensvcError):
    """The service did not answer, or refused the call as a whole. `status` is None when no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True, repr=False)
class Connection:
    """Where the service is, and the labels that go with every call."""

    url: httpx2.URL
    token: str | None
    gateway: str | None
    client: str
    timeout: float

    @classmethod
    def of(
        cls, url: str | None, token: str | None, gateway: str | None, client: str | None, timeout: float
    ) -> "Connection":
        try:
            parsed = httpx2.URL(url or os.environ.get("TOKENSVC_URL") or _DEFAULT_URL)
        except httpx2.InvalidURL as error:
            raise InvalidInputError("url", str(error)) from None
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise InvalidInputError("url", "must be an http or https URL")
        token = os.environ.get("TOKENSVC_TOKEN") if token is None else token
        return cls(parsed, token and valid_name(token, "token"), gateway, client or uuid.uuid4().hex, timeout)

    def http_options(self) -> dict[str, Any]:
        authorization = {b"authorization": f"Bearer {self.token}".encode()} if self.token else {}
        return {
            "base_url": self.url,
            "headers": {b"content-type": b"application/json", **authorization},
            "timeout": self.timeout,
            # A proxy from the environment cannot reach this machine's loopback, and should not see its prompts.
            "trust_env": not is_loopback(self.url.host),
        }

    def body(self, fields: Mapping[str, Any]) -> bytes:
        labels = {"gateway": fields.get("gateway") or self.gateway, "client": fields.get("client") or self.client}
        return encode({**fields, **labels})

    def path(
        self, collection: str, model: str | None, gateway: str | None, more: Mapping[str, Any] | None = None
    ) -> str:
        path = f"/{collection}" if model is None else f"/{collection}/{_segment(model, 'model')}"
        gateway = gateway or self.gateway
        given = {"gateway": None if gateway is None else valid_name(gateway, "gateway"), **(more or {})}
        query = urlencode({name: value for name, value in given.items() if value is not None})
        return f"{path}?{query}" if query else path

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise ServiceError(f"no answer from {self.url.netloc.decode()}: {error!r}") from error


def conversation_path(conversation: str, action: str = "") -> str:
    return f"/conversations/{_segment(conversation, 'conversation')}/{action}".removesuffix("/")


def encode(fields: Mapping[str, Any]) -> bytes:
    # The standard encoder also takes lone surrogates and NaN, which real prompts and usage objects hold.
    try:
        return json.dumps(fields, default=_as_json, separators=(",", ":")).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError("body", f"is not JSON: {error}") from None


def checked(response: httpx2.Response) -> httpx2.Response:
    """Raise what `TokenService` would have raised."""
    status = response.status_code
    if response.is_success:
        return response
    try:
        problem = msgspec.json.decode(response.content, type=_Problem)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise ServiceError(f"the answer, with status {status}, is not tokensvc's", status) from None
    if problem.field is not None:
        raise InvalidInputError(problem.field, problem.detail.removeprefix(f"{problem.field}: "))
    if status == 404:
        raise NotFoundError(problem.detail)
    if status == 503:
        raise BusyError(problem.detail) if problem.type == BUSY_PROBLEM else StorageError(problem.detail)
    raise ServiceError(problem.detail, status)


def reply_of(response: httpx2.Response, kind: type[Reply]) -> Reply:
    try:
        return msgspec.convert(response.json(), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise ServiceError(f"the answer is not tokensvc's: {error}", response.status_code) from None


class _Problem(msgspec.Struct):
    title: str
    detail: str
    type: str = ""
    field: str | None = None


def _as_json(value: object) -> object:
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    if callable(dump := getattr(value, "model_dump", None)):  # The providers' SDKs return pydantic models.
        return dump(mode="json", exclude_none=True)
    raise TypeError(f"it holds a {type(value).__name__}")


def _segment(name: str, field: str) -> str:
    # A bare "." or ".." would be tidied out of the URL.
    return quote(valid_name(name, field), safe="").replace(".", "%2E")
