"""All that is particular to one coding agent. To add one, write its package and list it in `AGENTS`."""

from collections.abc import Mapping
from pathlib import Path

from tokensvc.agents.agent import Agent, ProxiedAgent
from tokensvc.agents.claude_code import ClaudeCode
from tokensvc.agents.codex import Codex
from tokensvc.agents.gemini_cli import GeminiCli
from tokensvc.agents.opencode import Opencode
from tokensvc.agents.pi import Pi
from tokensvc.agents.qwen_code import QwenCode

AGENTS: tuple[Agent, ...] = (ClaudeCode(), Codex(), Opencode(), GeminiCli(), QwenCode(), Pi())
_PROXIED = [agent for agent in AGENTS if isinstance(agent, ProxiedAgent)]


def agent_started_by(program: str) -> ProxiedAgent | None:
    return next((agent for agent in _PROXIED if Path(program).stem == agent.program), None)


def agent_calling(headers: Mapping[str, str]) -> ProxiedAgent | None:
    user_agent = headers.get("user-agent", "").lower()
    return next((agent for agent in _PROXIED if user_agent.startswith(agent.user_agent)), None)


def session_in(headers: Mapping[str, str]) -> str | None:
    """The session or subagent that a call's headers name. Other programs often send `X-Session-Id`."""
    named = (agent.session(headers) for agent in _PROXIED)
    return next(filter(None, named), None) or headers.get("x-session-id") or None


def parent_in(headers: Mapping[str, str]) -> str | None:
    return next(filter(None, (agent.parent(headers) for agent in _PROXIED)), None)
