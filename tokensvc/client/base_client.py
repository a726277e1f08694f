"""What the two clients share."""

from typing import TypeVar

from tokensvc.client.connection import Connection
from tokensvc.client.outbox import Outbox
from tokensvc.client.tap import attach

HttpClient = TypeVar("HttpClient")


class BaseClient:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        gateway: str | None = None,
        client: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        """`url` defaults to $TOKENSVC_URL, then to http://127.0.0.1:8787, and `token` to $TOKENSVC_TOKEN.

        `gateway` and `client` go with every call that names none. `client` defaults to a label of this instance's own.
        """
        self._connection = Connection.of(url, token, gateway, client, timeout)
        self._outbox = Outbox(self._connection)
        self._connect()

    def wrap(self, http_client: HttpClient) -> HttpClient:
        """Have an SDK's HTTP client, sync or async, report usage and overflow errors in the background. Returns it."""
        attach(http_client, self._outbox.submit)
        return http_client

    def _connect(self) -> None:
        raise NotImplementedError
