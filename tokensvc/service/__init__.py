"""TokenService, the work behind its methods, the routes held in memory, and the one write path."""

from tokensvc.service.token_service import TokenService

__all__ = ["TokenService"]
