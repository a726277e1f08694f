"""The neutral form of a request. Free-form JSON is held as compact text, so a Prompt is shallow and hashable."""

from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tokensvc.formats.digests import Digested, Layout, digest_of

ToolChoice = Literal["auto", "none", "required"]
Thinking = Literal["default", "off", "light", "on"]
MediaKind = Literal["image", "document", "audio", "video"]

ALL_TURNS = 2**31

_TOOL_FIELDS = ("name", "description", "schema", "returns", "deferred", "builtin")
_TOOL, _TOOL_WITH_NOTES = Layout("Tool", _TOOL_FIELDS), Layout("ToolWithNotes", (*_TOOL_FIELDS, "notes"))
_MEDIA_FIELDS = ("kind", "data", "reference", "detail")
_MEDIA, _TIMED_MEDIA = Layout("Media", _MEDIA_FIELDS), Layout("TimedMedia", (*_MEDIA_FIELDS, "timing"))


class Call(Digested, frozen=True):
    id: str
    name: str
    arguments: str

    layout = Layout("Call", ("id", "name", "arguments"))


class Result(Digested, frozen=True):
    call_id: str
    name: str  # of the tool, when the request shows it
    parts: tuple["Part", ...]
    parallel: bool = False  # its call was one of several in a message

    layout = Layout("Result", ("call_id", "name", "parts", "parallel"))


class Reasoning(Digested, frozen=True):
    text: str
    encrypted: str = ""  # a signature or ciphertext from which the provider restores the real reasoning

    layout = Layout("Reasoning", ("text", "encrypted"))


class Timing(Digested, frozen=True):
    """What a request says about a recording's length and sampling. 0 stands for "not said"."""

    start: float = 0  # seconds
    end: float = 0
    frames_per_second: float = 0
    bytes_per_second: float = 0  # of raw audio, which has no header

    layout = Layout("Timing", ("start", "end", "frames_per_second", "bytes_per_second"))


class Media(Digested, frozen=True):
    kind: MediaKind
    data: str  # base64; empty when the body only points at the content
    reference: str = ""  # a URL or file id
    detail: str = ""
    timing: Timing | None = None

    @property
    def layout(self) -> Layout:
        return _TIMED_MEDIA if self.timing else _MEDIA


class RawBlock(Digested, frozen=True):
    """A block that is kept as its JSON. `raw_blocks.py` tells what it holds."""

    kind: str
    json: str

    layout = Layout("Unknown", ("kind", "json"))


class Unread(Struct, frozen=True, gc=False):
    """Content under a key that no reader knows."""

    path: str
    json: str


Part = str | Call | Result | Reasoning | Media | RawBlock
Parts = tuple[Part, ...]


class Message(Struct, frozen=True, dict=True):
    role: str  # system, developer, user, assistant or tool
    parts: tuple[Part, ...]
    index: int | None  # in the wire list; None for system text that has a field of its own
    name: str = ""
    tools: tuple["Tool", ...] = ()  # that it adds to the prompt, or that a tool search loaded
    unread: tuple[Unread, ...] = ()
    is_summary: bool = False  # it holds the provider's own summary of what came before
    is_ignored: bool = False  # the provider leaves it out of the prompt

    @cached_property
    def digest(self) -> bytes:
        """The same wherever it stands, whatever its cache marks, and however its text is spelled."""
        return digest_of((self.role, self.name, self.parts))

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer")


class Tool(Digested, frozen=True):
    """A function, a response schema, or a tool that the provider defines."""

    name: str
    description: str = ""
    schema: str = ""
    returns: str = ""  # the schema of the result
    deferred: bool = False  # left out of the prompt until a tool search finds it
    builtin: str = ""  # the provider's type for a tool of its own
    notes: str = ""  # more that the model sees, such as examples or a grammar

    @property
    def layout(self) -> Layout:
        return _TOOL_WITH_NOTES if self.notes else _TOOL


class Clearing(Struct, frozen=True, gc=False):
    """The request asks the provider to clear old tool results, once both triggers are passed."""

    trigger_tokens: int
    trigger_calls: int
    kept_results: int
    min_tokens: int  # nothing is cleared if that would free less
    spared_tools: tuple[str, ...]


class Prompt(Struct, frozen=True, gc=False):
    format: str
    messages: tuple[Message, ...]
    system: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()
    response_schema: Tool | None = None
    reserved_output: int | None = None
    tool_choice: ToolChoice = "auto"
    forced_tool: str = ""  # the one tool that the model must call
    thinking: Thinking = "default"  # "light" is a low or adaptive effort
    media_detail: str = ""  # for media that name none of their own
    held_by: str = ""  # the field that points at input stored on the provider's side
    context_window: int | None = None  # when the request itself sets it
    reasoning_turns: int | None = None  # how many of the newest turns keep their reasoning, when the request says
    cites: bool = False  # citations are on
    runs_several_passes: bool = False  # the model reads the prompt more than once, and usage adds them up
    clearing: Clearing | None = None
    unread: tuple[Unread, ...] = ()  # outside the messages

    @property
    def uses_tools(self) -> bool:
        """Whether it has tools or their results, as an agent's steps do and its requests for a title do not."""
        return bool(self.tools) or any(Result in map(type, each.parts) or each.tools for each in self.messages)

    @property
    def all_unread(self) -> list[Unread]:
        return [*self.unread, *(entry for message in self.messages for entry in message.unread)]


def arranged(prompt: Prompt) -> Prompt:
    """Split off the leading system messages with their tools, and tell each result about the call that it answers."""
    has_results = Result in {type(part) for message in prompt.messages for part in message.parts}
    messages = tuple(_with_linked_results(prompt.messages)) if has_results else prompt.messages
    system = list(takewhile(lambda message: message.is_instruction, messages))
    tools = (*prompt.tools, *(tool for message in system for tool in message.tools))
    unread = (*prompt.unread, *(entry for message in system for entry in message.unread))
    shown = (message for message in system if not message.is_ignored)
    texts = tuple(message for message in shown if not message.tools or str in map(type, message.parts))
    return replace(prompt, system=texts, messages=messages[len(system) :], tools=tools, unread=unread)


def system_message(parts: Parts) -> tuple[Message, ...]:
    """For system text that has a field of its own."""
    return (Message("system", parts, None),) if parts else ()


def _with_linked_results(messages: tuple[Message, ...]) -> Iterator[Message]:
    called: dict[str, tuple[str, bool]] = {}
    for message in messages:
        kinds = list(map(type, message.parts))
        if Call in kinds:
            parallel = kinds.count(Call) > 1
            called.update((part.id, (part.name, parallel)) for part in message.parts if isinstance(part, Call))
        if Result in kinds:
            message = replace(message, parts=tuple([_linked(part, called) for part in message.parts]))
        yield message


def _linked(part: Part, called: dict[str, tuple[str, bool]]) -> Part:
    if not isinstance(part, Result) or part.call_id not in called:
        return part
    name, parallel = called[part.call_id]
    return Result(part.call_id, part.name or name, part.parts, parallel)
