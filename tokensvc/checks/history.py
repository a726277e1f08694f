"""A request's messages as the planner sees them: indexed, fingerprinted, and with the places where they can be cut."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tokensvc.checks.wire import Wire
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Call, Format, Message, Result, parse_request
from tokensvc.formats.digests import digest_of

_LIST_KEYS: dict[Format, str] = {"gemini": "contents", "openai-responses": "input"}
_KEPT_HEAD = 2
_DIGEST_BYTES = 12


class History:
    """Index 0 is the first message after the leading system messages."""

    def __init__(self, body: Wire, format: Format | None) -> None:
        self.prompt = parse_request(body, format)
        self.format = self.prompt.format
        self.key = _LIST_KEYS.get(self.format, "messages")
        self._body = body
        listed = body.get(self.key)
        # A lone string or object in place of the list is one message, which is never cut.
        self.messages: Sequence[Message] = self.prompt.messages if isinstance(listed, list | tuple) else ()
        listed = list(listed) if isinstance(listed, list | tuple) else []
        system_messages = len(listed) - len(self.messages)
        self._system: list[Wire] = listed[:system_messages]
        self.wire: list[Wire] = listed[system_messages:]

    @classmethod
    def of_messages(cls, messages: list[Any], format: Format | None) -> "History":
        key = _LIST_KEYS.get(format or _format_of(messages), "messages")
        try:
            return cls({key: messages}, format)
        except InvalidInputError as error:
            raise InvalidInputError(error.field.replace(f"request.{key}", "messages", 1), error.cause) from None

    def __len__(self) -> int:
        return len(self.messages)

    def body_with(self, wire: list[Wire]) -> dict[str, Any]:
        return {**self._body, self.key: self._system + wire} if self.wire else dict(self._body)

    @cached_property
    def digests(self) -> list[bytes]:
        """Entry i identifies the first i messages, whatever their cache marks and however their text is spelled."""
        digests = [b""]
        for message in self.messages:
            digests.append(fingerprint((digests[-1], message.role, message.name, message.parts)))
        return digests

    @cached_property
    def joints(self) -> list[int]:
        """The indices at which the history can be parted without parting a tool call from its results."""
        called: dict[str, int] = {}
        # For each message, the earliest one that it cannot do without.
        needs = []
        for index, (message, wire) in enumerate(zip(self.messages, self.wire, strict=True)):
            calls, results = _links(message, wire)
            earliest = min((called.get(link, index - 1) for link in results), default=index)
            # One reply of the Responses API is several items, and its reasoning must not be sent without the rest.
            if self.format == "openai-responses" and index and self.is_reply(index - 1) and self.is_reply(index):
                earliest = index - 1
            needs.append(earliest)
            called.update(dict.fromkeys(calls, index))
        joints, reach = [], len(self)
        for index in reversed(range(len(self))):
            reach = min(reach, needs[index])
            if reach >= index:
                joints.append(index)
        return joints[::-1]

    @cached_property
    def head(self) -> int:
        """How many opening messages always stay: two, and the results of any tools that they call."""
        return next((joint for joint in self.joints if joint >= _KEPT_HEAD), len(self))

    def is_editable(self, index: int, start: int) -> bool:
        """Whether the message follows the opening two and is live when the history resumes at `start`."""
        return index >= start or _KEPT_HEAD <= index < self.head

    def is_reply(self, index: int) -> bool:
        """Whether the model wrote this message."""
        return self.messages[index].role == "assistant" and not _is_output_item(self.wire[index])

    def alternates_at(self, joint: int) -> bool:
        """Whether the two sides still take turns when the history resumes there after the head."""
        return self.is_reply(self.head - 1) != self.is_reply(joint)


def fingerprint(content: object) -> bytes:
    return digest_of(content)[:_DIGEST_BYTES]


def _links(message: Message, wire: Wire) -> tuple[list[str], list[str]]:
    """The calls that a message makes and those that it answers. Gemini may link them by name alone."""
    calls = [link for part in message.parts if isinstance(part, Call) for link in (part.id, part.name)]
    results = [part.call_id or part.name for part in message.parts if isinstance(part, Result)]
    if not calls and not results:
        # Built-in tools of the Responses API have item types of their own.
        link = str(wire.get("call_id", ""))
        return ([], [link]) if _is_output_item(wire) else ([link] if link else [], [])
    return calls, results


def _is_output_item(wire: Wire) -> bool:
    return isinstance(kind := wire.get("type"), str) and kind.endswith(("_output", "_response"))


def _format_of(messages: list[Any]) -> Format:
    objects = [message for message in messages if isinstance(message, dict)]
    if any("parts" in message and "content" not in message for message in objects):
        return "gemini"
    if any("type" in message and "role" not in message for message in objects):
        return "openai-responses"
    return "openai-chat"
