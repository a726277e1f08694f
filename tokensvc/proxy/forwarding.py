"""Forward /proxy/NAME/REST to an upstream's URL/REST."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import unquote

import httpx2

from tokensvc.errors import InvalidInputError, TokensvcError
from tokensvc.feedback.exchange import Exchange, keys_in
from tokensvc.formats import FORMATS, WireFormat
from tokensvc.formats.registry import CallPath, read_call_path
from tokensvc.formats.streams import ReplyReader
from tokensvc.proxy.deadline import TOO_SLOW
from tokensvc.proxy.decoding import TOO_LARGE, decoded, read_decoded
from tokensvc.proxy.downstream import Downstream, end_to_end
from tokensvc.proxy.learning import BackgroundLearner, ProxiedCall
from tokensvc.proxy.translation import MOST_ERROR_BYTES, EventTranslator, excess_in, read_ahead
from tokensvc.proxy.upstreams import Upstream

PREFIX = "/proxy/"
TOKEN_HEADER, CLIENT_HEADER = "x-tokensvc-token", "x-tokensvc-client"

_NOT_PASSED_ON = (b"host", b"expect", TOKEN_HEADER.encode(), CLIENT_HEADER.encode())
_NO_SUCH_ENDPOINT = (404, 405, 501)
# A model can think in silence for as long as it likes. The caller's own timeout ends the call.
_TIMEOUTS = {"connect": 30.0, "read": None, "write": None, "pool": None}


class Proxy:
    def __init__(self, upstreams: Iterable[Upstream], learner: BackgroundLearner, translate_errors: bool) -> None:
        self._upstreams = {upstream.name: (upstream, upstream.transport()) for upstream in upstreams}
        self._learner = learner
        self._translate_errors = translate_errors

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        caller, format = Downstream(scope, receive, send), format_of(scope["path"])
        name, slash, rest = scope["raw_path"][len(PREFIX) :].partition(b"/")
        if (found := self._upstreams.get(unquote(name))) is None:
            known = ", ".join(self._upstreams)
            return await caller.answer(404, format.error_reply(404, f"tokensvc has only these upstreams: {known}"))
        if (protocol := caller.headers.get("upgrade", "").lower()) == "websocket" or (protocol and caller.has_body):
            # Clients fall back from a WebSocket on a 426. The server drops the body of any request to upgrade.
            return await caller.answer(426, format.error_reply(426, "tokensvc forwards plain HTTP/1.1 only"))
        upstream, transport = found
        try:
            url = upstream.url_of(slash + rest, caller.query)
        except InvalidInputError as error:
            return await caller.answer(400, format.error_reply(400, str(error)))
        relay = _Relay(caller, upstream, url, self._learner, self._translate_errors)
        try:
            return await caller.unless_hung_up(relay.run(transport))
        except TimeoutError:  # no reply begins before the whole body is read
            return await caller.answer(408, format.error_reply(408, f"the body sent to tokensvc {TOO_SLOW}"))

    async def close(self) -> None:
        for _, transport in self._upstreams.values():
            await transport.aclose()
        await asyncio.to_thread(self._learner.close)


def format_of(path: str) -> WireFormat:
    """The format whose errors a caller of this path expects. Most clients can read OpenAI's."""
    call_path = read_call_path(path)
    return FORMATS[call_path.format if call_path else "openai-chat"]


