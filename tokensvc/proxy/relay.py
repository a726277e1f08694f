"""One call, from the caller's first byte to the upstream's last. One that is too long is fitted and sent again."""

import asyncio
import time
from contextlib import aclosing, suppress
from typing import NamedTuple

import httpx2
from msgspec.structs import asdict

from tokensvc.errors import TokensvcError
from tokensvc.formats import FORMATS, WireFormat
from tokensvc.formats.registry import read_call_path
from tokensvc.formats.streams import ReplyReader
from tokensvc.proxy.calls import Attempt, Call, CallSettings, Edited, upstream_headers
from tokensvc.proxy.decoding import TOO_LARGE
from tokensvc.proxy.downstream import Downstream, Headers, end_to_end
from tokensvc.proxy.fitting import MIN_FITTED_BYTES, Fitter
from tokensvc.proxy.learning import BackgroundLearner
from tokensvc.proxy.replies import Reply

_NO_SUCH_ENDPOINT = (404, 405, 501)
# A refusal with no numbers may take several cuts.
_MAX_RESENDS = 4
_OF_THE_BODY = (b"content-length", b"content-encoding", b"content-md5", b"content-digest", b"transfer-encoding")
# A model can think in silence for as long as it likes. The caller's own timeout ends the call.
_TIMEOUTS = {"connect": 30.0, "read": None, "write": None, "pool": None}


def format_of(path: str) -> WireFormat:
    """The format whose errors a caller of this path expects. Most clients can read OpenAI's."""
    call_path = read_call_path(path)
    return FORMATS[call_path.format if call_path else "openai-chat"]


class Relay(NamedTuple):
    caller: Downstream
    gateway: str
    url: httpx2.URL
    transport: httpx2.AsyncHTTPTransport
    learner: BackgroundLearner
    fitter: Fitter
    translates_errors: bool

    async def run(self) -> None:
        try:
            await self._forward()
        except httpx2.TransportError as error:
            # Only the network's errors are quoted. Those of the protocol can hold a header, and so a key.
            cause = type(error).__name__ + (f": {error}" if isinstance(error, httpx2.ConnectError) else "")
            self.learner.warn(f"{self.gateway}: the upstream failed ({cause})")
            # A reply that has begun is left unfinished, so that the caller sees it break off too.
            if not self.caller.is_answered:
                await self.caller.read_rest()
                message = f"tokensvc got no answer from the upstream {self.gateway} ({cause})"
                await self.caller.answer(502, format_of(self.url.path).error_reply(502, message))

    async def _forward(self) -> None:
        caller = self.caller
        path = read_call_path(self.url.path) if caller.method == "POST" else None
        if path and (body := await caller.read_body()):
            call = Call(self.gateway, self.url, path, caller.headers, body)
            return await (self._count(call) if path.only_counts else self._complete(call))
        if caller.method == "POST":
            unknown = "its path is not that of a model call in a known format"
            self.learner.explain(self.gateway, None, f"its body is empty or {TOO_LARGE}" if path else unknown)
        async with aclosing(await self._send(None)) as response:
            await caller.read_rest()
            return await Reply(response, caller, []).pass_on()

    async def _count(self, call: Call) -> None:
        reply, attempt = await self._attempt(call, None, holds=False)
        if reply.is_held and reply.status in _NO_SUCH_ENDPOINT:
            # If there is no estimate either, the upstream's answer stands.
            with suppress(TokensvcError):
                tokens = await asyncio.to_thread(self.learner.estimate, attempt)
                return await self.caller.answer(200, FORMATS[call.path.format].count_reply(tokens))
        return await reply.finish()

    async def _complete(self, call: Call) -> None:
        settings = await self.fitter.read_settings(call)
        if settings is None:
            return await (await self._attempt(call, None, holds=False))[0].finish()
        self.fitter.ask_for_window(call, settings, self.transport)
        reply = await self._best_reply(call, settings)
        # Some servers list a model's window only once it is loaded.
        self.fitter.ask_for_window(call, settings, self.transport)
        return await reply.finish()

    async def _best_reply(self, call: Call, settings: CallSettings) -> Reply:
        """An answer if fitting can get one, and else the reply that the call would have had without it."""
        holds = self.fitter.fits and len(call.body) >= MIN_FITTED_BYTES
        edited, first_refusal = await self.fitter.before_sending(call, settings), None
        for resends in range(_MAX_RESENDS + 1):
            reply, attempt = await self._attempt(call, edited, holds, is_resend=resends > 0)
            if not (self.fitter.fits and reply.is_held) or attempt.reply.has_output:
                return reply
            if await asyncio.to_thread(attempt.was_refused):
                first_refusal = first_refusal or reply
                smaller = await self.fitter.after_refusal(call, settings)
                if smaller is None or smaller.body == (edited and edited.body):
                    break
                edited = smaller
            elif edited is None or not attempt.has_failed or attempt.invites_retry():
                return reply
            else:
                cause = f"the upstream answered {reply.status} with an error, which is no overflow"
                self.learner.explain(*settings.caller.key, cause, "failed once it was fitted")
                return first_refusal or (await self._attempt(call, None, holds=False, is_resend=True))[0]
        return first_refusal or reply

    async def _attempt(
        self, call: Call, edited: Edited | None, holds: bool, is_resend: bool = False
    ) -> tuple[Reply, Attempt]:
        """Send the call and read the reply. An error is always held back, and with `holds` a stream that may be one."""
        format, sent_at = FORMATS[call.path.format], int(time.time() * 1000)
        async with aclosing(await self._send(edited)) as response:
            reply = Reply(response, self.caller, _fitted_header(edited))
            if self.translates_errors:
                reply.translate(format, call.body if not call.is_compressed else b"")
            reader = ReplyReader(format, reply.status, call.path.only_counts)
            attempt = Attempt(call, edited, sent_at, reader, is_resend)
            try:
                await reply.read(reader, holds or reply.is_whole)
            finally:
                # Also when it was cut off: some formats give their usage first, and some callers then leave.
                reader.close()
                if not (call.path.only_counts and reply.status in _NO_SUCH_ENDPOINT):
                    self.learner.submit(attempt)
        return reply, attempt

    async def _send(self, edited: Edited | None) -> httpx2.Response:
        caller = self.caller
        headers = [(b"host", self.url.netloc), *upstream_headers(caller.headers)]
        if "transfer-encoding" in caller.headers:
            headers.append((b"transfer-encoding", b"chunked"))
        if edited:
            headers = [*end_to_end(headers, _OF_THE_BODY), (b"content-length", b"%d" % len(edited.body))]
        body = httpx2.ByteStream(edited.body) if edited else caller
        request = httpx2.Request(
            caller.method, self.url, headers=headers, stream=body, extensions={"timeout": _TIMEOUTS}
        )
        return await self.transport.handle_async_request(request)


def _fitted_header(edited: Edited | None) -> Headers:
    if edited is None:
        return []
    figures = (f"{name}={value}" for name, value in asdict(edited.fit).items() if value is not None)
    return [(b"x-tokensvc-fitted", ", ".join(figures).encode())]
