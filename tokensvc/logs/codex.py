"""Codex's sessions: Responses items in order, with each call's usage after its reply."""

from collections.abc import Iterator

from tokensvc.logs.records import LogReader, Record, object_at, objects_in

_TYPES = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")


class CodexReader(LogReader):
    has_other_lines = True

    def __init__(self) -> None:
        self._start({})

    def _start(self, session: Record) -> None:
        self._session = session
        self._model: object = None
        self._items: list[Record] = []
        self._reply_start: int | None = None
        self._total: Record = {}

    def recognizes(self, line: Record) -> bool:
        return line.get("type") in _TYPES and isinstance(line.get("payload"), dict)

    def read(self, line: Record) -> Iterator[Record]:
        payload = line["payload"]
        match line["type"], payload.get("type"):
            case "session_meta", _ if payload.get("id") != self._session.get("id"):
                self._start(payload)
            case "turn_context", _:
                self._model = payload.get("model")
            case "response_item", kind if kind != "ghost_snapshot":  # a note for undo, never sent
                self._add(payload)
            case "compacted", _:
                summary = {"role": "user", "content": payload.get("message") or ""}
                self._items = list(objects_in(payload.get("replacement_history"))) or [summary]
                self._reply_start = None
            case "event_msg", "thread_rolled_back" if isinstance(turns := payload.get("num_turns"), int) and turns > 0:
                starts = [place for place, item in enumerate(self._items) if item.get("role") == "user"]
                self._items, self._reply_start = self._items[: min(starts[-turns:], default=0)], None
            case "event_msg", "token_count":
                yield from self._call(object_at(payload, "info"), line.get("timestamp"))

    def _add(self, item: Record) -> None:
        if item.get("role") in ("user", "developer", "system"):
            self._reply_start = None  # a reply that was interrupted has no usage
        elif self._reply_start is None and not str(item.get("type")).endswith("_output"):
            self._reply_start = len(self._items)
        self._items.append(item)

    def _call(self, info: Record, timestamp: object) -> Iterator[Record]:
        total, usage = object_at(info, "total_token_usage"), object_at(info, "last_token_usage")
        if total == self._total or not usage.get("input_tokens"):
            return
        prompt = self._items[: self._reply_start]
        searches = sum(item.get("type") == "web_search_call" for item in self._items[len(prompt) :])
        self._total, self._reply_start = total, None
        instructions = object_at(self._session, "base_instructions").get("text")
        yield {
            "id": f"{self._session.get('id') or timestamp}-{total.get('total_tokens')}",
            "conversation": self._session.get("id"),
            "gateway": self._session.get("model_provider") or "openai",
            "model": self._model,
            "request": {"instructions": instructions, "input": prompt},
            "format": "openai-responses",
            # What a search read is in the usage, and nowhere in the log.
            "usage": {**usage, "server_tool_use": {"web_search_requests": searches}},
            "timestamp": timestamp,
            "partial": True,
        }
