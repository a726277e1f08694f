"""A request's messages as the planner sees them: indexed, fingerprinted, and with the places where they can be cut."""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tokensvc.errors import InvalidInputError
from tokensvc.formats import FORMATS, Format, Message, parse_request, request_of
from tokensvc.formats.digests import digest_of
from tokensvc.formats.prompt import RawBlock
from tokensvc.formats.raw_blocks import is_known
from tokensvc.formats.reading import Json

KEPT_HEAD = 2
FINGERPRINT_BYTES = 12
_LINK_KEY = re.compile(r'(?i:tool|call|function)\w*":|.."(?:\w*(?:_id|Id)|id)":')


class History:
    """Index 0 is the first message after the leading system messages."""

    def __init__(self, body: Json, format: Format | None) -> None:
        self.prompt = parse_request(body, format)
        self.format = FORMATS[self.prompt.format]
        self._body = body
        self.list_key = self.format.list_key_in(body)
        listed = body.get(self.list_key)
        # Anything but a list of objects, such as a lone string, is never cut.
        is_list = isinstance(listed, list | tuple) and all(isinstance(each, Mapping) for each in listed)
        self.messages: Sequence[Message] = self.prompt.messages if is_list else ()
        listed = list(listed or ()) if is_list else []
        system_messages = len(listed) - len(self.messages)
        self._system: list[Json] = listed[:system_messages]
        self.wire: list[Json] = listed[system_messages:]

    @classmethod
    def of_messages(cls, messages: list[Any], format: Format | None) -> "History":
        body, format = request_of(messages, format)
        try:
            return cls(body, format)
        except InvalidInputError as error:
            field = error.field.replace(f"request.{FORMATS[format].list_key}", "messages", 1)
            raise InvalidInputError(field, error.cause) from None

    def __len__(self) -> int:
        return len(self.messages)

    def body_with(self, wire: list[Json]) -> dict[str, Any]:
        return {**self._body, self.list_key: self._system + wire} if self.wire else dict(self._body)

    @cached_property
    def digests(self) -> list[bytes]:
        """Entry i identifies the first i messages, whatever their cache marks and however their text is spelled."""
        digests = [b""]
        for message in self.messages:
            digests.append(fingerprint((digests[-1], message.role, message.name, message.parts)))
        return digests

    @cached_property
    def cut_points(self) -> list[int]:
        """The indices at which the history can be parted without parting a tool call from its results."""
        if self.hides_links:
            return [0]
        called: dict[str, int] = {}
        # For each message, the earliest one that it cannot do without.
        needs = []
        for index, (message, wire) in enumerate(zip(self.messages, self.wire, strict=True)):
            calls, results = self.format.tool_links(message, wire)
            called.update(dict.fromkeys(calls, index))
            earliest = min((called.get(link, index - 1) for link in results), default=index)
            if _may_hide_link(message):
                earliest = min(earliest, index - 1)
            # A reply's reasoning must not be sent without the rest of it.
            if self.format.reply_spans_messages and index and self.is_reply(index - 1) and self.is_reply(index):
                earliest = min(earliest, index - 1)
            needs.append(max(earliest, 0))
        cut_points, reach = [], len(self)
        for index in reversed(range(len(self))):
            reach = min(reach, needs[index])
            if reach >= index:
                cut_points.append(index)
        return cut_points[::-1]

    @cached_property
    def hides_links(self) -> bool:
        """Whether both a call and its result could be in content that no reader knows."""
        return sum(map(_may_hide_link, self.messages)) > 1

    @cached_property
    def head(self) -> int:
        """How many opening messages Cline's cut leaves: two, and the results of any tools that they call."""
        return next((point for point in self.cut_points if point >= KEPT_HEAD), len(self))

    def exchange_of(self, index: int) -> range:
        """The messages that stay or go with this one."""
        position = bisect_right(self.cut_points, index)
        end = self.cut_points[position] if position < len(self.cut_points) else len(self)
        return range(self.cut_points[position - 1], end)

    def is_reply(self, index: int) -> bool:
        """Whether the model wrote this message."""
        return self.format.is_reply(self.messages[index], self.wire[index])


def fingerprint(content: object) -> bytes:
    return digest_of(content)[:FINGERPRINT_BYTES]


def _may_hide_link(message: Message) -> bool:
    """Whether unknown content has a key that speaks of a tool, or an id inside an object."""
    blocks = [part for part in message.parts if isinstance(part, RawBlock) and not is_known(part)]
    texts = [*(f'"{block.kind}":{block.json}' for block in blocks), *(entry.json for entry in message.unread)]
    return any(map(_LINK_KEY.search, texts))
