"""Read a request's JSON, whatever content type it claims, within stated limits."""

import asyncio
import json
from typing import Any

import msgspec
from litestar import Request
from litestar.exceptions import HTTPException

from tokensvc.api.threads import LARGE_BODY_BYTES, Pools
from tokensvc.errors import BusyError, InvalidInputError
from tokensvc.formats.registry import is_message_list
from tokensvc.proxy.deadline import TOO_SLOW, ReadDeadline
from tokensvc.proxy.decoding import MAX_BODY_BYTES, TOO_LARGE, decoded

MAX_HELD_BYTES = 1024 * 1024 * 1024
MAX_NESTING = 200
# A body of nothing but tiny values takes thirty times its size in memory once it is parsed.
MAX_DELIMITERS = 4_000_000

_decode = msgspec.json.Decoder().decode
_TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"


class _HeldBodies:
    """The large bodies of requests that are not yet answered. Only the event loop touches it."""

    def __init__(self) -> None:
        self._sizes: dict[asyncio.Task[Any], int] = {}

    def hold(self, size: int) -> None:
        """The server gives each request a task, which lasts as long as the body does."""
        if size <= LARGE_BODY_BYTES:
            return
        task = asyncio.current_task()
        assert task is not None
        if task not in self._sizes:
            task.add_done_callback(self._sizes.pop)
        self._sizes[task] = size
        if sum(self._sizes.values()) > MAX_HELD_BYTES:
            self._sizes[task] = 0
            raise BusyError("body: too many large requests are in progress; try again")


_held = _HeldBodies()


async def receive_body(request: Request[Any, Any, Any], pools: Pools) -> bytes:
    headers = dict(request.scope["headers"])
    declared = headers.get(b"content-length", b"")
    try:
        body = await _receive(ReadDeadline(request.receive), int(declared) if declared.isdigit() else 0)
    except TimeoutError:
        raise HTTPException(status_code=408, detail=f"body: {TOO_SLOW}", headers={"Connection": "close"}) from None
    if encoding := headers.get(b"content-encoding"):
        try:
            body = await pools.counting.run(lambda: decoded(body, encoding.decode("latin-1")), body)
        except InvalidInputError as error:
            raise (HTTPException(status_code=413, detail=str(error)) if error.cause == TOO_LARGE else error) from None
        _held.hold(len(body))
    return body


async def _receive(upload: ReadDeadline, declared: int) -> bytes:
    chunks, received = [], 0
    while max(declared, received) <= MAX_BODY_BYTES:
        event = await upload.receive()
        if event["type"] != "http.request":
            raise InvalidInputError("body", "the client went away before sending all of it")
        chunks.append(event["body"])
        received += len(event["body"])
        _held.hold(received)
        if not event.get("more_body") and received <= MAX_BODY_BYTES:
            return b"".join(chunks)
    raise HTTPException(status_code=413, detail=f"body: {TOO_LARGE}")


def parse_body(body: bytes) -> dict[str, Any]:
    if len(body) > MAX_DELIMITERS and sum(map(body.count, (b"[", b"{", b","))) > MAX_DELIMITERS:
        raise HTTPException(status_code=413, detail=f"body: has more than {MAX_DELIMITERS:,} brackets and commas")
    try:
        value = _parse(body)
    except RecursionError:
        raise InvalidInputError("body", _TOO_DEEP) from None
    if is_message_list(value):
        value = {"request": value}
    if not isinstance(value, dict):
        raise InvalidInputError("body", "must be a JSON object")
    if len(body) > 2 * MAX_NESTING:
        _check_nesting(value)
    return value


def _parse(body: bytes) -> object:
    try:
        return _decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    if body.startswith(b"\x1f\x8b"):
        raise InvalidInputError("body", "is packed with gzip; send it with `Content-Encoding: gzip`")
    # The slower parser also takes what real clients send: lone surrogates, NaN, a byte order mark and UTF-16.
    try:
        return json.loads(body)
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON: {error.msg} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError as error:
        cause = f"is not valid {error.encoding.upper()} at byte {error.start}"
    except ValueError:
        cause = "holds a number with too many digits"
    raise InvalidInputError("body", cause if body.strip() else "is empty; send a JSON object")


def _check_nesting(value: dict[str, Any]) -> None:
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise InvalidInputError("body", _TOO_DEEP)
