"""Read agents' settings files. One that cannot be read might name the gateway, so it is never passed over."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import dotenv.parser
import json5

from tokensvc.agents.launch import Launch, NotProxiedError

Settings = dict[str, Any]

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::-([^}]*))?\}")


def read_settings(path: Path, parse: Callable[[str], object] = json5.loads) -> Settings:
    """Empty if there is no such file. By default it is JSON that may have comments."""
    try:
        text = path.read_text("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise NotProxiedError(f"{path} cannot be read ({cause}). Mend that file.") from None
    return parse_settings(text, str(path), parse)


def parse_settings(text: str, source: str, parse: Callable[[str], object] = json5.loads) -> Settings:
    try:
        settings = parse(text) if text.strip() else {}
    except (ValueError, RecursionError):  # the message could quote a key
        settings = None
    if not isinstance(settings, dict):
        raise NotProxiedError(f"{source} is not valid, so the URL in it is not known. Mend it.")
    return settings


def read_dotenv(path: Path | None) -> Settings:
    """As Node's dotenv reads it: `NAME: value` is allowed, and nothing is expanded."""

    def parse(text: str) -> Settings:
        text = re.sub(r"(?m)^(\s*(?:export\s+)?\w+): ", r"\1=", text)
        assignments = dotenv.parser.parse_stream(io.StringIO(text))
        return {each.key: each.value for each in assignments if each.key and each.value is not None}

    return read_settings(path, parse) if path else {}


def merged(layers: Iterable[Settings]) -> Settings:
    """A later layer wins, key by key."""

    def merge(lower: Any, upper: Any) -> Any:
        if not (isinstance(lower, dict) and isinstance(upper, dict)):
            return upper
        return lower | {key: merge(lower.get(key), value) for key, value in upper.items()}

    return dict(reduce(merge, layers, {}))


def section(settings: object, *keys: str) -> Settings:
    """The table under these keys, or an empty one."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def expanded(value: object, environment: Mapping[str, str]) -> str:
    """With `$NAME`, `${NAME}` and `${NAME:-default}` filled in."""
    return _VARIABLE.sub(lambda found: environment.get(found[1] or found[2], found[3] or found[0]), str(value or ""))


def folders_up(folder: Path, to_repository: bool = False) -> list[Path]:
    """The folder and its parents, nearest first."""
    folders = [folder, *folder.parents]
    top = next((each for each in folders if to_repository and (each / ".git").exists()), folders[-1])
    return folders[: folders.index(top) + 1]


def system_folder(linux: str, macos: str, windows: str) -> Path:
    return Path({"darwin": f"/Library/Application Support/{macos}", "win32": windows}.get(sys.platform, linux))


def is_trusted(folder: Path, rules_file: Path) -> bool | None:
    """By the longest rule in the `trustedFolders.json` of Gemini CLI or Qwen Code. None if no rule holds."""
    for path, rule in sorted(read_settings(rules_file, json.loads).items(), key=lambda each: -len(each[0])):
        if folder.is_relative_to((Path(path).parent if rule == "TRUST_PARENT" else Path(path)).resolve()):
            return rule in ("TRUST_FOLDER", "TRUST_PARENT")
    return None


def require_no_sandbox(launch: Launch, settings: Settings, variable: str | None) -> None:
    """For Gemini CLI and Qwen Code, which can start themselves again in a container."""
    sandbox = variable or section(settings, "tools").get("sandbox")
    is_on = sandbox.get("enabled") if isinstance(sandbox, dict) else sandbox not in (None, False, "false", "0")
    if is_on or launch.has_flag("--sandbox", "-s"):
        raise NotProxiedError("its sandbox cannot reach a proxy on this machine. Turn that off to use tokensvc.")
