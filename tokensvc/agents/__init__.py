"""All that is particular to one coding agent. To add one, write its module and list it in `AGENTS`."""

from collections.abc import Mapping
from pathlib import Path

from tokensvc.agents.agent import Agent
from tokensvc.agents.claude_code import ClaudeCode
from tokensvc.agents.codex import Codex
from tokensvc.agents.gemini_cli import GeminiCli
from tokensvc.agents.opencode import Opencode
from tokensvc.agents.qwen_code import QwenCode

AGENTS: tuple[Agent, ...] = (ClaudeCode(), Codex(), Opencode(), GeminiCli(), QwenCode())


def agent_started_by(program: str) -> Agent | None:
    return next((agent for agent in AGENTS if Path(program).stem == agent.program), None)


def agent_calling(headers: Mapping[str, str]) -> Agent | None:
    user_agent = headers.get("user-agent", "").lower()
    return next((agent for agent in AGENTS if user_agent.startswith(agent.user_agent)), None)


def session_in(headers: Mapping[str, str]) -> str | None:
    """The session or subagent that a call's headers name. Other programs often send `X-Session-Id`."""
    named = (agent.session(headers) for agent in AGENTS)
    return next(filter(None, named), None) or headers.get("x-session-id") or None
