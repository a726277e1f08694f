"""Give a request's body a time to arrive in, so that a stalled upload holds nothing for ever."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

SECONDS_PER_MIB = 20
TOO_SLOW = f"did not arrive in time; each MiB has {SECONDS_PER_MIB} seconds"


class ReadDeadline:
    """Only the wait for the caller counts: an upstream that is slow to take a body is not the caller's fault."""

    def __init__(self, receive: Callable[[], Awaitable[Any]]) -> None:
        self._receive = receive
        self._bytes, self._waited = 0, 0.0

    async def receive(self) -> Any:
        """The next ASGI event, or TimeoutError."""
        started = monotonic()
        async with asyncio.timeout(SECONDS_PER_MIB - self._waited):
            event = await self._receive()
        whole_mibs, self._bytes = divmod(self._bytes + len(event.get("body", b"")), 2**20)
        self._waited = 0.0 if whole_mibs else self._waited + monotonic() - started
        return event
