"""Rebuild the messages that Claude Code sent: from its record of each request, or else from the rows of the session."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

from tokensvc.agents.log_reader import Record, count_in, ids_in, object_at, objects_in
from tokensvc.agents.log_tree import Tree


@dataclass(eq=False)
class Reply:
    """Each block of a reply has its own row, and tool results can come between them or on a branch of their own."""

    rows: list[Record] = field(default_factory=list)
    results: dict[str, Record] = field(default_factory=dict)

    @property
    def blocks(self) -> list[Record]:
        return [block for row in self.rows for block in blocks_of(row)]


@dataclass
class Path:
    """The messages from the start of a session, a subagent or a compaction up to some row."""

    messages: list[Record] = field(default_factory=list)
    root: object = None
    added: set[object] = field(default_factory=set)
    compaction: Record = field(default_factory=dict)

    def add(self, role: str, blocks: list[Record]) -> None:
        if blocks and self.messages and self.messages[-1]["role"] == role:
            blocks = self.messages.pop()["content"] + blocks
        if blocks:
            self.messages.append({"role": role, "content": blocks})


@dataclass
class Sent:
    """A recorded request's messages. `gaps` are the places of those that the log does not hold."""

    messages: list[Record] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.events = Tree("parentUuid", Path, self._add_event)
        self.requests = Tree("base", Sent, self._add_request)
        self.replies: dict[str, Reply] = {}  # by the uuid of each of their rows
        self.shapes: dict[str, Record] = {}
        self.blobs: dict[str, Record] = {}

    def request(self, id: object, parent: object) -> tuple[Record, bool]:
        """The request with this id, or else the messages up to the row `parent`. With whether it is whole."""
        recorded = self.requests.rows.get(str(id), {})
        sent = self.requests.state_after(id)
        if recorded and not sent.gaps:
            messages = _with_marks(sent.messages[:], objects_in(recorded.get("cacheControl")))
        else:
            messages = self.events.state_after(parent).messages[:]
        shape = self.shapes.get(str(recorded.get("shapeHash")), {})
        return {**object_at(recorded, "params"), **shape, "messages": messages}, bool(shape)

    def _add_request(self, sent: Sent, request: Record) -> None:
        kept = count_in(request.get("keep"))
        if kept > len(sent.messages):  # its base is missing
            sent.gaps.append(0)
        del sent.messages[kept:]
        sent.gaps = [place for place in sent.gaps if place < kept]
        for digest in ids_in(request.get("tail")):
            if not (message := self.blobs.get(digest) or self._in_rows.get(digest, {})):
                sent.gaps.append(len(sent.messages))
            sent.messages.append(message)

    @cached_property
    def _in_rows(self) -> dict[str, Record]:
        """A message gets a blob only if no row holds it as it was sent."""
        asked = (object_at(row, "message") for row in self.events.rows.values() if row["type"] == "user")
        messages = [{"role": "user", "content": message.get("content")} for message in asked]
        messages += [{"role": "assistant", "content": reply.blocks} for reply in set(self.replies.values())]
        return {_digest(message): message for message in messages}

    def _add_event(self, path: Path, event: Record) -> None:
        uuid = str(event["uuid"])
        reply = self.replies.get(uuid)
        if (reply or uuid) in path.added:
            return
        path.added.add(reply or uuid)
        path.root = path.root or uuid
        if reply:
            blocks = reply.blocks
            path.add("assistant", blocks)
            path.add("user", [reply.results[id] for block in blocks if (id := str(block.get("id"))) in reply.results])
        elif event["type"] == "user":
            path.add("user", [block for block in blocks_of(event) if block.get("type") != "tool_result"])
        elif event["type"] == "attachment":
            path.add("user", _attached(event))
        elif event.get("subtype") == "compact_boundary":
            path.compaction = object_at(event, "compactMetadata")
        for preserved in self._preserved_after(uuid, path.compaction):
            self._add_event(path, preserved)

    def _preserved_after(self, uuid: str, compaction: Record) -> list[Record]:
        """A compaction keeps the newest rows, and sends them again after its summary."""
        kept = object_at(compaction, "preservedMessages") or object_at(compaction, "preservedSegment")
        if kept.get("anchorUuid") != uuid:
            return []
        if "uuids" in kept:
            return [self.events.rows[id] for id in ids_in(kept["uuids"]) if id in self.events.rows]
        rows: list[Record] = []
        row = self.events.rows.get(str(kept.get("tailUuid")))
        while row and len(rows) < len(self.events.rows):
            rows.append(row)
            row = None if row["uuid"] == kept.get("headUuid") else self.events.rows.get(str(row.get("parentUuid")))
        return rows[::-1]


def blocks_of(event: Record) -> list[Record]:
    return _as_blocks(object_at(event, "message").get("content"))


def _as_blocks(content: object) -> list[Record]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)


def _attached(event: Record) -> list[Record]:
    """Older logs lack a reminder's wording, but hold the file or list that it carries, and that is most of it."""
    if "rendered" in event:
        return [block for each in objects_in(event["rendered"]) for block in _as_blocks(each.get("content"))]
    attachment = object_at(event, "attachment")
    if str(attachment.get("type")).startswith("hook_"):
        return []
    text = object_at(attachment, "content", "file").get("content") or attachment.get("content")
    return _as_blocks(text) if text and isinstance(text, str) else []


def _with_marks(messages: list[Record], marks: list[Record]) -> list[Record]:
    for mark in marks:
        match mark.get("path"):
            case ["messages", int(place), "content", int(position)] if 0 <= place < len(messages):
                blocks: list[Any] = _as_blocks(messages[place].get("content"))
                if 0 <= position < len(blocks):
                    blocks[position] = {**blocks[position], "cache_control": mark.get("value")}
                    messages[place] = {**messages[place], "content": blocks}
    return messages


def _digest(message: Record) -> str:
    """As Claude Code makes it."""
    text = json.dumps(message, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return sha256(text.encode(errors="backslashreplace")).hexdigest()
