"""Call a running tokensvc, and have the `openai` and `anthropic` SDKs report to it."""

from tokensvc.client.asynchronous import AsyncTokenClient
from tokensvc.client.connection import ServiceError
from tokensvc.client.synchronous import TokenClient

__all__ = ["AsyncTokenClient", "ServiceError", "TokenClient"]
