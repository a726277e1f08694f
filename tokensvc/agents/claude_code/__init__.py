"""Claude Code. The `env` of its settings files beats the environment, and `--settings` all but the managed ones."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tokensvc.agents.agent import ProxiedAgent, folder_in
from tokensvc.agents.launch import Launch, NotProxiedError
from tokensvc.agents.settings import Settings, folders_up, merged, parse_settings, read_settings, section, system_folder

_OWN_URL = "https://api.anthropic.com"
_ALIASES = ("default", "best", "fable", "opus", "opusplan", "sonnet", "haiku")
_WINDOW, _OTHER_MODELS_WINDOW = "CLAUDE_CODE_AUTO_COMPACT_WINDOW", "CLAUDE_CODE_MAX_CONTEXT_TOKENS"
_TRIGGER_PERCENT = "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE"
# It raises a smaller window to this. An earlier trigger is then a percentage of what the reply's reserve leaves.
_MIN_WINDOW, _REPLY_TOKENS = 100_000, 20_000
_TRIGGER_BELOW_WINDOW = 33_000
_TRIGGER_SHARE = 0.85  # of a small window, which leaves room for the request for a summary
_USUAL_FIXED_TOKENS = 22_000
# It quits if its window fills up again within three steps of a summary, three times in a row.
_MIN_WORKING_TOKENS = 30_000


class ClaudeCode(ProxiedAgent):
    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    user_agent = "claude-cli/"
    summary_wording = r"a <summary> block|create a detailed summary of the conversation"
    log_reader = "tokensvc.agents.claude_code.log:ClaudeCodeReader"

    def usual_logs(self) -> list[Path]:
        homes = folder_in("CLAUDE_CONFIG_DIR", ".claude"), folder_in("XDG_CONFIG_HOME", ".config") / "claude"
        # The folders also hold saved tool output, which could be anything.
        return sorted({file for home in homes for file in home.glob("projects/**/*.jsonl*")})

    def session(self, headers: Mapping[str, str]) -> str | None:
        session, subagent = headers.get("x-claude-code-session-id"), headers.get("x-claude-code-agent-id")
        return f"{session}:{subagent}" if session and subagent else session

    def parent(self, headers: Mapping[str, str]) -> str | None:
        session, subagent = headers.get("x-claude-code-session-id"), headers.get("x-claude-code-parent-agent-id")
        if not (session and headers.get("x-claude-code-agent-id")):
            return None
        return f"{session}:{subagent}" if subagent else session

    def setting_for(self, model: str, tokens: int) -> str:
        if "claude" in model:
            return f"choose the model as {model}[1m], and set {_WINDOW}={tokens}"
        return f"set {_OTHER_MODELS_WINDOW}={tokens}"

    def prepare(self, launch: Launch) -> None:
        own, project, flag, managed = _read_layers(launch)
        settings = merged([own, project, flag, managed])
        from_files = {name: str(value) for name, value in section(settings, "env").items()}
        environment = {**launch.given, **from_files}
        variable = _url_variable(environment)
        if variable in section(managed, "env") or "forceLoginGatewayUrl" in managed:
            raise NotProxiedError("its managed settings name the gateway, and nothing overrides those.")
        if variable in section(project, "env") and not _trusts_project(launch):
            raise NotProxiedError("this folder's settings name the gateway. Start it once by itself, and trust them.")
        if environment.get("CLAUDE_CODE_CLIENT_CERT"):
            raise NotProxiedError("the proxy cannot present its client certificate. `tokensvc import` its sessions.")
        launch.require_same_connection(environment)
        url = environment.get(variable, "").strip() or _OWN_URL
        if variable in from_files:
            redirected = merged([flag, {"env": {variable: launch.proxied(url, variable)}}])
            launch.replace_option(["--settings"], launch.scratch_file("claude-settings.json", redirected))
        elif environment.get(variable, "").strip():
            launch.redirect(variable, url)
        else:
            launch.redirect_default(variable, url)
        if "CLAUDE_ENV_FILE" not in from_files:
            _hide_proxy_from_commands(launch, variable, environment.get(variable))
        _tell_window(launch, url, settings, environment)


def _read_layers(launch: Launch) -> tuple[Settings, Settings, Settings, Settings]:
    """The user's settings, the project's, those of `--settings`, and the managed ones."""
    sources = launch.option("--setting-sources")
    folder = Path.cwd()
    user_file = launch.path("CLAUDE_CONFIG_DIR", launch.home / ".claude") / "settings.json"

    def read(source: str, *paths: Path) -> Settings:
        is_used = not launch.has_flag("--restricted") and (sources is None or source in sources)
        return merged(read_settings(path, json.loads) for path in paths if is_used)

    own = merged([{"env": section(_state(launch), "env")}, read("user", user_file)])
    shared = [path for path in [folder / ".claude/settings.json"] if path != user_file]
    local = [each / ".claude/settings.local.json" for each in (folder, _checkout(folder, launch.home))]
    managed = system_folder("/etc/claude-code", "ClaudeCode", r"C:\Program Files\ClaudeCode")
    managed_files = [managed / "managed-settings.json", *sorted(managed.glob("managed-settings.d/*.json"))]
    return (
        own,
        merged([read("project", *shared), read("local", *local)]),
        _flag_settings(launch.option("--settings") or "{}"),
        merged(read_settings(path, json.loads) for path in managed_files),
    )


def _checkout(folder: Path, home: Path) -> Path:
    """Where it keeps the local settings of a whole repository. A worktree has those of the main checkout."""
    top = folders_up(folder, to_repository=True)[-1]
    with suppress(OSError, UnicodeError):
        own = top / (top / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
        top = (own / (own / "commondir").read_text("utf-8").strip()).resolve().parent
    return top if (top / ".git").exists() and top != home.resolve() else folder


def _flag_settings(given: str) -> Settings:
    if given.lstrip().startswith("{"):
        return parse_settings(given, "--settings", json.loads)
    settings = read_settings(Path(given), json.loads)
    # Such a rule is relative to its file, so a copy of the file would allow and deny other paths.
    if not Path(given).is_file() or re.search(r"\(/(?!/)", json.dumps(settings.get("permissions"))):
        raise NotProxiedError(f"{given} is missing, or has rules that hold only in its folder. Pass it as JSON text.")
    return settings


def _state(launch: Launch) -> Settings:
    return read_settings(launch.path("CLAUDE_CONFIG_DIR", launch.home) / ".claude.json", json.loads)


def _trusts_project(launch: Launch) -> bool:
    projects = section(_state(launch), "projects")
    accepted = (section(projects, each.as_posix()).get("hasTrustDialogAccepted") for each in folders_up(Path.cwd()))
    return launch.has_flag("--print", "-p") or any(accepted)


def _url_variable(environment: Mapping[str, str]) -> str:
    def is_on(name: str) -> bool:
        return environment.get(name, "").lower() in ("1", "true", "yes", "on")

    cloud = next((each for each in ("BEDROCK", "VERTEX", "FOUNDRY") if is_on(f"CLAUDE_CODE_USE_{each}")), None)
    if cloud is None:
        return "ANTHROPIC_BASE_URL"
    is_signed = not (is_on("CLAUDE_CODE_SKIP_BEDROCK_AUTH") or environment.get("AWS_BEARER_TOKEN_BEDROCK"))
    if cloud == "BEDROCK" and is_signed:
        raise NotProxiedError("calls that are signed for AWS fail behind a proxy. Set AWS_BEARER_TOKEN_BEDROCK.")
    if not environment.get(variable := f"ANTHROPIC_{cloud}_BASE_URL"):
        raise NotProxiedError(f"it uses {cloud.title()}, at a URL that it builds itself. Set {variable} to that URL.")
    return variable


def _hide_proxy_from_commands(launch: Launch, variable: str, url: str | None) -> None:
    """A script that the agent runs may have a gateway of its own in a `.env` file, which our variable would beat."""
    lines = [f"export {variable}={shlex.quote(url)}" if url else f"unset {variable}"]
    if users := launch.given.get("CLAUDE_ENV_FILE"):
        lines.append(f"[ ! -f {shlex.quote(users)} ] || . {shlex.quote(users)}")
    launch.variables["CLAUDE_ENV_FILE"] = launch.scratch_file("claude-env.sh", "\n".join(lines))


def _tell_window(launch: Launch, url: str, settings: Settings, environment: Mapping[str, str]) -> None:
    is_set = any(name in environment for name in (_WINDOW, _OTHER_MODELS_WINDOW, _TRIGGER_PERCENT))
    if is_set or "autoCompactWindow" in settings or launch.option("--autocompact"):
        return
    model = str(launch.option("--model") or environment.get("ANTHROPIC_MODEL") or settings.get("model") or "default")
    model = model.removesuffix("[1m]")
    model = environment.get(f"ANTHROPIC_DEFAULT_{model.upper()}_MODEL", model).removesuffix("[1m]")
    window = launch.window(url, None, model.removeprefix("default")) if model in _ALIASES else launch.window(url, model)
    if window is None:
        return
    tokens = max(window.max_input_tokens, _MIN_WINDOW)
    trigger = min(tokens - _TRIGGER_BELOW_WINDOW, _TRIGGER_SHARE * window.max_input_tokens)
    if window.has_room(trigger, _USUAL_FIXED_TOKENS, _MIN_WORKING_TOKENS):
        launch.told_window = window.max_input_tokens
        launch.variables |= dict.fromkeys((_WINDOW, _OTHER_MODELS_WINDOW), str(tokens))
        if window.max_input_tokens < _MIN_WINDOW:
            launch.variables[_TRIGGER_PERCENT] = str(int(100 * trigger / (tokens - _REPLY_TOKENS)))
