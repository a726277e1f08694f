"""Claude Code's sessions: a tree of events, and in newer releases a record of each request."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from tokensvc.agents.claude_code.history import History, Reply, blocks_of
from tokensvc.agents.log_reader import InSession, LogFile, LogReader, Record, count_in, ids_in, object_at

_LOCAL_MODEL = "<synthetic>"
_OTHER_ROWS = ("api-request", "api-request-shape", "api-request-blob", "api-request-route", "queue-operation")
_INPUT_FIGURES = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
# The log does not say which gateway a custom base URL leads to.
_GATEWAYS = {"firstParty": "anthropic", "customEndpoint": "custom-endpoint"}
_LONG_WINDOW = 1_000_000
_ROUTE_IS_WITHIN_ROWS = 50


@dataclass
class _Call:
    """A reply, an error, or a call that Claude Code made for itself, with what was known when its row came."""

    row: Record
    line_number: int
    provider: object
    model: object
    request_id: object
    compacted: bool
    reply: Reply | None = None


class ClaudeCodeReader(LogReader):
    has_other_lines = True

    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._history = History()
        self._calls: list[_Call] = []
        self._open_replies: dict[object, dict[object, _Call]] = {}  # by subagent, and then by their ids
        self._callers: dict[str, Reply] = {}  # by the id of a tool call
        self._compacted: set[object] = set()
        self._folders: dict[str, object] = {}
        self._provider: object = None
        self._model: object = None
        self._unanswered: object = None  # the newest request, until its reply
        self._opened_at: object = None
        self._long_models: set[object] = set()

    def recognizes(self, line: Record) -> bool:
        is_event = "uuid" in line and "type" in line and ("parentUuid" in line or "isSidechain" in line)
        is_qwen_codes = "systemPayload" in line or "parts" in object_at(line, "message")
        return (is_event and not is_qwen_codes) or (line.get("type") in _OTHER_ROWS and "sessionId" in line)

    def read(self, line: Record) -> Iterable[Record]:
        self._opened_at = self._opened_at or line.get("timestamp")
        match line["type"]:
            case "api-request-route":
                self._provider = line.get("provider")
            case "api-request-shape":
                self._history.shapes[str(line.get("shapeHash"))] = object_at(line, "shape")
            case "api-request-blob":
                self._history.blobs[str(line.get("hash"))] = object_at(line, "message")
            case "api-request":
                self._history.requests.rows[str(line.get("id"))] = line
                self._unanswered, self._model = line.get("id"), object_at(line, "params").get("model")
            case _ if "uuid" in line and str(line["uuid"]) not in self._history.events.rows:
                self._read_event(line)
        return ()

    def _read_event(self, event: Record) -> None:
        event.pop("toolUseResult", None)  # a copy for display, often the larger part of the file
        self._history.events.rows[str(event["uuid"])] = event
        self._folders.setdefault(str(event.get("sessionId")), event.get("cwd"))
        message, attachment = object_at(event, "message"), object_at(event, "attachment")
        if event.get("isApiErrorMessage") or object_at(attachment, "came").get("usage"):
            self._add_call(event)
        elif event["type"] == "assistant" and message and message.get("model") != _LOCAL_MODEL:
            self._add_to_reply(event)
        elif event.get("subtype") == "compact_boundary":
            self._compacted.add(_subagent(event))
        elif attachment.get("type") == "model_call":
            self._model = object_at(attachment, "sent").get("model") or self._model
        elif model := object_at(attachment, "identity").get("modelId"):
            self._model = str(model).removesuffix("[1m]")
            (self._long_models.discard if self._model == model else self._long_models.add)(self._model)
        elif event["type"] == "user":
            results = [block for block in blocks_of(event) if block.get("type") == "tool_result"]
            for result in results:
                if reply := self._callers.get(id := str(result.get("tool_use_id"))):
                    reply.results[id] = result
            if not results and not event.get("isMeta"):
                self._open_replies.pop(_subagent(event), None)

    def _add_call(self, row: Record) -> _Call:
        compacted = _subagent(row) in self._compacted
        self._compacted.discard(_subagent(row))
        request_id = row.get("requestRef") or (self._unanswered if row.get("isApiErrorMessage") else None)
        self._calls.append(_Call(row, self.line_number, self._provider, self._model, request_id, compacted))
        self._unanswered = None
        return self._calls[-1]

    def _add_to_reply(self, row: Record) -> None:
        """Some relays give every reply the same id, so the rows of one reply must also agree on its prompt's size."""
        ids = str((row["message"].get("id") or row["uuid"], row.get("requestId"), row.get("requestRef")))
        self._model = row["message"].get("model")
        open_replies = self._open_replies.setdefault(_subagent(row), {})
        call = open_replies.get(ids)
        if not (call and call.reply and _size(call.reply.rows[-1]) in (0, _size(row))):
            call = open_replies[ids] = self._add_call(row)
        call.reply, call.line_number = call.reply or Reply(), self.line_number
        call.reply.rows.append(row)
        self._history.replies[str(row["uuid"])] = call.reply
        self._callers |= {str(block["id"]): call.reply for block in blocks_of(row) if "id" in block}

    def finish(self) -> Iterator[tuple[int, Record]]:
        for call in self._calls:
            if record := self._side_call(call) if call.row["type"] == "attachment" else self._step(call):
                model = record["model"] = call.model if call.reply else call.model or self._model
                gateway = self._gateway(call.provider or self._provider or self._parents_provider, model)
                yield call.line_number, {**record, "gateway": gateway, "timestamp": call.row.get("timestamp")}

    def _step(self, call: _Call) -> Record | None:
        row, session = call.row, call.row.get("sessionId")
        last = call.reply.rows[-1] if call.reply else row
        # A fork or a resumed session begins with its parent's rows, which are older than the file.
        original = object_at(row, "forkedFrom").get("sessionId")
        is_copy = bool(original) or str(row.get("timestamp")) < str(self._opened_at or "")
        if call.reply and (not last["message"].get("usage") or (is_copy and not _size(last))):
            return None
        request, is_whole = self._history.request(call.request_id, row.get("parentUuid"))
        conversation, parent = original or session, None
        if row.get("isSidechain"):
            subagent = row.get("agentId") or self._history.events.state_after(row.get("parentUuid")).root
            conversation, parent = f"{session}:{subagent or row['uuid']}", session
        has_long_window = any(beta.startswith("context-1m") for beta in ids_in(request.get("betas")))
        window = _LONG_WINDOW if has_long_window or str(call.model) in self._long_models else None
        return {
            "id": f"{object_at(row, 'message').get('id') or row['uuid']} {row.get('timestamp')} {_size(last)}",
            "conversation": conversation,
            "request": request if request["messages"] else None,
            "format": "anthropic",
            "partial": not is_whole,
            "session": InSession(self._folders[str(session)], parent, window, call.compacted, is_copy=is_copy),
            **(_usage_in(last["message"]) if call.reply else _error_in(row)),
        }

    def _side_call(self, call: _Call) -> Record:
        """Such calls, the one for a summary among them, are in a file of their own."""
        attachment, session = call.row["attachment"], call.row.get("sessionId")
        return {
            "id": f"{call.row['uuid']} {call.row.get('timestamp')}",
            "conversation": session,
            "usage": attachment["came"]["usage"],
            "session": InSession(side_call="summary" if attachment.get("source") == "compact" else "upkeep"),
        }

    def _gateway(self, provider: object, model: object) -> str:
        if provider is None:  # older logs do not say, but only a gateway serves another maker's model
            provider = "firstParty" if "claude" in str(model or "claude").lower() else "customEndpoint"
        return _GATEWAYS.get(str(provider), str(provider))

    @cached_property
    def _parents_provider(self) -> object:
        """A subagent's file, in `SESSION/subagents`, does not name one."""
        folders = self.file.path.parents if self.file.path else ()
        session = next((folder.parent for folder in folders if folder.name == "subagents"), None)
        rows = self.file.read_other(session.parent / f"{session.name}.jsonl") if session else ()
        routes = (row for row in islice(rows, _ROUTE_IS_WITHIN_ROWS) if row.get("type") == "api-request-route")
        return next(routes, {}).get("provider")


def _subagent(row: Record) -> object:
    return str(row.get("agentId")) if row.get("isSidechain") else None


def _size(row: Record) -> int:
    usage = object_at(row, "message", "usage")
    return sum(count_in(usage.get(figure)) for figure in _INPUT_FIGURES)


def _usage_in(message: Record) -> Record:
    return {"usage": {"usage": message["usage"], "diagnostics": message.get("diagnostics")}}


def _error_in(row: Record) -> Record:
    """The row's own text is Claude Code's wording, which has none of the gateway's numbers."""
    stated = row.get("errorDetails") or object_at(row, "apiErrorParams").get("server_message")
    shown = " ".join(str(block.get("text")) for block in blocks_of(row))
    return {"error": stated or shown or "error", "status": row.get("apiErrorStatus")}
