"""An upstream's reply on its way to the caller. It can be held back until it is known not to be a refusal."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

import httpx2

from tokensvc.errors import InvalidInputError
from tokensvc.formats import WireFormat
from tokensvc.formats.streams import ReplyReader
from tokensvc.proxy.decoding import decoded, read_decoded
from tokensvc.proxy.downstream import Downstream, Headers, end_to_end
from tokensvc.proxy.translation import MAX_ERROR_BYTES, EventTranslator, excess_in

# A refusal comes at once. A model may think for minutes, and its caller needs the events that keep the stream alive.
_HOLD_SECONDS = 10.0
_AFTER_ERROR_SECONDS = 0.5  # for the rest of a stream that has failed


class Reply:
    def __init__(self, response: httpx2.Response, caller: Downstream, own_headers: Headers) -> None:
        self.status, self._response, self._caller = response.status_code, response, caller
        self._encoding = response.headers.get("content-encoding", "")
        # A 304 may state the length of a body that it does not send, which the server would wait for.
        self._headers = (
            end_to_end(response.headers.raw, [b"content-length"] if self.status == 304 else []) + own_headers
        )
        self._held: bytearray | None = bytearray()
        self._translating: tuple[WireFormat, bytes] | None = None
        self._events: EventTranslator | None = None

    @property
    def is_held(self) -> bool:
        return self._held is not None

    @property
    def is_whole(self) -> bool:
        """As opposed to a stream."""
        return self.status >= 400 or "content-length" in self._response.headers

    def translate(self, format: WireFormat, request: bytes) -> None:
        """Put an overflow error in the provider's words. With the request, a mere quote of it is told from one."""
        self._translating = format, request
        is_events = "event-stream" in self._response.headers.get("content-type", "")
        if is_events and not (self.is_whole or self._encoding):
            self._events = EventTranslator(format, request)

    async def pass_on(self) -> None:
        await self._release()
        async for chunk in self._response.aiter_raw():
            await self._caller.write(chunk)
        await self._caller.end()

    async def read(self, reader: ReplyReader, hold: bool) -> None:
        """To its end. With `hold`, the caller gets nothing unless the model begins to answer."""
        await read_decoded(self._chunks(reader, hold), self._encoding, reader.feed)

    async def finish(self) -> None:
        """Give the caller whatever it has not had."""
        if self._held is not None and self.is_whole and await self._answer_translated(bytes(self._held)):
            return
        await self._release()
        if self._events:
            await self._caller.write(self._events.close())
        await self._caller.end()

    async def _chunks(self, reader: ReplyReader, hold: bool) -> AsyncIterator[bytes]:
        """The upstream's own bytes. `reader` has seen each chunk by the time that the next is asked for."""
        chunks, deadline = self._response.aiter_raw(), monotonic() + _HOLD_SECONDS
        while hold and self._held is not None and not reader.has_output and len(self._held) <= MAX_ERROR_BYTES:
            has_failed = reader.has_error_event
            arriving = asyncio.ensure_future(anext(chunks, None))
            try:
                await asyncio.wait([arriving], timeout=_AFTER_ERROR_SECONDS if has_failed else deadline - monotonic())
                if not arriving.done() and has_failed:
                    return
                if not arriving.done() and not self.is_whole:
                    await self._release()
                if (chunk := await arriving) is None:
                    return
            finally:
                arriving.cancel()
            await self._write(chunk)
            yield chunk
        await self._release()
        async for chunk in chunks:
            await self._write(chunk)
            yield chunk

    async def _write(self, chunk: bytes) -> None:
        if self._held is not None:
            self._held += chunk
        else:
            await self._caller.write(self._events.feed(chunk) if self._events else chunk)

    async def _release(self) -> None:
        if self._held is not None:
            held, self._held = bytes(self._held), None
            await self._caller.start(self.status, self._headers)
            if held:
                await self._write(held)

    async def _answer_translated(self, body: bytes) -> bool:
        if self._translating is None:
            return False
        format, request = self._translating
        try:
            text = await asyncio.to_thread(decoded, body, self._encoding, MAX_ERROR_BYTES)
        except InvalidInputError:
            return False
        if excess := await asyncio.to_thread(excess_in, text, self.status, format, request):
            await self._caller.answer(400, format.overflow_reply(excess), self._headers)
        return excess is not None
