"""Gemini CLI. Its URL is a variable, from the environment or else from the first `.env` file that it finds."""

from pathlib import Path

from tokensvc.agents.agent import ProxiedAgent, folder_in
from tokensvc.agents.launch import Launch, NotProxiedError
from tokensvc.agents.settings import (
    Settings,
    folders_up,
    is_trusted,
    merged,
    read_dotenv,
    read_settings,
    require_no_sandbox,
    section,
    system_folder,
)

_OWN_URL = "https://generativelanguage.googleapis.com"
_BUILT_IN_WINDOW = 1_048_576
_TRIGGER_SHARE = 0.8


class GeminiCli(ProxiedAgent):
    name = "gemini-cli"
    title = "Gemini CLI"
    program = "gemini"
    user_agent = "geminicli"
    summary_wording = r"generate (?:the|a new) (?:updated )?<state_snapshot>"
    log_reader = "tokensvc.agents.gemini_cli.log:GeminiCliReader"

    def usual_logs(self) -> list[Path]:
        return sorted(folder_in("GEMINI_CLI_HOME", "").glob(".gemini/tmp/*/chats"))

    def setting_for(self, model: str, tokens: int) -> str:
        share = min(_TRIGGER_SHARE * tokens / _BUILT_IN_WINDOW, _TRIGGER_SHARE)
        return f"set model.compressionThreshold to {share:.2f} in its settings.json"

    def prepare(self, launch: Launch) -> None:
        """It is told no window, as its only setting for that is in the user's own files."""
        home, folder = launch.path("GEMINI_CLI_HOME", launch.home), Path.cwd()
        system = system_folder("/etc/gemini-cli", "GeminiCli", r"C:\ProgramData\gemini-cli") / "settings.json"
        own = read_settings(home / ".gemini/settings.json")
        managed = read_settings(launch.path("GEMINI_CLI_SYSTEM_SETTINGS_PATH", system))
        trusted = _trusts(launch, merged([own, managed]), home)
        settings = merged([own, read_settings(folder / ".gemini/settings.json") if trusted else {}, managed])
        skips_local = launch.has_flag("--ignore-env") or section(settings, "advanced").get("ignoreLocalEnv")
        files = [
            path
            for each in (*folders_up(folder), home)
            for path in (each / ".gemini/.env", each / ".env")
            if path.is_file() and not (skips_local and path.parent == each != home)
        ]
        environment = {**read_dotenv(files[0] if files and trusted else None), **launch.given}
        require_no_sandbox(launch, settings, environment.get("GEMINI_SANDBOX"))
        launch.require_same_connection(environment)

        method = section(settings, "security", "auth").get("selectedType")
        is_vertex = method == "vertex-ai" or (not method and environment.get("GOOGLE_GENAI_USE_VERTEXAI") == "true")
        variable = "GOOGLE_VERTEX_BASE_URL" if is_vertex else "GOOGLE_GEMINI_BASE_URL"
        if method and method not in ("gemini-api-key", "vertex-ai", "gateway"):
            raise NotProxiedError(
                "it is signed in with Google. Choose an API key in /auth, or `tokensvc import` its log."
            )
        if url := environment.get(variable, "").strip():
            return launch.redirect(variable, url)
        # Whether it reads such a file depends on a trust that it may yet be given.
        if unread := next((path for path in files if not trusted and variable in read_dotenv(path)), None):
            raise NotProxiedError(f"it may not trust this folder, and so not read {unread}. Export {variable}.")
        # With no method chosen, the variable would make it take itself to be behind a gateway.
        if method != "gemini-api-key":
            raise NotProxiedError(f"its URL is not known. Choose an API key in /auth, or set {variable}.")
        return launch.redirect_default(variable, _OWN_URL)


def _trusts(launch: Launch, settings: Settings, home: Path) -> bool:
    stated = "true" if launch.has_flag("--skip-trust") else launch.given.get("GEMINI_CLI_TRUST_WORKSPACE")
    if stated == "false" or launch.given.get("GEMINI_RESTRICTED_MODE") == "true":
        return False
    if stated == "true" or section(settings, "security", "folderTrust").get("enabled") is False:
        return True
    rules = launch.path("GEMINI_CLI_TRUSTED_FOLDERS_PATH", home / ".gemini/trustedFolders.json")
    return bool(is_trusted(Path.cwd(), rules))
