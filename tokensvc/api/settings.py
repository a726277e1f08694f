"""How a server process is set up. The command line fills this in and hands it to each worker."""

from ipaddress import ip_address

from msgspec import Struct


class Settings(Struct, frozen=True):
    database: str | None = None
    inflation: float = 1.5
    token: str | None = None
    count_token: str | None = None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
