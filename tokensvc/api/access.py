"""Who may call what. Each endpoint states its `access`; one that does not needs the full token."""

from hmac import compare_digest
from typing import Literal
from urllib.parse import urlsplit

from litestar.exceptions import NotAuthorizedException, PermissionDeniedException

from tokensvc.proxy.calls import TOKEN_HEADER
from tokensvc.schemas.validation import is_loopback

Access = Literal["public", "read", "write"]

# Besides `Authorization: Bearer`, the headers in which Anthropic's, Google's and Azure's SDKs send a key.
_KEY_HEADERS = (b"x-api-key", b"x-goog-api-key", b"api-key")


class AccessControl:
    def __init__(self, token: str | None, count_token: str | None) -> None:
        self._token = token.encode() if token else None
        self._count_token = count_token.encode() if count_token else None
        self._last_good_host = b"localhost"

    def check(self, headers: dict[bytes, bytes], access: Access) -> None:
        host = headers.get(b"host", b"localhost")
        # Without a token, a web page could point a name of its own at this machine and pass for the same origin.
        if self._token is None and host != self._last_good_host:
            if not is_loopback(_host_name(host)):
                raise PermissionDeniedException("Host: without a token, only loopback names are served")
            self._last_good_host = host
        origin = headers.get(b"origin")
        if origin is not None:
            own_hosts = (host, headers.get(b"x-forwarded-host", host))
            if origin.partition(b"://")[2].lower() not in map(bytes.lower, own_hosts):
                raise PermissionDeniedException("Origin: pages from other sites may not call this service")
        if self._token is not None and access != "public":
            self._check_token(headers, self._token, access)

    def check_proxied(self, headers: dict[bytes, bytes]) -> None:
        """The usual headers hold the upstream's key. A proxied call teaches, so it needs the full token."""
        self.check(headers, "public")
        if self._token is None or compare_digest(offered := headers.get(TOKEN_HEADER.encode(), b""), self._token):
            return
        if self._count_token is not None and compare_digest(offered, self._count_token):
            raise PermissionDeniedException("X-Tokensvc-Token: the count-only token cannot use the proxy")
        raise NotAuthorizedException(f"X-Tokensvc-Token: {'the token is wrong' if offered else 'a token is required'}")

    def _check_token(self, headers: dict[bytes, bytes], token: bytes, access: Access) -> None:
        scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
        offered = [headers[name] for name in _KEY_HEADERS if name in headers]
        if scheme.lower() == b"bearer":
            offered.append(bearer.strip())
        if any(compare_digest(each, token) for each in offered):
            return
        if self._count_token is None or not any(compare_digest(each, self._count_token) for each in offered):
            cause = "the token is wrong" if offered else "a token is required; send it as `Bearer TOKEN`"
            raise NotAuthorizedException(f"Authorization: {cause}", headers={"WWW-Authenticate": "Bearer"})
        if access == "write":
            raise PermissionDeniedException("Authorization: the count-only token cannot write")


def _host_name(host: bytes) -> str:
    try:
        return urlsplit("//" + host.decode("latin-1")).hostname or ""
    except ValueError:
        return ""