class _Relay:
    """One call, from the caller's first byte to the upstream's last."""

    def __init__(
        self,
        caller: Downstream,
        upstream: Upstream,
        url: httpx2.URL,
        learner: BackgroundLearner,
        translate_errors: bool,
    ) -> None:
        self._caller, self._gateway, self._url, self._learner = caller, upstream.gateway, url, learner
        self._path = read_call_path(url.path) if caller.method == "POST" else None
        self._format = format_of(url.path)
        self._translates = translate_errors and self._path is not None
        self._sent_at = int(time.time() * 1000)
        if self._path:
            caller.keep_body()
        elif caller.method == "POST":
            self._learner.explain(self._gateway, None, "its path is not that of a model call in a known format")

    async def run(self, transport: httpx2.AsyncHTTPTransport) -> None:
        try:
            async with aclosing(await transport.handle_async_request(self._request())) as response:
                await self._caller.read_rest()
                await self._reply(response)
        except httpx2.TransportError as error:
            # Only the network's errors are quoted. Those of the protocol can hold a header, and so a key.
            cause = type(error).__name__ + (f": {error}" if isinstance(error, httpx2.ConnectError) else "")
            self._learner.warn(f"{self._gateway}: the upstream failed ({cause})")
            # A reply that has begun is left unfinished, so that the caller sees it break off too.
            if not self._caller.is_answered:
                await self._caller.read_rest()
                message = f"tokensvc got no answer from the upstream {self._gateway} ({cause})"
                await self._caller.answer(502, self._format.error_reply(502, message))

    def _request(self) -> httpx2.Request:
        caller = self._caller
        headers = [(b"host", self._url.netloc), *end_to_end(caller.headers.raw, _NOT_PASSED_ON)]
        if "transfer-encoding" in caller.headers:
            headers.append((b"transfer-encoding", b"chunked"))
        return httpx2.Request(
            caller.method, self._url, headers=headers, stream=caller, extensions={"timeout": _TIMEOUTS}
        )

    async def _reply(self, response: httpx2.Response) -> None:
        path, status = self._path, response.status_code
        if path is None:
            async for _ in self._passed_on(response):
                pass
            return await self._caller.end()
        reader = ReplyReader(self._format, status, path.only_counts)
        if path.only_counts and status in _NO_SUCH_ENDPOINT and (call := self._call(path, reader)):
            # If there is no estimate either, the upstream's answer stands.
            with suppress(TokensvcError):
                tokens = await asyncio.to_thread(self._learner.estimate, call)
                return await self._caller.answer(200, self._format.count_reply(tokens))
        try:
            await read_decoded(self._passed_on(response), response.headers.get("content-encoding", ""), reader.feed)
            await self._caller.end()
        finally:
            # Also when it was cut off: some formats give their usage first, and some callers leave once they have it.
            if call := self._call(path, reader):
                self._learner.submit(call)
            else:
                self._learner.explain(self._gateway, path.model, f"its body is empty or {TOO_LARGE}")

    async def _passed_on(self, response: httpx2.Response) -> AsyncIterator[bytes]:
        """The upstream's own bytes, each chunk after the caller has been sent it."""
        caller, status, chunks = self._caller, response.status_code, response.aiter_raw()
        encoding, length = response.headers.get("content-encoding", ""), response.headers.get("content-length")
        # A 304 may state the length of a body that it does not send, which the server would wait for.
        headers = end_to_end(response.headers.raw, [b"content-length"] if status == 304 else [])
        head, events = b"", None
        if self._translates and (status >= 400 or (length and int(length) <= MOST_ERROR_BYTES)):
            head = await read_ahead(chunks)
            if len(head) <= MOST_ERROR_BYTES and await self._answer_overflow(head, response):
                yield head
                return
        elif (
            self._translates and not (length or encoding) and "event-stream" in response.headers.get("content-type", "")
        ):
            events = EventTranslator(self._format)
        await caller.start(status, headers)
        if head:
            await caller.write(head)
            yield head
        async for chunk in chunks:
            await caller.write(events.feed(chunk) if events else chunk)
            yield chunk
        if events:
            await caller.write(events.close())

    async def _answer_overflow(self, reply: bytes, response: httpx2.Response) -> bool:
        try:
            text = decoded(reply, response.headers.get("content-encoding", ""))
        except InvalidInputError:
            return False
        excess = await asyncio.to_thread(excess_in, text, response.status_code, self._format)
        if excess:
            await self._caller.answer(400, self._format.overflow_reply(excess), response.headers.raw)
        return excess is not None

    def _call(self, path: CallPath, reader: ReplyReader) -> ProxiedCall | None:
        if (body := self._caller.body()) is None:
            return None
        headers = self._caller.headers
        exchange = Exchange(path.format, path.model, body, keys_in(headers), self._sent_at, reader)
        return ProxiedCall(exchange, self._gateway, headers.get(CLIENT_HEADER), headers.get("content-encoding", ""))
