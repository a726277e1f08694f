"""Gemini CLI's sessions: one document, or a header followed by messages and updates."""

from collections.abc import Iterator
from itertools import takewhile

from tokensvc.errors import InvalidInputError
from tokensvc.formats.usage_figures import as_count
from tokensvc.logs.records import LogReader, Record, object_at, objects_in

# Thoughts go back as a signature, which is not logged, and count in some sessions. One of this length stands in, so
# that they are counted as a guess and do not pass for a slope.
_SIGNATURE_CHARACTERS_PER_TOKEN, _MAX_THOUGHTS = 7, 100_000
_TYPES = ("user", "gemini", "info", "warning", "error")  # only the first two are sent


class GeminiCliReader(LogReader):
    has_other_lines = True

    def __init__(self) -> None:
        self._messages: dict[str, Record] = {}
        self._reported: set[str] = set()
        self._has_begun = False
        self._session: object = None

    def recognizes(self, line: Record) -> bool:
        is_header = "sessionId" in line and "projectHash" in line
        is_message = "id" in line and "type" in line and "content" in line
        self._has_begun |= is_header
        return is_header or (self._has_begun and (is_message or "$set" in line or "$rewindTo" in line))

    def read(self, line: Record) -> Iterator[Record]:
        history = object_at(line, "$set") or line
        self._session = history.get("sessionId") or self._session
        added: list[Record] = []
        if "$rewindTo" in line:
            self._messages = dict(takewhile(lambda each: each[0] != line["$rewindTo"], self._messages.items()))
        elif "messages" in history or "projectHash" in line:
            self._messages, added = {}, objects_in(history.get("messages"))
        elif "id" in line:
            added = [line]
        for message in added:
            yield from self._add(message)
        if any(message.get("type") not in _TYPES for message in added):
            raise InvalidInputError("type", f"is none of {', '.join(_TYPES)}, so later prompts lack that message")

    def _add(self, message: Record) -> Iterator[Record]:
        """A reply is written again when its tool calls are added."""
        id, tokens = str(message.get("id")), object_at(message, "tokens")
        self._messages[id] = message
        if tokens.get("input") and id not in self._reported and (contents := self._contents_before(id)):
            self._reported.add(id)
            yield {
                "id": id,
                "conversation": self._session,
                "gateway": "google",
                "model": message.get("model"),
                "request": {"contents": contents},
                "format": "gemini",
                "usage": {"promptTokenCount": tokens["input"], "cachedContentTokenCount": tokens.get("cached")},
                "timestamp": message.get("timestamp"),
                "partial": True,
            }

    def _contents_before(self, id: str) -> list[Record]:
        contents: list[Record] = []
        results: list[Record] = []
        for _, message in takewhile(lambda each: each[0] != id, self._messages.items()):
            parts = _parts(message.get("content"))
            if message.get("type") == "user":
                # Newer logs repeat the results in a message.
                contents.append({"role": "user", "parts": [part for part in parts if part not in results]})
            elif message.get("type") == "gemini":
                calls = objects_in(message.get("toolCalls"))
                results = [part for call in calls for part in _parts(call.get("result"))]
                if not any("functionCall" in part for part in parts):
                    parts += [{"functionCall": {"name": call.get("name"), "args": call.get("args")}} for call in calls]
                contents += [{"role": "model", "parts": _signed(parts, message)}, {"role": "user", "parts": results}]
        return [content for content in contents if content["parts"]]


def _parts(content: object) -> list[Record]:
    listed = content if isinstance(content, list) else [content]
    return objects_in([{"text": part} if isinstance(part, str) else part for part in listed if part])


def _signed(parts: list[Record], message: Record) -> list[Record]:
    thoughts = as_count(object_at(message, "tokens").get("thoughts"))
    if not parts or not thoughts or any("thoughtSignature" in part for part in parts):
        return parts
    signature = "A" * (_SIGNATURE_CHARACTERS_PER_TOKEN * min(thoughts, _MAX_THOUGHTS))
    return [*parts[:-1], {**parts[-1], "thoughtSignature": signature}]
