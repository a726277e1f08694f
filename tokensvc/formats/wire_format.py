"""What a wire format provides. The defaults suit a list of messages with a `role` and a `content`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.json import encode
from msgspec.structs import replace

from tokensvc.formats.prompt import Call, Media, Message, Prompt, Result
from tokensvc.formats.reading import Json, Node, lowered, objects_in, plain_keys, value_at

_TEXT_TYPES = ("text", "input_text", "output_text", None)
# Keys that are no part of the prompt, wherever in any format they stand.
_LABELS = """
    annotations cache_control caller citations created_at filename finish_reason id index logprobs media_type metadata
    mime_type model prompt_cache_breakpoint role status stop_reason stop_sequence timestamp type usage uuid
"""


class Outline(NamedTuple):
    """What detection goes by, gathered in one pass."""

    body: Json  # empty for a bare list of messages
    messages: list[Json]
    message_keys: set[str]
    block_keys: set[str]
    block_types: set[str]
    is_lone_message: bool = False

    @classmethod
    def of(cls, body: Json, listed: object) -> "Outline":
        messages = objects_in(listed)
        lists = [message.get("content") or message.get("parts") for message in messages]
        blocks = [block for content in lists if type(content) is not str for block in objects_in(content)]
        types = {kind for block in blocks if isinstance(kind := block.get("type"), str)}
        return cls(body, messages, set().union(*messages), set().union(*blocks), types)


class UsageNames(NamedTuple):
    """Names in a usage report, with spaces between and the preferred first. A dot steps into an object."""

    input: str = ""
    output: str = ""
    cache_read: str = ""
    cache_write: str = ""
    total: str = ""
    holders: str = ""  # keys of a reply that hold its usage object


class ToolLinks(NamedTuple):
    """The ids, or else names, of the calls that a message makes and of those that it answers."""

    calls: list[str]
    answers: list[str]


class Excess(NamedTuple):
    """The sizes in an overflow error, as far as it gave them."""

    input: int | None
    limit: int | None
    output: int | None


class WireFormat(ABC):
    """Methods that edit take a message as the caller sent it, and never change it in place."""

    name: str
    list_key = "messages"
    request_keys: tuple[str, ...] = ("messages",)  # any of these at its top makes a body a request
    model_key = "model"
    settings = ""  # keys outside the messages that are no part of the prompt, with spaces between
    labels = ""  # the same, inside the messages
    cache_settings = ""  # paths of the settings that break the prompt cache when they change
    output_settings = ""  # paths of the settings that reserve tokens for the reply
    window_setting = ""  # the path of a setting with which a request chooses its own window
    call_path = ""  # a pattern for the end of the URL's path; a group `model` names the model
    count_path = ""  # the same, for the provider's own count endpoint
    usage_names = UsageNames()
    why_no_usage = "the reply held no usage, or was cut off before it"
    own_overflow = ""  # a pattern for an error that is in the provider's own words; empty if agents know none
    plain_roles: tuple[str, ...] = ()  # in these, a message of only a role and a string is no more than that text
    system_is_a_message = False  # so an editor counts it among the messages
    reply_spans_messages = False  # one reply is several entries of the list, which must stay together
    needs_alternation = False  # two replies in a row are refused

    # Detecting

    def holds_input(self, body: Json) -> bool:
        """Whether the body could be in this format."""
        return any(key in body for key in self.request_keys)

    @abstractmethod
    def recognizes(self, outline: Outline) -> bool:
        """Whether it shows something that no format later in the registry has."""

    # Reading

    def list_key_in(self, body: Json) -> str:
        return self.list_key

    @cached_property
    def known_labels(self) -> frozenset[str]:
        return frozenset(plain_keys(f"{_LABELS} {self.labels}"))

    def node(self, value: object, path: str) -> Node:
        return Node(value, path)

    @abstractmethod
    def read_request(self, body: Node) -> Prompt:
        """With any system text at the head of `messages`."""

    @abstractmethod
    def read_message(self, message: Node, index: int, /) -> Message: ...

    def read_messages(self, body: Node) -> tuple[Message, ...]:
        key, messages = self.list_key_in(body.raw), []
        for index, wire in enumerate(body.entries(key)):
            # A long chat is mostly plain messages, and noting each of their keys would take five times as long.
            is_plain = type(wire) is dict and len(wire) == 2 and wire.get("role") in self.plain_roles
            if is_plain and type(text := wire.get("content")) is str and text:
                messages.append(Message(wire["role"], (text,), index))
            else:
                messages.append(self.read_all_of(body.open(wire, f"{body.path}.{key}[{index}]"), index))
        return tuple(messages)

    def read_all_of(self, node: Node, index: int) -> Message:
        """The message, with whatever `read_message` left unread."""
        message = self.read_message(node, index)
        return replace(message, unread=unread) if (unread := node.unread(self.known_labels)) else message

    def read_cache_settings(self, body: object) -> dict[str, object]:
        return {path: value_at(body, path) for path in self.cache_settings.split()}

    # Linking calls with their results

    def is_reply(self, message: Message, wire: Json) -> bool:
        """Whether the model wrote this message."""
        return message.role == "assistant"

    def tool_links(self, message: Message, wire: Json) -> ToolLinks:
        return ToolLinks(
            [link for part in message.parts if isinstance(part, Call) for link in (part.id, part.name)],
            [part.call_id or part.name for part in message.parts if isinstance(part, Result)],
        )

    # Editing

    def user_message(self, text: str, beside: Json) -> Json:
        """A new message of the user's, to stand next to `beside`."""
        return {"role": "user", "content": text}

    def texts(self, wire: Json) -> list[str | None]:
        """The text of each top-level block, or None for a block of another kind. A plain string is one block."""
        return list(map(self._text_of, self.blocks(wire)))

    def with_text(self, wire: Json, position: int, text: str) -> Json:
        block = self.blocks(wire)[position]
        return self.with_block(
            wire, position, text if isinstance(block, str) else {**block, self.text_key(block): text}
        )

    def result_count(self, wire: Json) -> int:
        """How many tool results `with_result` can replace."""
        return len(self._result_positions(wire)) or int(self.is_result_message(wire))

    def result_failed(self, wire: Json, ordinal: int) -> bool:
        """Whether the message flags its nth tool result as an error."""
        positions = self._result_positions(wire)
        return ordinal < len(positions) and self.is_failure(self.blocks(wire)[positions[ordinal]])

    def with_result(self, wire: Json, ordinal: int, text: str) -> Json:
        """The message with `text` as the output of its nth tool result."""
        if ordinal >= len(positions := self._result_positions(wire)):
            return self.with_output(wire, text)
        return self.with_block(wire, positions[ordinal], self.with_output(self.blocks(wire)[positions[ordinal]], text))

    def with_reserved_output(self, body: Json, tokens: int) -> Json:
        """The request with at most `tokens` reserved for its reply."""
        for path in self.output_settings.split():
            body = lowered(body, path, tokens)
        return body

    def without_attachments(self, wire: Json, text: str) -> Json:
        """The message with `text` in place of each image or other medium that is not inside a tool result."""
        for position, block in enumerate(self.blocks(wire)):
            alone = self.read_message(self.node({**wire, self.content_key(wire): [block]}, "message"), 0)
            if Media in map(type, alone.parts):
                wire = self.with_block(wire, position, self.text_block(text))
        return wire

    # What a format overrides to make the edits above work

    def content_key(self, wire: Json) -> str:
        return "content"

    def text_key(self, block: Json) -> str | None:
        """Where a text block holds its text. None for another kind of block."""
        if block.get("type") not in _TEXT_TYPES:
            return None
        return "value" if "value" in block and "text" not in block else "text"

    def is_result_message(self, wire: Json) -> bool:
        return wire.get("role") in ("tool", "function")

    def is_result_block(self, block: Json) -> bool:
        return block.get("type") == "tool_result"

    def is_failure(self, result: Json) -> bool:
        return bool(result.get("is_error"))

    def with_output(self, result: Json, text: str) -> Json:
        """`result` is a block, or a message that is itself the result."""
        is_list = isinstance(result.get("content"), list | tuple)
        return {**result, "content": [self.text_block(text)] if is_list else text}

    def text_block(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def blocks(self, wire: Json) -> Sequence[Any]:
        content = wire.get(self.content_key(wire))
        return () if content is None else content if isinstance(content, list | tuple) else [content]

    def with_block(self, wire: Json, position: int, block: object) -> Json:
        key = self.content_key(wire)
        if not isinstance(wire[key], list | tuple):
            return {**wire, key: block}
        return {**wire, key: [*wire[key][:position], block, *wire[key][position + 1 :]]}

    def _text_of(self, block: object) -> str | None:
        if isinstance(block, Mapping):
            block = block.get(self.text_key(block))
        return block if isinstance(block, str) else None

    def _result_positions(self, wire: Json) -> list[int]:
        blocks = enumerate(self.blocks(wire))
        return [position for position, block in blocks if isinstance(block, Mapping) and self.is_result_block(block)]

    # Replies

    def usage_in(self, event: Json) -> object:
        """The usage object of a whole reply or of one stream event, without any of the reply's text."""
        return None

    def error_in(self, event: Json) -> object:
        """The error that a reply or an event carries in spite of its status."""
        return event.get("error")

    def holds_output(self, event: Json) -> bool:
        """Whether the model has begun to answer. Until then, a gateway may still refuse the call inside its stream."""
        return not self.error_in(event)

    # Answering in the provider's place

    def error_reply(self, status: int, message: str) -> object:
        return {"error": message}

    def overflow_reply(self, excess: Excess) -> object:
        """Needed with `own_overflow`."""
        raise NotImplementedError

    def overflow_event(self, excess: Excess) -> bytes:
        """The same as a server-sent event, without its last line's end."""
        return b"data: " + encode(self.overflow_reply(excess))

    def count_reply(self, tokens: int) -> object:
        """Needed with `count_path`."""
        raise NotImplementedError
