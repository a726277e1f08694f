"""The URLs that one `tokensvc run` puts behind its proxy."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from tokensvc.proxy.forwarding import PREFIX
from tokensvc.proxy.upstreams import Upstream, base_url
from tokensvc.schemas.validation import valid_name

# Tells a nested run which URLs are the proxy's, and marks the processes that depend on it.
RUN_VARIABLE = "TOKENSVC_RUN"

_PROVIDERS = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "generativelanguage.googleapis.com": "google",
}


class Redirects:
    def __init__(self, proxy_url: str, gateway: str | None, environment: Mapping[str, str]) -> None:
        self._proxy_url, self._given = proxy_url, environment
        self._gateway = gateway and valid_name(gateway, "--gateway")
        self._upstreams: dict[str, Upstream] = {}  # by their URLs behind the proxy
        self._outer: dict[str, Upstream] = {}
        with suppress(msgspec.DecodeError):
            self._outer = msgspec.json.decode(environment.get(RUN_VARIABLE, "{}"), type=dict[str, Upstream])

    @property
    def upstreams(self) -> list[Upstream]:
        return list(self._upstreams.values())

    def proxied(self, url: str, setting: str) -> str:
        """The path stays at the end of the new URL, as some agents go by it."""
        origin, path, gateway = self._parts(url, setting)
        known = (name for name, each in self._upstreams.items() if each.url == origin)
        name = str(len(self._upstreams) + 1)
        place = next(known, f"{self._proxy_url}{PREFIX}{name}")
        self._upstreams.setdefault(place, Upstream(name, origin, gateway))
        return place + path

    def gateway_of(self, url: str) -> str:
        return self._parts(url, "the base URL")[2]

    def variables(self) -> dict[str, str]:
        variables = {RUN_VARIABLE: msgspec.json.encode(self._outer | self._upstreams).decode()}
        # A company's proxy cannot reach this machine's loopback.
        direct = self._given.get("no_proxy") or self._given.get("NO_PROXY")
        if direct != "*" and any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in self._given):
            variables["no_proxy"] = variables["NO_PROXY"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
        return variables

    def _parts(self, text: str, setting: str) -> tuple[str, str, str]:
        """The origin, path and gateway label. An outer run's proxy is passed by, or both would store each call."""
        label = None
        for place, upstream in self._outer.items():
            if f"{text}/".startswith(f"{place}/"):
                text, label = upstream.url + text.removeprefix(place), upstream.gateway
        url = base_url(text, setting)
        host = url.netloc.decode()
        path = url.raw_path.decode() if url.path != "/" or text.endswith("/") else ""
        return f"{url.scheme}://{host}", path, self._gateway or label or _PROVIDERS.get(url.host, host)
