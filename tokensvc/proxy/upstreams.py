"""The servers that calls are forwarded to."""

import os
import re
import ssl
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote_to_bytes
from urllib.request import getproxies, proxy_bypass

import httpx2
from msgspec import Struct

from tokensvc.errors import InvalidInputError
from tokensvc.schemas.validation import is_loopback

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
# Servers commonly close an idle connection after 5 seconds, and a call that met the closing would be lost.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)


class Upstream(Struct, frozen=True):
    """`name` is its place under /proxy/, and `gateway` the label of its routes."""

    name: str
    url: str
    gateway: str

    def url_of(self, path: bytes, query: bytes) -> httpx2.URL:
        """The caller gives only a path under the upstream's own, never a host."""
        if b".." in re.split(rb"[/\\;]", unquote_to_bytes(path)):
            raise InvalidInputError("path", "must not hold `..`")
        base = httpx2.URL(self.url)
        target = (base.raw_path.rstrip(b"/") + path or b"/") + (b"?" + query if query else b"")
        try:
            return base.copy_with(raw_path=target)
        except (httpx2.InvalidURL, UnicodeError):
            raise InvalidInputError("path", "is not valid in a URL") from None

    def transport(self) -> httpx2.AsyncHTTPTransport:
        """A bare transport, as a client would add headers, keep cookies and log URLs, which can hold keys."""
        url, proxies = httpx2.URL(self.url), getproxies()
        is_direct = is_loopback(url.host) or proxy_bypass(url.host)
        proxy = None if is_direct else proxies.get(url.scheme) or proxies.get("all")
        certificates = _trusted_certificates()
        try:
            return httpx2.AsyncHTTPTransport(verify=certificates, limits=_LIMITS, proxy=proxy)
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise InvalidInputError(f"{url.scheme.upper()}_PROXY", "must be an http:// or https:// URL") from None


def _trusted_certificates() -> ssl.SSLContext:
    """With those that the agents are given for a company's gateway. They too go on if such a file is of no use."""
    try:
        context = httpx2.create_ssl_context()
    except OSError:
        raise InvalidInputError("SSL_CERT_FILE", "must name a file of PEM certificates") from None
    for path in filter(None, map(os.environ.get, ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"))):
        with suppress(OSError):
            context.load_verify_locations(path)
    return context


def parse_upstreams(options: Iterable[str]) -> list[Upstream]:
    """Each option is NAME=URL."""
    upstreams: dict[str, Upstream] = {}
    for option in options:
        name, equals, url = option.partition("=")
        if not equals or not _NAME.fullmatch(name):
            raise InvalidInputError("--upstream", "expected NAME=URL, with letters, digits, `.`, `_` and `-` in NAME")
        if name in upstreams:
            raise InvalidInputError("--upstream", f"{name} is given twice")
        upstreams[name] = Upstream(name, str(base_url(url, f"--upstream {name}")), name)
    return list(upstreams.values())


def base_url(text: str, field: str) -> httpx2.URL:
    """Errors do not quote it, as it may hold a key."""
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise InvalidInputError(field, "must be an http:// or https:// URL")
    if url.userinfo or url.query or url.fragment:
        raise InvalidInputError(field, "must hold no password, query or fragment; callers send their own keys")
    return url
