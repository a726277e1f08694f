"""Qwen Code's sessions: a tree of Gemini's contents, with a row of telemetry for every call."""

from collections.abc import Iterator

from msgspec.structs import replace

from tokensvc.agents import chat_messages as chat
from tokensvc.agents.log_reader import InSession, LogFile, LogReader, Record, count_in, object_at, objects_in
from tokensvc.agents.log_tree import Tree
from tokensvc.schemas.replies import SideCall

# The log does not say which endpoint was called.
_GATEWAY = "qwen-code"
_USAGE_NAMES = {
    "input_token_count": "promptTokenCount",
    "cached_content_token_count": "cachedContentTokenCount",
    "output_token_count": "candidatesTokenCount",
}


class QwenCodeReader(LogReader):
    has_other_lines = True

    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._tree = Tree[list[Record]]("parentUuid", list, _add_row)
        self._session: object = None
        self._window: object = None
        self._compacted = False
        # Calls that only the telemetry has shown so far. A step of the conversation then gets a row of its own.
        self._unclaimed: list[tuple[int, Record]] = []

    def recognizes(self, line: Record) -> bool:
        is_own = "systemPayload" in line or "parts" in object_at(line, "message")
        return "uuid" in line and "sessionId" in line and (is_own or line["sessionId"] == self._session)

    def read(self, line: Record) -> Iterator[Record]:
        self._session = line["sessionId"]
        if line.get("isSidechain"):  # its calls are in its parent's telemetry
            return
        line.pop("toolCallResult", None)  # a copy for display
        self._tree.rows[str(line["uuid"])] = line
        event, usage = object_at(line, "systemPayload", "uiEvent"), object_at(line, "usageMetadata")
        if line.get("type") == "assistant" and (size := count_in(usage.get("promptTokenCount"))):
            if self._unclaimed:
                sizes = [count_in(call["usage"]["promptTokenCount"]) for _, call in self._unclaimed]
                self._unclaimed = [each for each, own in zip(self._unclaimed, sizes, strict=True) if own != size]
            self._window = line.get("contextWindowSize") or self._window
            yield self._step(line, line.get("model")) | {"usage": usage}
            self._compacted = False
        elif line.get("subtype") == "chat_compression":
            self._compacted = True
            if self._unclaimed:
                yield _as_side_call(self._unclaimed.pop()[1], "summary")
        elif event.get("event.name") == "qwen-code.api_response" and count_in(event.get("input_token_count")):
            call = self._call(line, event.get("model"), event)
            call["usage"] = {name: event.get(own) for own, name in _USAGE_NAMES.items()}
            if event.get("subagent_name"):
                yield call
            else:
                self._unclaimed.append((self.line_number, call))
        elif event.get("event.name") == "qwen-code.api_error":
            model = event.get("model")
            call = self._call(line, model, event) if event.get("subagent_name") else self._step(line, model)
            yield call | {"error": event.get("error_message") or event.get("error"), "status": event.get("status_code")}

    def finish(self) -> Iterator[tuple[int, Record]]:
        return ((number, _as_side_call(call, "upkeep")) for number, call in self._unclaimed)

    def _step(self, line: Record, model: object) -> Record:
        messages = self._tree.state_after(line.get("parentUuid"))[:]
        session = InSession(line.get("cwd"), window=self._window, compacted=self._compacted)
        request = {"messages": messages} if messages else None
        return self._call(line, model, {}) | {"request": request, "format": chat.FORMAT, "session": session}

    def _call(self, line: Record, model: object, event: Record) -> Record:
        """A subagent's prompts are not logged. Their id is `SESSION#SUBAGENT#ROUND`."""
        conversation, parent = line["sessionId"], None
        if name := event.get("subagent_name"):
            subagent = next(iter(str(event.get("prompt_id")).split("#")[1:]), name)
            conversation, parent = f"{conversation}:{subagent}", conversation
        return {
            "id": f"{line['uuid']} {line.get('timestamp')}",
            "conversation": conversation,
            "gateway": _GATEWAY,
            "model": model,
            "timestamp": line.get("timestamp"),
            "partial": True,
            "session": InSession(line.get("cwd"), parent, self._window),
        }


def _as_side_call(call: Record, kind: SideCall) -> Record:
    return call | {"session": replace(call["session"], side_call=kind)}


def _add_row(messages: list[Record], row: Record) -> None:
    if history := objects_in(object_at(row, "systemPayload").get("compressedHistory")):
        messages[:] = [message for content in history for message in _as_messages(content)]
    elif row.get("type") != "system":
        messages += _as_messages(object_at(row, "message"))


def _as_messages(content: Record) -> list[Record]:
    parts = objects_in(content.get("parts"))
    if content.get("role") == "model":
        calls = (object_at(part, "functionCall") for part in parts if "functionCall" in part)
        texts, thoughts = ([p.get("text") for p in parts if bool(p.get("thought")) == side] for side in (False, True))
        return [chat.reply_message(texts, thoughts, ((c.get("id"), c.get("name"), c.get("args")) for c in calls))]
    messages, said = [], []
    for part in parts:
        if result := object_at(part, "functionResponse"):
            response = object_at(result, "response")
            messages.append(chat.result_message(result.get("id"), response.get("output") or response))
        elif media := object_at(part, "inlineData"):
            kind = media.get("mimeType")
            said.append(chat.media_part(kind, f"data:{kind};base64,{media.get('data')}"))
        elif part.get("text"):
            said.append(chat.text_part(part["text"]))
    return [*messages, chat.user_message(said)] if said else messages
