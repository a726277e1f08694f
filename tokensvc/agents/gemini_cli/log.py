"""Gemini CLI's sessions: one document, or a header followed by messages, updates and patches."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, takewhile

from tokensvc.agents.log_reader import InSession, LogFile, LogReader, Record, count_in, ids_in, object_at, objects_in
from tokensvc.errors import InvalidInputError

# Thoughts go back as a signature, which is not logged, and count in some sessions. One of this length stands in, so
# that they are counted as a guess and do not pass for a slope.
_SIGNATURE_CHARACTERS_PER_TOKEN, _MAX_THOUGHTS = 7, 100_000
_TYPES = ("user", "gemini", "info", "warning", "error")  # only the first two are sent
_CHANGES = ("$set", "$patch", "$rewindTo")
_SUMMARY_TAG = "<state_snapshot>"
_USAGE_NAMES = {
    "input": "promptTokenCount",
    "cached": "cachedContentTokenCount",
    "output": "candidatesTokenCount",
    "thoughts": "thoughtsTokenCount",
}


class GeminiCliReader(LogReader):
    has_other_lines = True

    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._header: Record = {}
        self._messages: dict[str, Record] = {}
        self._contents: dict[str, list[Record]] = {}  # what each message sends, in the history's order
        self._repeated_in: dict[str, str] = {}  # newer logs repeat a reply's tool results in a message of the user's
        self._last_reply: str | None = None
        self._reported: set[str] = set()
        self._compacted = False

    def recognizes(self, line: Record) -> bool:
        is_message = "id" in line and "type" in line and "content" in line
        return _is_header(line) or (bool(self._header) and (is_message or any(key in line for key in _CHANGES)))

    def read(self, line: Record) -> Iterator[Record]:
        changed, added = object_at(line, "$set"), []
        if _is_header(line):
            self._header, changed = {**line, "folder": self._folder(line)}, {"messages": line.get("messages")}
        self._header["sessionId"] = changed.get("sessionId") or self._header["sessionId"]
        if "$rewindTo" in line:
            self._contents = dict(takewhile(lambda each: each[0] != line["$rewindTo"], self._contents.items()))
        elif "$patch" in line:
            self._patch(object_at(line, "$patch"))
        elif "messages" in changed:
            self._contents, added = {}, objects_in(changed["messages"])
        elif "id" in line:
            added = [line]
        for message in added:
            yield from self._add(message)
        if any(message.get("type") not in _TYPES for message in added):
            raise InvalidInputError("type", f"is none of {', '.join(_TYPES)}, so later prompts lack that message")

    def _add(self, message: Record) -> Iterator[Record]:
        """A reply is written again when its tool calls are added."""
        id, tokens, parts = str(message.get("id")), object_at(message, "tokens"), _parts(message.get("content"))
        if message.get("type") == "user" and id not in self._messages:
            self._compacted |= any(_SUMMARY_TAG in str(part.get("text")) for part in parts[:1])
        self._messages[id] = message
        if message.get("type") == "gemini":
            self._last_reply = id
        elif self._last_reply in self._contents and any("functionResponse" in part for part in parts):
            self._repeated_in[str(self._last_reply)] = id
            self._render(str(self._last_reply))
        if count_in(tokens.get("input")) and id not in self._reported:
            self._reported.add(id)
            yield self._call(id, message)
            self._compacted = False
        self._render(id)

    def _call(self, id: str, message: Record) -> Record:
        earlier = list(self._contents.values())[: list(self._contents).index(id) if id in self._contents else None]
        contents, path = list(chain.from_iterable(earlier)), self.file.path
        # A subagent's file is in a folder that is named for its parent.
        folder = path.absolute().parent.name if path and self._header.get("kind") == "subagent" else None
        parent = None if folder == "chats" else folder
        return {
            "id": f"{id} {message.get('timestamp') or self._header['sessionId']}",
            "conversation": self._header["sessionId"],
            "gateway": "google",
            "model": message.get("model"),
            "request": {"contents": contents} if contents else None,
            "format": "gemini",
            "usage": {name: message["tokens"].get(own) for own, name in _USAGE_NAMES.items()},
            "timestamp": message.get("timestamp"),
            "partial": True,
            "session": InSession(self._header["folder"], parent, compacted=self._compacted),
        }

    def _patch(self, patch: Record) -> None:
        """Compression, the masking of old tool output and a resumed session are all written so."""
        updates = {str(update.get("id")): update for update in objects_in(patch.get("updates"))}
        for id, update in updates.items():
            if id not in self._contents:
                continue
            message = self._messages[id]
            message["content"] = update.get("content", message.get("content"))
            results = {str(call.get("id")): call.get("result") for call in objects_in(update.get("toolCalls"))}
            for call in objects_in(message.get("toolCalls")):
                call["result"] = results.get(str(call.get("id")), call.get("result"))
            if results and (repeat := self._repeated_in.get(id)) in self._contents and repeat not in updates:
                rest = _parts(self._messages[repeat].get("content"))
                rest = [part for part in rest if "functionResponse" not in part]
                self._messages[repeat]["content"] = _results_of(message) + rest
                self._render(repeat)
            self._render(id)
        for id in ids_in(patch.get("removeIds")):
            self._contents.pop(id, None)
        for id in ids_in(patch.get("orderIds")):
            if id in self._contents:
                self._contents[id] = self._contents.pop(id)

    def _render(self, id: str) -> None:
        message, contents = self._messages[id], []
        parts = _parts(message.get("content"))
        if message.get("type") == "user":
            contents = [{"role": "user", "parts": parts}]
        elif message.get("type") == "gemini":
            if not any("functionCall" in part for part in parts):
                calls = objects_in(message.get("toolCalls"))
                parts += [{"functionCall": {key: call.get(key) for key in ("id", "name", "args")}} for call in calls]
            results = [] if id in self._repeated_in else _results_of(message)
            contents = [{"role": "model", "parts": _signed(parts, message)}, {"role": "user", "parts": results}]
        self._contents[id] = [content for content in contents if content["parts"]]

    def _folder(self, header: Record) -> object:
        """A file beside the project's `chats` names it."""
        for folder in self.file.path.absolute().parents if self.file.path else ():
            if folder.name == "chats":
                with suppress(OSError, UnicodeError):
                    return (folder.parent / ".project_root").read_text("utf-8").strip()
        return next(iter(ids_in(header.get("directories"))), None)


def _is_header(line: Record) -> bool:
    return "sessionId" in line and "projectHash" in line


def _parts(content: object) -> list[Record]:
    listed = content if isinstance(content, list) else [content]
    return objects_in([{"text": part} if isinstance(part, str) else part for part in listed if part])


def _results_of(message: Record) -> list[Record]:
    return [part for call in objects_in(message.get("toolCalls")) for part in _parts(call.get("result"))]


def _signed(parts: list[Record], message: Record) -> list[Record]:
    thoughts = count_in(object_at(message, "tokens").get("thoughts"))
    if not parts or not thoughts or any("thoughtSignature" in part for part in parts):
        return parts
    signature = "A" * (_SIGNATURE_CHARACTERS_PER_TOKEN * min(thoughts, _MAX_THOUGHTS))
    return [*parts[:-1], {**parts[-1], "thoughtSignature": signature}]
