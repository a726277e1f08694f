"""opencode's database. It also holds credentials, so only the tables of sessions, messages and parts are read."""

import json
import sqlite3
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import groupby

from tokensvc.agents import chat_messages as chat
from tokensvc.agents.log_reader import InSession, LogFile, LogReader, Record, count_in, object_at
from tokensvc.agents.log_times import milliseconds
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.replies import SideCall

# Stand-ins for the few words that opencode sends in these places.
_ASKS_FOR_SUMMARY, _CLEARED, _UNFINISHED = "Sum up the work so far.", "[cleared]", "[interrupted]"


class OpencodeReader(LogReader):
    tables = ("session", "message", "part")

    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._start({})

    def _start(self, session: Record) -> None:
        self._session = session
        self._messages: list[Record] = []
        self._starts: dict[str, int] = {}  # where each of its messages begins in that list
        self._clearings: list[tuple[int, int]] = []  # when a tool result was cleared, and its place
        self._compaction: tuple[int, int] = (0, 0)  # where the part that it keeps begins, and where it was asked for
        self._compacted = False

    def lines_of(self, database: sqlite3.Connection) -> Iterator[Record]:
        """One for each message, with its session and its parts."""
        sessions = database.execute("SELECT id, parent_id, directory, time_created FROM session ORDER BY id").fetchall()
        for id, parent, folder, created_at in sessions:
            session = {"id": id, "parent": parent, "folder": folder, "created_at": created_at}
            rows = database.execute(
                "SELECT message.id, message.data, part.data FROM message LEFT JOIN part ON part.message_id = message.id"
                " WHERE message.session_id = ? ORDER BY message.time_created, message.id, part.id",
                [id],
            )
            for (message_id, data), own in groupby(rows, key=lambda row: row[:2]):
                yield {"session": session, "id": message_id, "data": data, "parts": [row[2] for row in own if row[2]]}

    def recognizes(self, line: Record) -> bool:
        return False  # it writes no text files

    def read(self, line: Record) -> Iterator[Record]:
        if line["session"] is not self._session:
            self._start(line["session"])
        try:
            message, *parts = (object_at(json.loads(text)) for text in (line["data"], *line["parts"]))
        except (ValueError, TypeError):
            raise InvalidInputError(f"message {line['id']}", "is not valid JSON") from None
        self._starts[line["id"]] = len(self._messages)
        if message.get("role") == "assistant":
            yield from self._read_reply(message, parts)
        else:
            self._read_question(parts)

    def _read_question(self, parts: list[Record]) -> None:
        said = []
        for part in parts:
            if part.get("type") == "text" and not part.get("ignored"):
                said.append(chat.text_part(part.get("text")))
            elif part.get("type") == "file" and str(part.get("mime")).startswith(("image/", "application/pdf")):
                said.append(chat.media_part(part.get("mime"), part.get("url")))
            elif part.get("type") == "compaction":
                said.append(chat.text_part(_ASKS_FOR_SUMMARY))
                end = len(self._messages)
                self._compaction = self._starts.get(str(part.get("tail_start_id")), end), end
        if said:
            self._messages.append(chat.user_message(said))

    def _read_reply(self, message: Record, parts: list[Record]) -> Iterator[Record]:
        """Older releases keep all steps of a tool loop in one message."""
        created_at = milliseconds(object_at(message, "time").get("created")) or 0
        while self._clearings and self._clearings[0][0] <= created_at:
            place = heappop(self._clearings)[1]
            self._messages[place] = {**self._messages[place], "content": _CLEARED}
        ends = [place + 1 for place, part in enumerate(parts) if part.get("type") == "step-finish"] or [len(parts)]
        for number, (start, end) in enumerate(zip([0, *ends], [*ends[:-1], len(parts)], strict=False)):
            tokens = object_at(parts[ends[number] - 1] if parts else {}, "tokens") or object_at(message, "tokens")
            cache, output = (
                object_at(tokens, "cache"),
                sum(count_in(tokens.get(key)) for key in ("output", "reasoning")),
            )
            usage = chat.usage_of(tokens.get("input"), cache.get("read"), cache.get("write"), output)
            if usage["total_tokens"]:
                yield self._call(message, f"{number} {usage['total_tokens']}") | {"usage": usage}
                self._compacted = False
            self._add_step(parts[start:end])
        if error := object_at(message, "error"):
            yield self._call(message, "error") | _error_in(error)
        elif message.get("summary") is True:
            self._compact()

    def _call(self, message: Record, distinction: str) -> Record:
        """A fork copies its parent's messages under new ids, but with their times."""
        time, session, is_summary = object_at(message, "time"), self._session, message.get("summary") is True
        is_copy = 0 < (milliseconds(time.get("created")) or 0) < (milliseconds(session["created_at"]) or 0)
        side_call: SideCall | None = "summary" if is_summary else None
        return {
            "id": f"{time.get('created') or len(self._messages)} {time.get('completed')} {distinction}",
            "conversation": session["id"],
            "gateway": message.get("providerID"),
            "model": message.get("modelID"),
            "request": {"messages": self._messages[:]} if self._messages and not is_summary else None,
            "format": chat.FORMAT,
            "timestamp": time.get("created"),
            "partial": True,
            "session": InSession(session["folder"], session["parent"], None, self._compacted, side_call, is_copy),
        }

    def _add_step(self, parts: list[Record]) -> None:
        texts, thoughts, tools = ([p for p in parts if p.get("type") == kind] for kind in ("text", "reasoning", "tool"))
        if not (texts or thoughts or tools):
            return
        calls = ((tool.get("callID"), tool.get("tool"), object_at(tool, "state").get("input")) for tool in tools)
        self._messages.append(
            chat.reply_message((part.get("text") for part in texts), (part.get("text") for part in thoughts), calls)
        )
        for tool in tools:
            state = object_at(tool, "state")
            if cleared_at := milliseconds(object_at(state, "time").get("compacted")):
                heappush(self._clearings, (cleared_at, len(self._messages)))
            output = state.get("output", state.get("error", _UNFINISHED))
            self._messages.append(chat.result_message(tool.get("callID"), output))

    def _compact(self) -> None:
        """The request for the summary and the summary come first, and then the newest messages from before them."""
        start, end = self._compaction
        shift = len(self._messages) - end - start
        self._messages = self._messages[end:] + self._messages[start:end]
        self._starts = {id: place + shift for id, place in self._starts.items() if start <= place < end}
        self._clearings = sorted((at, place + shift) for at, place in self._clearings if start <= place < end)
        self._compaction, self._compacted = (0, 0), True


def _error_in(error: Record) -> Record:
    data = object_at(error, "data")
    stated = data.get("responseBody") or data.get("message") or str(error.get("name"))
    if error.get("name") == "ContextOverflowError":
        stated = {"error": {"code": "context_length_exceeded", "message": stated}}
    return {"error": stated, "status": data.get("statusCode")}
