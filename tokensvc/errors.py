"""Every error that tokensvc raises on purpose."""


class TokensvcError(Exception):
    """Base of the errors below. The message is meant for the user."""


class InvalidInputError(TokensvcError, ValueError):
    """The caller sent something that cannot be used. `field` is a path such as `request.messages[2].content`."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(field, cause)
        self.field = field
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}"


class NotFoundError(TokensvcError, LookupError):
    """Nothing is stored under that name."""


class StorageError(TokensvcError):
    """The database cannot be used now. Repeat the call: an `id` makes a report count once, should it have landed."""


class ContentionError(StorageError):
    """Others kept one route or conversation busy. The rest of the database may be well."""


class BusyError(TokensvcError):
    """The service has too much work waiting. Nothing was done, so repeat the call in a moment."""
