"""Codex. It reads its URL from `config.toml`, which `--config` overrides."""

import json
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

from tokensvc.agents.agent import ProxiedAgent, folder_in
from tokensvc.agents.launch import Launch, NotProxiedError
from tokensvc.agents.settings import Settings, folders_up, merged, read_dotenv, read_settings, section

_CONFIG = ("--config", "-c")
_OWN_URL = "https://api.openai.com/v1"
_LOCAL_PORTS = {"ollama": 11434, "lmstudio": 1234}
_WINDOW_KEYS = ("model_context_window", "model_auto_compact_token_limit", "model_catalog_json")
_TRIGGER_SHARE = 0.9
_USUAL_FIXED_TOKENS = 10_000


class Codex(ProxiedAgent):
    name = "codex"
    title = "Codex"
    program = "codex"
    user_agent = "codex"
    summary_wording = "CONTEXT CHECKPOINT COMPACTION"
    log_reader = "tokensvc.agents.codex.log:CodexReader"

    def usual_logs(self) -> list[Path]:
        return [folder_in("CODEX_HOME", ".codex") / name for name in ("sessions", "archived_sessions")]

    def session(self, headers: Mapping[str, str]) -> str | None:
        """A subagent has its parent's `session-id`, but a thread of its own."""
        return headers.get("thread-id")

    def parent(self, headers: Mapping[str, str]) -> str | None:
        return headers.get("x-codex-parent-thread-id")

    def setting_for(self, model: str, tokens: int) -> str:
        return f"set model_context_window = {tokens} in its config.toml, with no model_auto_compact_token_limit"

    def prepare(self, launch: Launch) -> None:
        home = launch.path("CODEX_HOME", launch.home / ".codex")
        launch.require_same_connection(read_dotenv(home / ".env"))
        files = [Path("/etc/codex/config.toml")]
        files += [] if launch.has_flag("--ignore-user-config") else [home / "config.toml"]
        files += [home / f"{profile}.config.toml"] if (profile := launch.option("--profile", "-p")) else []
        own = merged(read_settings(path, tomllib.loads) for path in files)
        flags = merged(map(_as_settings, launch.options(*_CONFIG).values()))
        # Older releases keep profiles inside the file.
        own = merged([own, section(own, "profiles", profile or str(own.get("profile")))])
        settings = merged([own, flags])
        provider = str(settings.get("model_provider", "openai"))
        if launch.has_flag("--oss"):
            provider = str(launch.option("--local-provider") or settings.get("oss_provider"))

        if provider == "openai":
            # It asks this provider's server to write its summaries, which few gateways can, so it is told no window.
            url = _openai_url(launch, settings, home)
            return _override(launch, "openai_base_url", launch.proxied(url, "openai_base_url"))
        url = _redirect(launch, provider, settings)
        # A project's file cannot name a provider, but it can name the model and its window.
        folders = folders_up(Path(launch.option("--cd", "-C") or ".").resolve(), to_repository=True)
        project_files = [each / ".codex/config.toml" for each in reversed(folders) if each / ".codex" != home]
        settings = merged([own, *(read_settings(path, tomllib.loads) for path in project_files), flags])
        if any(key in settings for key in _WINDOW_KEYS):
            return None
        window = launch.window(url, launch.option("--model", "-m") or settings.get("model"))
        if window and window.has_room(_TRIGGER_SHARE * window.max_input_tokens, _USUAL_FIXED_TOKENS):
            launch.told_window = window.max_input_tokens
            _override(launch, "model_context_window", window.max_input_tokens)
        return None


def _openai_url(launch: Launch, settings: Settings, home: Path) -> str:
    """Without a setting, its URL depends on how the user signed in."""
    if url := settings.get("openai_base_url"):
        return str(url)
    saved = {} if launch.given.get("CODEX_API_KEY") else read_settings(home / "auth.json", json.loads)
    if saved.get("tokens"):
        raise NotProxiedError("it is signed in to ChatGPT. Use an API key, or `tokensvc import` its sessions.")
    # Only older releases read this variable. It may be another program's, so it gets no key but the one beside it.
    url = launch.given.get("OPENAI_BASE_URL", "").strip()
    is_saved_key_beside_it = saved.get("OPENAI_API_KEY") == launch.given.get("OPENAI_API_KEY", "")
    if url == _OWN_URL or (url and (launch.given.get("CODEX_API_KEY") or is_saved_key_beside_it)):
        return url
    raise NotProxiedError(f"its settings name no URL. Set openai_base_url in config.toml, to {_OWN_URL} for OpenAI.")


def _redirect(launch: Launch, provider: str, settings: Settings) -> str:
    """Gives the provider's real URL."""
    if provider in _LOCAL_PORTS:
        port = launch.given.get("CODEX_OSS_PORT") or _LOCAL_PORTS[provider]
        url = launch.given.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1"
        launch.redirect("CODEX_OSS_BASE_URL", url)
        return url
    key, entry = f"model_providers.{provider}.base_url", section(settings, "model_providers", provider)
    if not entry.get("base_url") or "." in provider:  # `--config` cannot spell such a key
        raise NotProxiedError("its provider's URL is not known. Name one with a base_url and no dot in its id.")
    if "aws" in entry:
        raise NotProxiedError("calls that are signed for AWS fail behind a proxy.")
    _override(launch, key, launch.proxied(str(entry["base_url"]), key))
    return str(entry["base_url"])


def _as_settings(option: str) -> Settings:
    """`a.b=value`, where a value that is no TOML is a string."""
    key, _, text = option.partition("=")
    value: Any = text.strip().strip("\"'")
    with suppress(tomllib.TOMLDecodeError):
        value = tomllib.loads(f"value = {text}")["value"]
    return dict(reduce(lambda inner, name: {name: inner}, reversed(key.strip().split(".")), value))


def _override(launch: Launch, key: str, value: str | int) -> None:
    """After the user's own, as the last one wins."""
    position = 1 + max(launch.options(*_CONFIG), default=0)
    launch.command[position:position] = ["--config", f"{key}={json.dumps(value)}"]
