"""Claude Code's sessions: a tree of events, in which a call's prompt is the path from its reply to the root."""

from collections.abc import Iterable, Iterator

from tokensvc.logs.records import LogReader, Record, object_at, objects_in

_LOCAL_MODEL = "<synthetic>"


class ClaudeCodeReader(LogReader):
    """Each block of a reply has its own line, and tool results can come between them or on a branch of their own."""

    has_other_lines = True

    def __init__(self) -> None:
        self._events: dict[str, Record] = {}
        self._replies: dict[str, list[Record]] = {}
        self._results: dict[str, Record] = {}
        self._usage_lines: dict[str, int] = {}

    def recognizes(self, line: Record) -> bool:
        return "uuid" in line and "type" in line and ("parentUuid" in line or "isSidechain" in line)

    def read(self, line: Record) -> Iterable[Record]:
        if str(line["uuid"]) in self._events:
            return ()
        line.pop("toolUseResult", None)  # a copy for display, often the larger part of the file
        self._events[str(line["uuid"])] = line
        if reply := _reply_id(line):
            self._replies.setdefault(reply, []).append(line)
            self._usage_lines[reply] = self.line_number
        for block in _blocks(line):
            if block.get("type") == "tool_result":
                self._results[str(block.get("tool_use_id"))] = block
        return ()

    def finish(self) -> Iterator[tuple[int, Record]]:
        for id, lines in self._replies.items():
            last = lines[-1]["message"]
            if last.get("usage") and (messages := self._prompt_before(lines[0])):
                call = {
                    "id": id,
                    # A subagent has its parent's session id, and a history of its own.
                    "conversation": None if lines[0].get("isSidechain") else lines[0].get("sessionId"),
                    "gateway": "anthropic",
                    "model": last.get("model"),
                    "request": {"messages": messages},
                    "format": "anthropic",
                    "usage": last["usage"],
                    "timestamp": lines[0].get("timestamp"),
                    "partial": True,
                }
                yield self._usage_lines[id], call

    def _prompt_before(self, event: Record) -> list[Record]:
        # A compaction or a subagent starts at an event with no parent.
        path: dict[str, Record] = {}
        while (parent := str(event.get("parentUuid"))) in self._events and parent not in path:
            event = path[parent] = self._events[parent]
        messages: list[Record] = []

        def add(role: str, blocks: list[Record]) -> None:
            if messages and messages[-1]["role"] == role:
                messages[-1]["content"] += blocks
            elif blocks:
                messages.append({"role": role, "content": blocks})

        added = set()
        for event in reversed(path.values()):
            if event["type"] == "user":
                add("user", [block for block in _blocks(event) if block.get("type") != "tool_result"])
            elif event["type"] == "attachment":
                add("user", _attached(object_at(event, "attachment")))
            elif (reply := _reply_id(event)) and reply not in added:
                added.add(reply)
                blocks = [block for line in self._replies[reply] for block in _blocks(line)]
                add("assistant", blocks)
                add("user", [self._results[id] for block in blocks if (id := str(block.get("id"))) in self._results])
        return messages


def _reply_id(event: Record) -> str | None:
    message = object_at(event, "message")
    if event["type"] != "assistant" or not message or message.get("model") == _LOCAL_MODEL:
        return None
    return str(message.get("id") or event["uuid"])


def _blocks(event: Record) -> list[Record]:
    content = object_at(event, "message").get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects_in(content)


def _attached(attachment: Record) -> list[Record]:
    """The reminder's wording is not logged, but the file or list that it carries is, and that is most of it."""
    if str(attachment.get("type")).startswith("hook_"):
        return []
    text = object_at(attachment, "content", "file").get("content") or attachment.get("content")
    return [{"type": "text", "text": text}] if text and isinstance(text, str) else []
