"""Read a copy of a body that is passing through, whatever its Content-Encoding."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import httpx2

from tokensvc.errors import InvalidInputError

MAX_BODY_BYTES = 64 * 2**20
TOO_LARGE = f"is larger than {MAX_BODY_BYTES // 2**20} MiB"


def decoded(body: bytes, encoding: str, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    if not encoding:
        return body
    whole = bytearray()
    try:
        for chunk in httpx2.Response(200, headers={"content-encoding": encoding}, content=iter([body])).iter_bytes():
            whole += chunk
            if len(whole) > max_bytes:
                raise InvalidInputError("body", TOO_LARGE)
    except httpx2.DecodingError:
        raise InvalidInputError("body", "does not match its Content-Encoding") from None
    return bytes(whole)


async def read_decoded(chunks: AsyncIterator[bytes], encoding: str, take: Callable[[bytes], None]) -> None:
    """Hand over what can be decoded, and exhaust `chunks` even if that is nothing."""
    if encoding:
        with suppress(httpx2.DecodingError):
            copy = httpx2.Response(200, headers={"content-encoding": encoding}, content=_Unclosable(chunks))
            size = 0
            async for chunk in copy.aiter_bytes():
                take(chunk)
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    break
                await asyncio.sleep(0)  # a few packed bytes can give many chunks, with no wait between them
    async for chunk in chunks:
        if not encoding:
            take(chunk)


class _Unclosable:
    """httpx closes a generator when its decoder fails, and the rest of the body must still pass."""

    def __init__(self, chunks: AsyncIterator[bytes]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> "_Unclosable":
        return self

    async def __anext__(self) -> bytes:
        return await anext(self._chunks)
