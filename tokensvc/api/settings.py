"""How a server process is set up. The command line fills this in and hands it to each worker."""

from msgspec import Struct


class Settings(Struct, frozen=True):
    database: str | None
    inflation: float
    token: str | None
    count_token: str | None
