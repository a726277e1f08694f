"""The neutral form of a request. Free-form JSON is held as compact text, so a Prompt is shallow and hashable."""

from typing import Literal

from msgspec import Struct

Format = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "vscode"]
ToolChoice = Literal["auto", "none", "required"]
Thinking = Literal["default", "off", "light", "on"]
MediaKind = Literal["image", "document", "audio", "video"]


class _Node(Struct, frozen=True, gc=False, tag=True, array_like=True):
    """Tagged, so that parts of different kinds never encode to the same bytes."""


class Call(_Node, frozen=True):
    id: str
    name: str
    arguments: str


class Result(_Node, frozen=True):
    call_id: str
    name: str  # of the tool, when the request shows it
    parts: tuple["Part", ...]
    parallel: bool = False  # its call was one of several in a message


class Reasoning(_Node, frozen=True):
    text: str
    encrypted: str = ""  # a signature or ciphertext from which the provider restores the real reasoning


class Media(_Node, frozen=True):
    kind: MediaKind
    data: str  # base64; empty when the body only points at the content
    reference: str = ""  # a URL or file id
    detail: str = ""


class Unknown(_Node, frozen=True):
    """A block with no counting rule, such as the result of a tool that the provider ran."""

    kind: str
    json: str


Part = str | Call | Result | Reasoning | Media | Unknown


class Message(Struct, frozen=True, gc=False):
    role: str  # system, developer, user, assistant or tool
    parts: tuple[Part, ...]
    index: int | None  # in the wire list; None for system text that has a field of its own
    name: str = ""


class Tool(_Node, frozen=True):
    """A function, a response schema, or a tool that the provider defines."""

    name: str
    description: str = ""
    schema: str = ""
    returns: str = ""  # the schema of the result
    deferred: bool = False  # left out of the prompt until a tool search finds it
    builtin: str = ""  # the provider's type for a tool of its own


class Prompt(Struct, frozen=True, gc=False):
    format: Format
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
