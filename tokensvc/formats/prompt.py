"""The neutral form of a request. Free-form JSON is held as compact text, so a Prompt is shallow and hashable."""

import hashlib
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

ToolChoice = Literal["auto", "none", "required"]
Thinking = Literal["default", "off", "light", "on"]
MediaKind = Literal["image", "document", "audio", "video"]

_encode = msgspec.msgpack.Encoder().encode


class _Digested(Struct, frozen=True, gc=False, tag=True, array_like=True):
    """Stored digests hold the class's name and its fields in order, so neither can change."""


class Call(_Digested, frozen=True):
    id: str
    name: str
    arguments: str


class Result(_Digested, frozen=True):
    call_id: str
    name: str  # of the tool, when the request shows it
    parts: tuple["Part", ...]
    parallel: bool = False  # its call was one of several in a message


class Reasoning(_Digested, frozen=True):
    text: str
    encrypted: str = ""  # a signature or ciphertext from which the provider restores the real reasoning


class Media(_Digested, frozen=True):
    kind: MediaKind
    data: str  # base64; empty when the body only points at the content
    reference: str = ""  # a URL or file id
    detail: str = ""


class Unknown(_Digested, frozen=True):
    """A block with no counting rule, such as the result of a tool that the provider ran."""

    kind: str
    json: str


Part = str | Call | Result | Reasoning | Media | Unknown
Parts = tuple[Part, ...]


class Message(Struct, frozen=True, gc=False):
    role: str  # system, developer, user, assistant or tool
    parts: tuple[Part, ...]
    index: int | None  # in the wire list; None for system text that has a field of its own
    name: str = ""

    @property
    def is_instruction(self) -> bool:
        return self.role in ("system", "developer")


class Tool(_Digested, frozen=True):
    """A function, a response schema, or a tool that the provider defines."""

    name: str
    description: str = ""
    schema: str = ""
    returns: str = ""  # the schema of the result
    deferred: bool = False  # left out of the prompt until a tool search finds it
    builtin: str = ""  # the provider's type for a tool of its own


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


def digest_of(content: object) -> bytes:
    """Recognizes content without keeping it. Digests are stored, so the encoding can never change."""
    try:
        encoded = _encode(content)
    except UnicodeEncodeError:  # a lone surrogate
        encoded = ascii(content).encode()
    return hashlib.sha256(encoded).digest()[:16]


def arranged(prompt: Prompt) -> Prompt:
    """Split off the leading system messages, and tell each result about the call that it answers."""
    system: list[Message] = []
    rest: list[Message] = []
    called: dict[str, tuple[str, bool]] = {}
    for message in prompt.messages:
        kinds = list(map(type, message.parts))
        if Call in kinds:
            parallel = kinds.count(Call) > 1
            called.update((part.id, (part.name, parallel)) for part in message.parts if isinstance(part, Call))
        if Result in kinds:
            message = replace(message, parts=tuple([_linked(part, called) for part in message.parts]))
        (system if not rest and message.is_instruction else rest).append(message)
    return replace(prompt, system=tuple(system), messages=tuple(rest))


def system_message(parts: Parts) -> tuple[Message, ...]:
    """For system text that has a field of its own."""
    return (Message("system", parts, None),) if parts else ()


def _linked(part: Part, called: dict[str, tuple[str, bool]]) -> Part:
    if not isinstance(part, Result) or part.call_id not in called:
        return part
    name, parallel = called[part.call_id]
    return Result(part.call_id, part.name or name, part.parts, parallel)
