"""A command that is about to start, and the changes that send its calls through the proxy."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from tokensvc.errors import TokensvcError

# SDKs take their base URLs from these.
URL_VARIABLES = (
    "ANTHROPIC_BASE_URL",
    "OPENAI_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
    "OPENAI_API_BASE",
    "ANTHROPIC_VERTEX_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
)
# The proxy makes the connection, and has these only from the user's own environment.
_CONNECTION_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "SSL_CERT_FILE")
# With less than this between its fixed prompt and its trigger, an agent summarizes every few steps. Fitting loses less.
MIN_WORKING_TOKENS = 16_000


class NotProxiedError(TokensvcError):
    """The command's calls cannot be redirected. The message gives the cause and the remedy."""


class Window(NamedTuple):
    """A route's limit, as the gateway or the user gave it."""

    max_input_tokens: int
    fixed_tokens: int  # the system text, tools and offset of this agent's last session there, or 0

    def has_room(self, trigger: float, usual_fixed_tokens: int, needed: int = MIN_WORKING_TOKENS) -> bool:
        """Whether an agent that summarizes at `trigger` tokens can work."""
        return trigger - (self.fixed_tokens or usual_fixed_tokens) >= needed


class WindowFinder(Protocol):
    def __call__(self, url: str, model: str | None, alias: str = "") -> Window | None:
        """With no `model`, for the one that the agent last used there, if its id holds `alias`."""


@dataclass
class Launch:
    command: list[str]
    given: Mapping[str, str]  # the user's environment
    scratch: Path  # a private folder that lasts as long as the command
    proxied: Callable[[str, str], str]  # from a URL and the name of its setting, to its place behind the proxy
    window: WindowFinder
    variables: dict[str, str] = field(default_factory=dict)  # what changes in the environment
    told_window: int | None = None
    assumes_url: bool = False  # a variable that the user did not set now stands for the provider's own URL

    @property
    def home(self) -> Path:
        return Path(self.given.get("HOME") or Path.home())

    def path(self, variable: str, default: Path) -> Path:
        return Path(self.given[variable]).expanduser() if self.given.get(variable) else default

    def redirect(self, variable: str, url: str) -> None:
        self.variables[variable] = self.proxied(url, variable)

    def redirect_default(self, variable: str, own_url: str) -> None:
        self.redirect(variable, own_url)
        self.assumes_url = True

    def redirect_set_variables(self, names: Sequence[str] = URL_VARIABLES) -> None:
        """One that is not set stays so: the command may have its real URL in a file, which the variable would beat."""
        for name in names:
            if url := self.given.get(name, "").strip():
                self.redirect(name, url)

    def require_same_connection(self, environment: Mapping[str, str]) -> None:
        """`environment` is the agent's, with what its own files add."""
        for name, value in environment.items():
            if name.upper() in _CONNECTION_VARIABLES and value != self.given.get(name, ""):
                raise NotProxiedError(f"its own files give it {name}. Move that variable to your shell.")

    def options(self, *names: str) -> dict[int, str]:
        """Each value that the command gives to an option, by the position of the argument that ends with it."""
        found = {}
        for position, argument in enumerate(self._arguments, 1):
            name, equals, value = argument.partition("=")
            if self.command[position - 1] in names:
                found[position] = argument
            elif equals and name in names and name.startswith("--"):
                found[position] = value
            elif argument[:2] in names and argument[2:]:
                found[position] = argument[2:].removeprefix("=")
        return found

    def option(self, *names: str) -> str | None:
        return next(reversed(self.options(*names).values()), None)

    def replace_option(self, names: Sequence[str], value: str) -> None:
        """Or add it, if the command does not have it."""
        if not (given := self.options(*names)):
            self.command[1:1] = [names[0], value]
        for position, old in given.items():
            self.command[position] = self.command[position].removesuffix(old) + value

    def has_flag(self, *names: str) -> bool:
        return any(argument in names for argument in self._arguments)

    def scratch_file(self, name: str, content: object) -> str:
        """Content that is no string is written as JSON."""
        (self.scratch / name).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return str(self.scratch / name)

    @property
    def _arguments(self) -> list[str]:
        return self.command[1 : self.command.index("--") if "--" in self.command else None]
