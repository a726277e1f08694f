"""Forward /proxy/NAME/REST to an upstream's URL/REST."""

import asyncio
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from tokensvc.errors import InvalidInputError
from tokensvc.proxy.deadline import TOO_SLOW
from tokensvc.proxy.downstream import Downstream
from tokensvc.proxy.fitting import Fitter
from tokensvc.proxy.learning import BackgroundLearner
from tokensvc.proxy.relay import Relay, format_of
from tokensvc.proxy.upstreams import Upstream
from tokensvc.service.fitting import Fitting

PREFIX = "/proxy/"


class Proxy:
    def __init__(
        self,
        upstreams: Iterable[Upstream],
        learner: BackgroundLearner,
        fitting: Fitting,
        *,
        fit: bool,
        translate_errors: bool,
    ) -> None:
        self._upstreams = {upstream.name: (upstream, upstream.transport()) for upstream in upstreams}
        for upstream, _ in self._upstreams.values():
            fitting.read_stored_limits(upstream.gateway)
        self._learner, self._fitter = learner, Fitter(fitting, learner, fit)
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
        relay = Relay(caller, upstream.gateway, url, transport, self._learner, self._fitter, self._translate_errors)
        try:
            return await caller.unless_hung_up(relay.run())
        except TimeoutError:  # no reply begins before the whole body is read
            return await caller.answer(408, format.error_reply(408, f"the body sent to tokensvc {TOO_SLOW}"))

    async def close(self) -> None:
        await self._fitter.close()
        for _, transport in self._upstreams.values():
            await transport.aclose()
        await asyncio.to_thread(self._learner.close)
