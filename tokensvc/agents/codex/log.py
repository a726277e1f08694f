"""Codex's sessions: Responses items in order, with each call's usage after its reply."""

import json
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from tokensvc.agents.log_reader import InSession, LogFile, LogReader, Record, count_in, object_at, objects_in
from tokensvc.agents.log_times import milliseconds

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted", "token_usage_record")
_FOLDERS = ("sessions", "archived_sessions")
# Older forks copy their parent's rows with the time of the fork. No call of their own ends this soon after it.
_COPYING_MILLISECONDS = 250


class CodexReader(LogReader):
    has_other_lines = True

    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._start({})

    def _start(self, header: Record) -> None:
        self._header, self._session = header, object_at(header, "payload")
        self._lineage = [self._session]  # its own header, and then those that it copied
        self._model: object = None
        self._window: object = None
        self._items: list[Record] = []
        self._reply_start: int | None = None
        self._total: Record = {}
        self._last_call: tuple[object, ...] = ()
        self._without_reply: tuple[int, Record] | None = None
        self._compacted = self._is_summary = self._was_refused = False
        self._lacks_history = False
        if base := object_at(self._session, "history_base"):
            self._inherit(base)

    def recognizes(self, line: Record) -> bool:
        return line.get("type") in _TYPES and isinstance(line.get("payload"), dict)

    def read(self, line: Record) -> Iterator[Record]:
        payload = line["payload"]
        self._window = object_at(payload, "info").get("model_context_window") or self._window
        match line["type"], payload.get("type"):
            case "session_meta", _:
                yield from self._read_header(line)
            case "turn_context", _:
                self._model = payload.get("model")
            case "response_item", kind if kind != "ghost_snapshot":  # a note for undo, never sent
                self._add(payload)
                self._is_summary |= bool(object_at(line, "metadata").get("compaction_output"))
            case "compacted", _:
                yield from self._release(is_summary=True)
                summary = {"role": "user", "content": payload.get("message") or ""}
                self._items = objects_in(payload.get("replacement_history")) or [summary]
                self._reply_start, self._compacted, self._lacks_history = None, True, False
            case "event_msg", "task_started":
                self._window, self._was_refused = payload.get("model_context_window") or self._window, False
            case "event_msg", "thread_rolled_back" if turns := count_in(payload.get("num_turns")):
                starts = [place for place, item in enumerate(self._items) if item.get("role") == "user"]
                self._items, self._reply_start = self._items[: min(starts[-turns:], default=0)], None
            case "event_msg", "token_count" if (
                total := object_at(payload, "info", "total_token_usage")
            ) != self._total:
                if count_in((usage := object_at(payload, "info", "last_token_usage")).get("input_tokens")):
                    self._total = total
                    yield from self._answer(line, usage)
            case "token_usage_record", _ if count_in(object_at(payload, "usage").get("input_tokens")):
                yield from self._answer(line, payload["usage"])
            case "event_msg", "task_complete" | "error":
                yield from self._refusal(line, object_at(payload, "error") or payload)

    def finish(self) -> list[tuple[int, Record]]:
        return [self._without_reply] if self._without_reply else []

    def _read_header(self, line: Record) -> Iterator[Record]:
        """A fork or a subagent has its own header, and then its parent's. Any other begins a joined file."""
        header, newest = line["payload"], self._lineage[-1]
        is_older = str(header.get("timestamp")) < str(newest.get("timestamp") or "")
        if not self._items and self._session and (is_older or header.get("id") == _parent_in(newest)):
            self._lineage.append(header)
        elif header.get("id") != self._session.get("id") and not self._is_copy(line):
            yield from self._release()
            self._start(line)

    def _inherit(self, base: Record) -> None:
        """A newer fork copies nothing, and points into its parent's file."""
        self._lacks_history = True
        for path in self._files_of(str(base.get("thread_id"))):
            rows = self.file.read_other(path)
            if object_at(header := next(rows, {}), "payload").get("id") != base.get("thread_id"):
                continue
            parent = CodexReader(self.file._replace(path=path))
            for place, row in enumerate(chain([header], rows)):
                if count_in(row.get("ordinal", place)) >= count_in(base.get("end_ordinal_exclusive")):
                    break
                if parent.recognizes(row) and row["type"] != "token_usage_record":
                    list(parent.read(row))
            self._items, self._model, self._lacks_history = parent._items, parent._model, parent._lacks_history
            return

    def _files_of(self, thread: str) -> Iterator[Path]:
        """Those that are named for the thread come first. Files that were copied elsewhere may have any name."""
        if own := self.file.path:
            home = next((folder.parent for folder in own.absolute().parents if folder.name in _FOLDERS), None)
            for folder in [home / name for name in _FOLDERS] if home else [own.parent]:
                yield from (path for path in folder.rglob("*.jsonl*") if thread in path.name and path != own)
            yield from (path for path in sorted(own.parent.glob("*.jsonl*")) if path != own)

    def _add(self, item: Record) -> None:
        if item.get("role") in ("user", "developer", "system"):
            self._reply_start, self._was_refused = None, False  # a reply that was interrupted has no usage
        elif self._reply_start is None and not str(item.get("type")).endswith("_output"):
            self._reply_start = len(self._items)
        self._items.append(item)

    def _answer(self, line: Record, usage: Record) -> Iterator[Record]:
        """Newer logs state a call's usage twice, in rows of two types."""
        figures = (count_in(usage.get("input_tokens")), count_in(usage.get("output_tokens")))
        last_call, self._last_call = self._last_call, (line["type"], *figures)
        if last_call[1:] == figures and last_call[0] != line["type"]:
            self._last_call = ()
            return
        yield from self._release()
        reply = [] if self._reply_start is None else self._items[self._reply_start :]
        # What a search read is in the usage, and nowhere in the log.
        searches = {"web_search_requests": sum(item.get("type") == "web_search_call" for item in reply)}
        call = self._call(line, figures) | {"usage": {**usage, "server_tool_use": searches}}
        if self._is_summary:
            yield _as_summary(call)
        elif reply:
            yield call
        else:  # the server writes a summary that is no item, so only the next rows tell what this call was
            self._without_reply = self.line_number, call
        self._reply_start, self._compacted, self._is_summary, self._was_refused = None, False, False, False

    def _release(self, is_summary: bool = False) -> Iterator[Record]:
        held, self._without_reply = self._without_reply, None
        if held:
            yield _as_summary(held[1]) if is_summary else held[1]

    def _refusal(self, line: Record, error: Record) -> Iterator[Record]:
        """It can be stated when it happens, and again when its turn ends."""
        if not self._was_refused and "codex_error_info" in error:
            is_overflow = error["codex_error_info"] == "context_window_exceeded"
            stated = {"message": error.get("message"), "code": "context_length_exceeded" if is_overflow else None}
            self._was_refused = True
            yield self._call(line, line.get("timestamp")) | {"error": {"error": stated}}

    def _call(self, line: Record, distinction: object) -> Record:
        prompt, is_copy = self._items[: self._reply_start], self._is_copy(line)
        session = self._lineage[is_copy]
        # A copy has another time and another thread, so the id is made of the content.
        content = json.dumps([self._lineage[-1].get("id") or line.get("timestamp"), len(prompt), prompt[-1:]])
        request = {"instructions": object_at(session, "base_instructions").get("text"), "input": prompt}
        return {
            "id": f"{sha256(content.encode()).hexdigest()[:32]} {distinction}",
            "conversation": session.get("id"),
            "gateway": session.get("model_provider") or "openai",
            "model": line["payload"].get("model") or self._model,
            "request": None if self._lacks_history else request,
            "format": "openai-responses",
            "timestamp": line.get("timestamp"),
            "partial": True,
            "session": InSession(session.get("cwd"), _parent_in(session), self._window, self._compacted, None, is_copy),
        }

    def _is_copy(self, line: Record) -> bool:
        if len(self._lineage) == 1:
            return False
        if "ordinal" in line and (start := count_in(self._session.get("subagent_history_start_ordinal"))):
            return count_in(line["ordinal"]) < start
        at, forked_at = milliseconds(line.get("timestamp")), milliseconds(self._header.get("timestamp"))
        are_times_telling = self._session.get("timestamp") != self._lineage[1].get("timestamp")
        return bool(at and forked_at and are_times_telling and at <= forked_at + _COPYING_MILLISECONDS)


def _parent_in(session: Record) -> object:
    spawn = object_at(session, "source", "subagent", "thread_spawn")
    named = (session.get("parent_thread_id"), spawn.get("parent_thread_id"), session.get("forked_from_id"))
    return next(filter(None, named), object_at(session, "history_base").get("thread_id"))


def _as_summary(call: Record) -> Record:
    """That request has no tools, and an instruction that is not logged."""
    return {**call, "request": None, "session": replace(call["session"], side_call="summary", compacted=False)}
