"""What an agent's module provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tokensvc.agents.launch import Launch


class Agent(ABC):
    name: str  # as it is stored
    title: str  # as its users know it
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
