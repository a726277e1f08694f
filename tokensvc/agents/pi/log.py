"""pi's sessions: a header, and then a tree of entries. Newer releases log their system text and tools as well."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import PureWindowsPath

from tokensvc.agents import chat_messages as chat
from tokensvc.agents.log_reader import InSession, LogFile, LogReader, Record, object_at, objects_in
from tokensvc.agents.log_tree import Tree
from tokensvc.errors import InvalidInputError
from tokensvc.schemas.replies import SideCall

_ROLES = ("system", "user", "assistant", "toolResult", "bashExecution", "custom", "hookMessage")
_SIDE_CALLS: dict[str, SideCall] = {"compaction": "summary", "branch_summary": "summary", "usage": "upkeep"}


@dataclass
class _Context:
    """What is sent after some entry."""

    messages: dict[str, Record] = field(default_factory=dict)  # by the id of their entry
    ids: list[str] = field(default_factory=list)  # of all entries, as a compaction may point at any
    sections: dict[str, object] = field(default_factory=dict)
    tools: dict[str, Record] = field(default_factory=dict)
    system: list[Record] = field(default_factory=list)
    compacted: bool = False


class PiReader(LogReader):
    has_other_lines = True

    def __init__(self, file: LogFile) -> None:
        super().__init__(file)
        self._header: Record = {}
        self._tree = Tree("parentId", _Context, _add_entry)
        self._last_id: object = None
        self._last_reply: Record = {}

    def recognizes(self, line: Record) -> bool:
        is_entry = "type" in line and "timestamp" in line and ("parentId" in line or "version" not in self._header)
        return _is_header(line) or (bool(self._header) and is_entry)

    def read(self, line: Record) -> Iterator[Record]:
        if _is_header(line):
            self._header, self._tree, self._last_id = line, Tree("parentId", _Context, _add_entry), None
            return
        entry = {"id": self.line_number, "parentId": self._last_id, **line}  # the first format is a plain list
        self._tree.rows[str(entry["id"])], self._last_id = entry, entry["id"]
        message = object_at(entry, "message")
        if message.get("role") == "assistant":
            self._last_reply = message
            context = self._tree.state_after(entry["parentId"])
            request = {"messages": [*context.system, *context.messages.values()], "tools": [*context.tools.values()]}
            sent = {"request": request if context.messages else None, "partial": not context.system}
            if message.get("stopReason") == "error":
                yield self._call(entry, message, context.compacted) | sent | {"error": message.get("errorMessage")}
            elif (usage := _usage_in(message))["total_tokens"]:
                yield self._call(entry, message, context.compacted) | sent | {"usage": usage}
        elif str(entry["type"]) in _SIDE_CALLS and (usage := _usage_in(entry))["total_tokens"]:
            yield self._call(entry, entry if "model" in entry else self._last_reply, False) | {"usage": usage}
        elif message and message.get("role") not in _ROLES:
            raise InvalidInputError("role", f"is none of {', '.join(_ROLES)}, so later prompts lack that message")

    def _call(self, entry: Record, route: Record, compacted: bool) -> Record:
        """A fork begins with its parent's entries, and names the parent's file, which is `TIME_ID.jsonl`."""
        header = self._header
        parent = PureWindowsPath(str(header.get("parentSession") or "")).stem.rpartition("_")[2] or None
        is_copy = parent is not None and str(entry["timestamp"]) < str(header.get("timestamp"))
        side_call = _SIDE_CALLS.get(str(entry["type"]))
        return {
            "id": f"{entry['id']} {entry['timestamp']}",
            "conversation": parent if is_copy else header["id"],
            "gateway": route.get("provider"),
            "model": route.get("model"),
            "format": chat.FORMAT,
            "timestamp": entry["timestamp"],
            "session": InSession(header["cwd"], None if is_copy else parent, None, compacted, side_call, is_copy),
        }


def _is_header(line: Record) -> bool:
    return line.get("type") == "session" and "id" in line and "cwd" in line


def _usage_in(holder: Record) -> Record:
    usage = object_at(holder, "usage")
    counts = chat.usage_of(*map(usage.get, ("input", "cacheRead", "cacheWrite", "output")))
    return counts | {"cache_creation": {"ephemeral_1h_input_tokens": usage.get("cacheWrite1h")}}


def _add_entry(context: _Context, entry: Record) -> None:
    id, message = str(entry["id"]), object_at(entry, "message")
    context.ids.append(id)
    match entry["type"], message.get("role"):
        case "message", "system":
            _change_system(context, message)
        case "message", "assistant" if message.get("stopReason") not in ("error", "aborted"):
            context.messages[id], context.compacted = _as_reply(message.get("content")), False
        case "message", "toolResult":
            context.messages[id] = chat.result_message(message.get("toolCallId"), _parts(message.get("content")))
        case "message", "bashExecution" if not message.get("excludeFromContext"):
            context.messages[id] = chat.user_message(_parts(f"{message.get('command')}\n{message.get('output')}"))
        case "message", "user" | "custom" | "hookMessage":
            context.messages[id] = chat.user_message(_parts(message.get("content")))
        case "custom_message" | "branch_summary", _:
            context.messages[id] = chat.user_message(_parts(entry.get("content") or entry.get("summary")))
        case "compaction", _:
            context.ids = list(dropwhile(lambda each: each != entry.get("firstKeptEntryId"), context.ids))
            kept = {each: context.messages[each] for each in context.ids if each in context.messages and each != id}
            context.messages, context.compacted = {id: chat.user_message(_parts(entry.get("summary"))), **kept}, True
            context.ids = [each for each in context.ids if each != id]
            if system := object_at(entry, "systemMessage"):
                context.sections, context.tools = {}, {}
                _change_system(context, system)
        case "context_edit", _ if (target := str(entry.get("targetId"))) in context.messages:
            _replace(context.messages, target, entry.get("replacement"))


def _change_system(context: _Context, message: Record) -> None:
    """Each system message adds to the text, replaces or removes sections by name, and adds or removes tools."""
    added = "".join(part.get("text", "") for part in _parts(message.get("content")))
    context.sections |= {f"added {len(context.sections)}": added} | object_at(message, "sections")
    for tool in objects_in(message.get("toolsRemoved")):
        context.tools.pop(str(tool.get("name")), None)
    for tool in objects_in(message.get("toolsAdded")):
        function = {key: tool.get(key) for key in ("name", "description", "parameters")}
        context.tools[str(tool.get("name"))] = {"type": "function", "function": function}
    context.system = [{"role": "system", "content": "\n\n".join(map(str, filter(None, context.sections.values())))}]


def _replace(messages: dict[str, Record], id: str, replacement: object) -> None:
    content = replacement.get("content") if isinstance(replacement, dict) else replacement
    if content is None:
        del messages[id]
    elif messages[id]["role"] == "assistant":
        messages[id] = _as_reply(content)
    else:
        messages[id] = {**messages[id], "content": _parts(content)}


def _as_reply(content: object) -> Record:
    blocks = [{"text": content}] if isinstance(content, str) else objects_in(content)
    calls = ((b.get("id"), b.get("name"), b.get("arguments")) for b in blocks if b.get("type") == "toolCall")
    return chat.reply_message((b.get("text") for b in blocks), (b.get("thinking") for b in blocks), calls)


def _parts(content: object) -> list[Record]:
    return [
        chat.media_part(block.get("mimeType"), f"data:{block.get('mimeType')};base64,{block.get('data')}")
        if block.get("type") == "image"
        else chat.text_part(block.get("text"))
        for block in ([{"text": content}] if isinstance(content, str) else objects_in(content))
    ]
