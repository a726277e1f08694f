"""Point a command at the proxy, through the variables from which SDKs and agents take their base URLs."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from tokensvc.proxy.forwarding import PREFIX
from tokensvc.proxy.upstreams import Upstream, base_url
from tokensvc.schemas.validation import valid_name

# With the provider's name and own URL. One without them is redirected only if it is set.
_VARIABLES: dict[str, tuple[str, str] | None] = {
    "ANTHROPIC_BASE_URL": ("anthropic", "https://api.anthropic.com"),
    "OPENAI_BASE_URL": ("openai", "https://api.openai.com/v1"),
    "GOOGLE_GEMINI_BASE_URL": ("google", "https://generativelanguage.googleapis.com"),
    "OPENAI_API_BASE": None,
    "ANTHROPIC_VERTEX_BASE_URL": None,
    "GOOGLE_VERTEX_BASE_URL": None,
}


def upstreams_for(command: Sequence[str], environment: Mapping[str, str], gateway: str | None) -> list[Upstream]:
    """Each is named after its variable."""
    given = {name: value for name, value in environment.items() if name in _VARIABLES and value.strip()}
    if "OPENAI_API_BASE" in given:
        # Programs that read both prefer the newer name, which must not send their key to OpenAI instead.
        given.setdefault("OPENAI_BASE_URL", given["OPENAI_API_BASE"])
    if Path(command[0]).stem == "opencode":
        # Its SDK expects the version in the base URL, where Anthropic's own adds it to each path.
        given.setdefault("ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1")
    upstreams = []
    for variable, provider in _VARIABLES.items():
        name, own_url = provider or ("", "")
        if text := given.get(variable, own_url):
            url = base_url(text, variable)
            label = name if own_url and url.host == base_url(own_url, variable).host else url.netloc.decode()
            upstreams.append(Upstream(variable.lower(), str(url), valid_name(gateway or label, "--gateway")))
    return upstreams


def pointed_at(proxy_url: str, upstreams: Iterable[Upstream], environment: Mapping[str, str]) -> dict[str, str]:
    changed = {upstream.name.upper(): f"{proxy_url}{PREFIX}{upstream.name}" for upstream in upstreams}
    # A company's proxy cannot reach this machine's loopback.
    direct = environment.get("no_proxy") or environment.get("NO_PROXY")
    if direct != "*" and any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environment):
        changed["no_proxy"] = changed["NO_PROXY"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    return {**environment, **changed}


def with_settings(command: Sequence[str], proxy_url: str, environment: Mapping[str, str]) -> list[str]:
    """Codex reads no variable. Its own URL depends on how the user signed in, so only one that they named is used."""
    if Path(command[0]).stem == "codex" and environment.get("OPENAI_BASE_URL", "").strip():
        return [command[0], "--config", f"openai_base_url={proxy_url}{PREFIX}openai_base_url", *command[1:]]
    return list(command)
