"""What an agent's module provides."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from tokensvc.agents.launch import Launch


class Agent(ABC):
    """One whose logs are read."""

    name: str  # as it is stored
    title: str  # as its users know it
    log_reader: str  # a `LogReader`, as `module:class`, so that only the commands that read logs import it

    @abstractmethod
    def usual_logs(self) -> list[Path]:
        """The files and folders in which it keeps its sessions. They need not exist, and hold no credentials."""


class ProxiedAgent(Agent):
    """One that `run` can also start."""

    program: str
    user_agent: str  # how that header begins, in lower case
    summary_wording: str  # a pattern for the last message of its request for a summary

    @abstractmethod
    def prepare(self, launch: Launch) -> None:
        """Point it at the proxy, and tell it its window. Raises NotProxiedError if its URL is not certain.

        The URL is replaced by the weakest setting that beats the one which named it. Then a setting that was
        overlooked sends the calls past the proxy, and never to another host.
        """

    @abstractmethod
    def setting_for(self, model: str, tokens: int) -> str:
        """What a user does so that it works with a window of this size, as a clause that starts with a verb."""

    def session(self, headers: Mapping[str, str]) -> str | None:
        """A subagent has a name of its own."""
        return None

    def parent(self, headers: Mapping[str, str]) -> str | None:
        """The session that started this subagent."""
        return None


def folder_in(variable: str, default: str | Path) -> Path:
    """The folder that a variable names, or else one that is relative to the user's home."""
    return Path(os.environ[variable]).expanduser() if os.environ.get(variable) else Path.home() / default
