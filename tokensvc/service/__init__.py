"""The use cases. Each is a function of a `Store`, which HTTP, the proxy, import and `TokenService` all call."""

from tokensvc.service.token_service import TokenService

__all__ = ["TokenService"]
