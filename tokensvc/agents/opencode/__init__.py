"""opencode. Each provider has its own URL, and OPENCODE_CONFIG_CONTENT overrides its settings files."""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import json5

from tokensvc.agents.agent import ProxiedAgent, folder_in
from tokensvc.agents.launch import Launch, NotProxiedError
from tokensvc.agents.settings import Settings, folders_up, merged, parse_settings, read_settings, section, system_folder

_CONTENT = "OPENCODE_CONFIG_CONTENT"
# For the providers that it has built in: the variable that their SDK reads, its default, and the key's variable.
_BUILT_IN = {
    "anthropic": ("ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "openai": ("OPENAI_BASE_URL", "https://api.openai.com/v1", "OPENAI_API_KEY"),
}
_REFERENCE = re.compile(r"\{(env|file):([^}]+)\}")
_TRIGGER_SHARE, _MAX_RESERVED_TOKENS = 0.8, 20_000
_USUAL_FIXED_TOKENS = 10_000
# A window cannot be set without the longest reply. The first is its own default, and the second suits any model.
_OUTPUT_OF_OWN_MODEL, _OUTPUT_IF_UNLISTED = 32_000, 8_192


class Opencode(ProxiedAgent):
    name = "opencode"
    title = "opencode"
    program = "opencode"
    user_agent = "opencode/"
    summary_wording = r"(?s)<conversation>.*</conversation>"
    log_reader = "tokensvc.agents.opencode.log:OpencodeReader"

    def usual_logs(self) -> list[Path]:
        return sorted((folder_in("XDG_DATA_HOME", ".local/share") / "opencode").glob("opencode*.db"))

    def session(self, headers: Mapping[str, str]) -> str | None:
        return headers.get("x-opencode-session-id")

    def parent(self, headers: Mapping[str, str]) -> str | None:
        return headers.get("x-opencode-parent-session-id")

    def setting_for(self, model: str, tokens: int) -> str:
        return f"set this model's limit.context to {tokens} in opencode.json"

    def prepare(self, launch: Launch) -> None:
        text = launch.given.get(_CONTENT, "")
        content = parse_settings(text, _CONTENT, partial(_parse, launch, Path.cwd()))
        managed = _read(launch, [system_folder("/etc/opencode", "opencode", r"C:\ProgramData\opencode")])
        settings = merged([_read_files(launch), content, managed])
        ours: list[Settings] = []
        urls = {}
        may_be_moved = _has_other_sources(launch, settings)
        for provider in {**_BUILT_IN, **section(settings, "provider")}.keys() - section(managed, "provider").keys():
            if url := _redirect(launch, provider, section(settings, "provider", provider), may_be_moved, ours):
                urls[provider] = url

        provider, _, model = str(launch.option("--model", "-m") or settings.get("model") or "").partition("/")
        if not urls or (provider and provider not in urls):
            name = provider or "NAME"
            raise NotProxiedError(f"its provider's URL is not known. Set provider.{name}.options.baseURL to it.")
        if provider:
            ours.append(_window_settings(launch, settings, provider, model, urls[provider]))
        # Its references stay as they are, or the keys that they stand for would be in the environment.
        launch.variables[_CONTENT] = json.dumps(merged([parse_settings(text, _CONTENT), *ours]))


def _redirect(launch: Launch, provider: str, entry: Settings, may_be_moved: bool, ours: list[Settings]) -> str | None:
    """Gives the provider's real URL, if it is known."""
    url, source = section(entry, "options").get("baseURL"), f"provider.{provider}.options.baseURL"
    has_other_urls = any(section(model, "provider").get("api") for model in section(entry, "models").values())
    if not url and not has_other_urls and not may_be_moved:
        url = entry.get("api")
    if not url and not has_other_urls and provider in _BUILT_IN and not entry.keys() & {"npm", "api"}:
        variable, own_url, key = _BUILT_IN[provider]
        if launch.given.get(variable, "").strip():
            launch.redirect_set_variables([variable])
            return launch.given[variable].strip()
        url = own_url if not may_be_moved and _calls_own_url(launch, provider, entry, key) else None
    # It fills in `${NAME}` itself, and signs Bedrock's calls for their host.
    if not url or "${" in str(url) or "bedrock" in f"{provider} {entry.get('npm')}":
        return None
    ours.append({"provider": {provider: {"options": {"baseURL": launch.proxied(str(url), source)}}}})
    return str(url)


def _has_other_sources(launch: Launch, settings: Settings) -> bool:
    """A plugin or a company's own list of models can give a provider a URL, which our `baseURL` would beat."""
    folders = [_own_folder(launch), *_folders(launch)]
    has_plugins = "plugin" in settings or any(any(each.glob("plugin*/*.[jt]s")) for each in folders)
    return bool(has_plugins or launch.given.get("OPENCODE_MODELS_URL") or launch.given.get("OPENCODE_MODELS_PATH"))


def _calls_own_url(launch: Launch, provider: str, entry: Settings, key: str) -> bool:
    """A subscription has another host, and an organization that the user signed in to may serve other settings."""
    data = launch.path("XDG_DATA_HOME", launch.home / ".local/share") / "opencode"
    kinds = {name: section(each).get("type") for name, each in read_settings(data / "auth.json").items()}
    has_key = launch.given.get(key) or section(entry, "options").get("apiKey") or kinds.get(provider) == "api"
    return bool(has_key) and kinds.get(provider) != "oauth" and "wellknown" not in kinds.values()


def _window_settings(launch: Launch, settings: Settings, provider: str, model: str, url: str) -> Settings:
    entry = section(settings, "provider", provider, "models", model)
    if "limit" in entry or "reserved" in section(settings, "compaction"):
        return {}
    window = launch.window(url, str(entry.get("id", model)))
    if window is None or not window.has_room(_TRIGGER_SHARE * window.max_input_tokens, _USUAL_FIXED_TOKENS):
        return {}
    tokens = launch.told_window = window.max_input_tokens
    catalog = read_settings(launch.path("XDG_CACHE_HOME", launch.home / ".cache") / "opencode/models.json", json.loads)
    output = section(catalog, provider, "models", model, "limit").get("output") or (
        _OUTPUT_OF_OWN_MODEL if "npm" in section(settings, "provider", provider) else _OUTPUT_IF_UNLISTED
    )
    limit = {"context": tokens, "input": tokens, "output": output}
    reserved = min(round((1 - _TRIGGER_SHARE) * tokens), _MAX_RESERVED_TOKENS)
    return {"provider": {provider: {"models": {model: {"limit": limit}}}}, "compaction": {"reserved": reserved}}


def _read_files(launch: Launch) -> Settings:
    own = _own_folder(launch)
    named = [_read_file(launch, Path(path))] if (path := launch.given.get("OPENCODE_CONFIG")) else []
    layers = [_read_file(launch, own / "config.json"), _read(launch, [own]), *named, _read(launch, _folders(launch))]
    return merged(layers)


def _own_folder(launch: Launch) -> Path:
    return launch.path("XDG_CONFIG_HOME", launch.home / ".config") / "opencode"


def _folders(launch: Launch) -> list[Path]:
    """Those whose settings beat the user's own, weakest first."""
    skips_project = launch.given.get("OPENCODE_DISABLE_PROJECT_CONFIG", "").lower() in ("1", "true")
    project = [] if skips_project else folders_up(_project_folder(launch), to_repository=True)
    # Unlike the project's own files, of the `.opencode` folders the outermost wins.
    folders = [*reversed(project), *(each / ".opencode" for each in (*project, launch.home))]
    return folders + ([Path(extra)] if (extra := launch.given.get("OPENCODE_CONFIG_DIR")) else [])


def _project_folder(launch: Launch) -> Path:
    """`opencode run` takes it as `--dir`, and the terminal interface as an argument."""
    is_interface = not launch.has_flag("run", "serve", "acp", "web")
    values = launch.options("--prompt", "--agent", "--model", "-m", "--session", "-s").keys()
    arguments = [each for position, each in enumerate(launch.command) if position and position not in values]
    named = next((each for each in arguments if is_interface and Path(each).is_dir()), None)
    return Path(launch.option("--dir") or named or ".").resolve()


def _read(launch: Launch, folders: list[Path]) -> Settings:
    return merged(_read_file(launch, each / name) for each in folders for name in ("opencode.json", "opencode.jsonc"))


def _read_file(launch: Launch, path: Path) -> Settings:
    return read_settings(path, partial(_parse, launch, path.parent))


def _parse(launch: Launch, folder: Path, text: str) -> object:
    """With `{env:NAME}` and `{file:PATH}` filled in."""

    def value(found: re.Match[str]) -> str:
        if found[1] == "env":
            return launch.given.get(found[2], "")
        path = folder / Path(found[2]).expanduser()
        return json.dumps(path.read_text("utf-8").strip())[1:-1] if path.is_file() else ""

    return json5.loads(_REFERENCE.sub(value, text))
