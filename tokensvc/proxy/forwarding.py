"""Forward /proxy/NAME/REST to an upstream's URL/REST."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from tokensvc.agents import agent_calling
from tokensvc.agents.agent import ProxiedAgent
from tokensvc.errors import InvalidInputError
from tokensvc.feedback.exchange import keys_in
from tokensvc.proxy.deadline import TOO_SLOW
from tokensvc.proxy.downstream import Downstream
from tokensvc.proxy.edits import Fitting
from tokensvc.proxy.fitting import Fitter
from tokensvc.proxy.learning import BackgroundLearner
from tokensvc.proxy.relay import Relay, format_of
from tokensvc.proxy.upstreams import Upstream

PREFIX = "/proxy/"


class AgentOnly:
    """Admits one agent's calls, and calls with a key that it has used.

    The agent's child processes inherit the variable that points at the proxy. It beats their own `.env` files, whose
    keys and prompts would then go to a host that nobody named for them.
    """

    def __init__(self, agent: ProxiedAgent) -> None:
        self.agent = agent
        self._keys: set[str] = set()

    def admits(self, headers: Mapping[str, str]) -> bool:
        keys = set(keys_in(headers))
        if agent_calling(headers) is self.agent:
            self._keys |= keys
            return True
        return bool(keys) and keys <= self._keys


class Proxy:
    def __init__(
        self,
        upstreams: Iterable[Upstream],
        learner: BackgroundLearner,
        fitting: Fitting,
        *,
        fit: bool,
        translate_errors: bool,
        only_for: ProxiedAgent | None = None,
    ) -> None:
        self._upstreams = {upstream.name: (upstream, upstream.transport()) for upstream in upstreams}
        for upstream, _ in self._upstreams.values():
            fitting.read_stored_limits(upstream.gateway)
        self._learner, self._fitter = learner, Fitter(fitting, learner, fit)
        self._translate_errors = translate_errors
        self._only = AgentOnly(only_for) if only_for else None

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
        if self._only and (caller.has_body or keys_in(caller.headers)) and not self._only.admits(caller.headers):
            message = (
                f"a program that {self._only.agent.title} started inherited its base URL, which beats a `.env` file. "
                f"Its call was not sent to {upstream.url}. Export the base-URL variable before `tokensvc run`."
            )
            self._learner.warn(message)
            return await caller.answer(403, format.error_reply(403, f"tokensvc: {message}"))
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
