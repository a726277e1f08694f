"""Start real agents, unmodified, in a scratch home. They call home, so this needs a network that has only loopback."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.agents.gateway import DONE, PROMPT, Gateway

_PROGRAMS = Path(__file__).parents[2] / "tests/agents/node_modules/.bin"
KEY = "dummy-key"


class Program(NamedTuple):
    """`files` names the gateway in the agent's own settings, as companies do, and `variables` in its environment."""

    command: tuple[str, ...]
    model: str
    files: Callable[[str], dict[str, str]]
    variables: Callable[[str], dict[str, str]]


def _opencode_settings(url: str) -> dict[str, str]:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": KEY},
        "models": {"qwen3-coder": {}},
    }
    settings = json.dumps({"model": "acme/qwen3-coder", "provider": {"acme": provider}})
    return {".config/opencode/opencode.jsonc": f"// The company's gateway\n{settings}"}


PROGRAMS = {
    "Claude Code": Program(
        ("claude", "--allowedTools=Bash", "--model", "claude-sonnet-4-5", "--print"),
        "claude-sonnet-4-5",
        lambda url: {".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})},
        lambda url: {"ANTHROPIC_BASE_URL": url},
    ),
    "Codex": Program(
        ("codex", "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--model", "gpt-5.5"),
        "gpt-5.5",
        lambda url: {
            ".codex/config.toml": 'model_provider = "acme"\n[model_providers.acme]\n'
            f'name = "Acme"\nbase_url = "{url}/v1"\nenv_key = "CODEX_API_KEY"\n'
        },
        lambda url: {"OPENAI_BASE_URL": f"{url}/v1"},
    ),
    "opencode": Program(
        ("opencode", "run"),
        "qwen3-coder",
        _opencode_settings,
        lambda url: {
            "ANTHROPIC_BASE_URL": f"{url}/v1",
            "OPENCODE_CONFIG_CONTENT": json.dumps({"model": "anthropic/claude-sonnet-4-5"}),
        },
    ),
    "Gemini CLI": Program(
        ("gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt"),
        "gemini-2.5-pro",
        lambda url: {".gemini/.env": f"GOOGLE_GEMINI_BASE_URL={url}\n"},
        lambda url: {"GOOGLE_GEMINI_BASE_URL": url},
    ),
    "Qwen Code": Program(
        ("qwen", "--yolo", "--auth-type", "openai", "--model", "qwen3-coder-plus", "--prompt"),
        "qwen3-coder-plus",
        lambda url: {".qwen/.env": f"OPENAI_BASE_URL={url}/v1\n"},
        lambda url: {"OPENAI_BASE_URL": f"{url}/v1"},
    ),
}


class Result(NamedTuple):
    finished: bool
    output: str
    errors: str


class Home:
    """One user's machine: a home folder, a project in it, and tokensvc's database."""

    def __init__(self, folder: Path, gateway: Gateway) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("the agents must not reach a network; start this through .ci/agents")
        self.folder, self.project, self.database = folder / "home", folder / "home/project", folder / "tokensvc.db"
        self.gateway = gateway
        self.project.mkdir(parents=True)
        gateway.task.write_parts(self.project)
        # On a busy machine, their pseudo-terminal loses some of a command's output.
        shell = {"tools": {"shell": {"enableInteractiveShell": False}}}
        sign_in = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        self.write({".gemini/settings.json": json.dumps(shell | sign_in), ".qwen/settings.json": json.dumps(shell)})
        self.environment = {
            "HOME": str(self.folder),
            "PATH": f"{_PROGRAMS}:{os.environ['PATH']}",
            **dict.fromkeys(("CODEX_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY),
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
            "OPENCODE_DISABLE_MODELS_FETCH": "true",
            "npm_config_offline": "true",
        }

    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text, "utf-8")

    def run(self, command: Sequence[str], options: Sequence[str] | None = ()) -> Result:
        """Through `tokensvc run` with these options, or with None by itself."""
        self.gateway.start_again()
        ours = [sys.executable, "-m", "tokensvc", "run", "--database", str(self.database), *(options or ()), "--"]
        process = subprocess.run(
            [*([] if options is None else ours), *command, PROMPT],
            env=self.environment,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        finished = process.returncode == 0 and DONE in process.stdout and self.gateway.saw_every_part
        return Result(finished, process.stdout, process.stderr)
