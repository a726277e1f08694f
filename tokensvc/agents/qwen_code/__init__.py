"""Qwen Code. Its URL is the first of: the model's `modelProviders` entry, a flag, a variable, and a setting."""

from collections.abc import Mapping
from pathlib import Path

from tokensvc.agents.agent import ProxiedAgent, folder_in
from tokensvc.agents.launch import Launch, NotProxiedError
from tokensvc.agents.settings import (
    Settings,
    expanded,
    folders_up,
    is_trusted,
    merged,
    read_dotenv,
    read_settings,
    require_no_sandbox,
    section,
    system_folder,
)

_SYSTEM_SETTINGS, _SYSTEM_DEFAULTS = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_URL_FLAG = ("--openai-base-url", "--openaiBaseUrl")
# Older releases summarize at 70% of the window, and newer ones this far below it.
_TRIGGER_SHARE, _TRIGGER_BELOW_WINDOW = 0.7, 33_000
_USUAL_FIXED_TOKENS = 20_000


class QwenCode(ProxiedAgent):
    name = "qwen-code"
    title = "Qwen Code"
    program = "qwen"
    user_agent = "qwencode/"
    summary_wording = r"(?:generate|produce) the <state_snapshot>"
    log_reader = "tokensvc.agents.qwen_code.log:QwenCodeReader"

    def usual_logs(self) -> list[Path]:
        return sorted(folder_in("QWEN_RUNTIME_DIR", folder_in("QWEN_HOME", ".qwen")).glob("projects/*/chats"))

    def setting_for(self, model: str, tokens: int) -> str:
        return f"set generationConfig.contextWindowSize to {tokens} for this model in its settings.json"

    def prepare(self, launch: Launch) -> None:
        system = system_folder("/etc/qwen-code", "QwenCode", r"C:\ProgramData\qwen-code") / "settings.json"
        system = launch.path(_SYSTEM_SETTINGS, system)
        defaults = launch.path(_SYSTEM_DEFAULTS, system.with_name("system-defaults.json"))
        managed = read_settings(system)
        settings, environment = _read(launch, read_settings(defaults), managed)
        require_no_sandbox(launch, settings, environment.get("QWEN_SANDBOX"))
        _require_no_web_proxy(launch, settings, environment)
        launch.require_same_connection(environment)
        method = launch.option("--auth-type") or section(settings, "security", "auth").get("selectedType") or "openai"
        if method not in ("openai", "anthropic"):
            raise NotProxiedError(f"its sign-in method is {method}. Use an API key, with OPENAI_BASE_URL.")
        named = launch.option("--model", "-m") or section(settings, "model").get("name")
        model = expanded(named, environment) or environment.get(f"{method.upper()}_MODEL")

        # All entries are redirected, as the user can switch between them.
        ours: Settings = {}
        listed = section(settings, "modelProviders").get(method)
        entries = [dict(each) for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        entry = next((each for each in entries if each.get("id") == model), None)
        url = expanded(entry.get("baseUrl"), environment) if entry else None
        for each in entries:
            if each.get("baseUrl"):
                each["baseUrl"] = launch.proxied(expanded(each["baseUrl"], environment), "modelProviders")
                ours["modelProviders"] = {**settings["modelProviders"], method: entries}
        if not entry:
            url = _redirect(launch, f"{method.upper()}_BASE_URL", settings, environment, ours)
        if not url:
            raise NotProxiedError(f"its URL is not known. Set {method.upper()}_BASE_URL, or the model's baseUrl.")

        chosen = entry or section(settings, "model")
        if "contextWindowSize" not in section(chosen, "generationConfig") and (window := launch.window(url, model)):
            tokens = window.max_input_tokens
            if window.has_room(min(_TRIGGER_SHARE * tokens, tokens - _TRIGGER_BELOW_WINDOW), _USUAL_FIXED_TOKENS):
                launch.told_window = tokens
                target = entry or ours.setdefault("model", {})
                target["generationConfig"] = {**section(target, "generationConfig"), "contextWindowSize": tokens}
        if ours:
            launch.variables[_SYSTEM_SETTINGS] = launch.scratch_file("qwen-settings.json", merged([managed, ours]))
            launch.variables[_SYSTEM_DEFAULTS] = str(defaults)  # which is otherwise looked for beside that file


def _read(launch: Launch, defaults: Settings, managed: Settings) -> tuple[Settings, dict[str, str]]:
    """Its settings, and its environment once it has loaded the first `.env` file that it finds."""
    folder, own_folder = Path.cwd(), launch.path("QWEN_HOME", launch.home / ".qwen")
    own = read_settings(own_folder / "settings.json")
    checks_trust = section(merged([defaults, own, managed]), "security", "folderTrust").get("enabled")
    rules = launch.path("QWEN_CODE_TRUSTED_FOLDERS_PATH", own_folder / "trustedFolders.json")
    trusted = not checks_trust or is_trusted(folder, rules) is not False
    layers = [defaults, own, read_settings(folder / ".qwen/settings.json") if trusted else {}, managed]
    # This one key is replaced whole.
    providers: object = next((layer["modelProviders"] for layer in reversed(layers) if "modelProviders" in layer), {})
    settings = merged(layers) | {"modelProviders": providers}

    at_home = [own_folder / ".env", launch.home / ".qwen/.env", launch.home / ".env"]
    files = [
        path
        for each in (*(folders_up(folder) if trusted else ()), launch.home)
        for path in (at_home if each == launch.home else [each / ".qwen/.env", each / ".env"])
    ]
    from_settings = {name: expanded(value, launch.given) for name, value in section(settings, "env").items()}
    return settings, {**from_settings, **read_dotenv(next(filter(Path.is_file, files), None)), **launch.given}


def _require_no_web_proxy(launch: Launch, settings: Settings, environment: Mapping[str, str]) -> None:
    """It ignores NO_PROXY, so a company's proxy would get the calls that are meant for this machine."""
    variables = (value for name, value in environment.items() if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY"))
    if launch.option("--proxy") or settings.get("proxy") or any(variables):
        raise NotProxiedError("it sends even local calls to its HTTP proxy. Name that proxy in ALL_PROXY alone.")


def _redirect(launch: Launch, variable: str, settings: Settings, environment: Mapping[str, str], ours: Settings) -> str:
    """Gives the real URL, or nothing."""
    if url := launch.option(*_URL_FLAG):
        launch.replace_option(_URL_FLAG, launch.proxied(url, _URL_FLAG[0]))
    elif url := environment.get(variable, "").strip():
        launch.redirect(variable, url)
    elif url := expanded(section(settings, "security", "auth").get("baseUrl"), environment):
        ours["security"] = {"auth": {"baseUrl": launch.proxied(url, "security.auth.baseUrl")}}
    return url or ""
