"""A stand-in gateway with a small window. Its model has an agent read some files, one command at a time."""

import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from typing import Any, Literal, NamedTuple, Self

from benchmarks.agents.protocols import PROTOCOLS, Answer, Json, Protocol
from benchmarks.simulation.texts import prose

PROMPT = "Read every part of the report, in order."
DONE = "Every part is read."

Wording = Literal["numbers", "no numbers", "in a stream"]

_HIDDEN_TOKENS = 300  # the gateway's own prompt
_PIECE = re.compile(r" ?\w{1,6}|\s+|[^\w\s]{1,2}")  # the gateway's own tokenizer
_SHELL_TOOLS = {"Bash": "command", "bash": "command", "run_shell_command": "command", "exec_command": "cmd"}
_ERRAND = "Look around the folder for me."
_ERRAND_COMMAND = "echo looked around"
_DELEGATIONS: dict[str, tuple[str, Json]] = {  # by a tool that only that agent offers
    "Agent": ("Agent", {"description": "Look", "prompt": _ERRAND, "run_in_background": False}),
    "exec_command": ("multi_agent_v1.spawn_agent", {"message": _ERRAND, "fork_context": True}),
    "task": ("task", {"description": "Look", "prompt": _ERRAND, "subagent_type": "general"}),
    "invoke_agent": ("invoke_agent", {"agent_name": "generalist", "prompt": _ERRAND}),
    "agent": ("agent", {"description": "Look", "prompt": _ERRAND, "subagent_type": "general-purpose"}),
}
_ASKS_FOR_SUMMARY = re.compile(
    r"<summary> block|CHECKPOINT COMPACTION|</conversation>|(?i:generate) .{,30}<state_snapshot>"
)
_SUMMARY = "<state_snapshot><summary>The user wants every part of the report read. Go on.</summary></state_snapshot>"


@dataclass(frozen=True)
class Task:
    window: int = 40_000
    wording: Wording = "numbers"
    parts: int = 16
    part_characters: int = 9_000
    command: str = "cat part-{}.txt"
    reply_characters: int = 0  # what the model writes beside each command
    delegates: bool = False  # the model first sends a subagent on an errand

    def write_parts(self, folder: Path) -> None:
        for number in range(self.parts):
            text = prose(Random(number), self.part_characters)
            (folder / f"part-{number}.txt").write_text(f"This is part {number}.\n{text}\n", "utf-8")


class Call(NamedTuple):
    kind: Literal["step", "subagent", "summary", "other"]
    tokens: int
    refused: bool
    broke_cache: bool  # a step whose prompt does not begin with that of the step before
    headers: dict[str, str]
    request: Json


class Gateway(ThreadingHTTPServer):
    def __init__(self, task: Task) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.task = task
        self.start_again()

    def start_again(self) -> None:
        self.calls: list[Call] = []
        self._parts_asked_for = 0
        self._parts_seen: set[int] = set()
        self._cached: list[str] = []
        self._has_delegated = False
        self._errand_done = threading.Event()

    @property
    def saw_every_part(self) -> bool:
        return len(self._parts_seen) == self.task.parts

    @property
    def refusals(self) -> int:
        return sum(call.refused for call in self.calls)

    @property
    def summaries(self) -> int:
        return sum(call.kind == "summary" and not call.refused for call in self.calls)

    @property
    def cache_breaks(self) -> int:
        return sum(call.broke_cache for call in self.calls)

    def take(self, request: Json, list_key: str, headers: dict[str, str]) -> tuple[Call, Answer]:
        head = [request.get(key) for key in ("tools", "system", "instructions", "systemInstruction")]
        texts = ["\n".join(_strings(part)) for part in (head, *request[list_key])]
        sizes = [len(_PIECE.findall(text)) for text in texts]
        shared = next((i for i, pair in enumerate(zip(texts, self._cached, strict=False)) if pair[0] != pair[1]), None)
        cached = sum(sizes[: len(self._cached) if shared is None else shared])
        tokens = _HIDDEN_TOKENS + sum(sizes)
        answer = Answer(f"{Random().getrandbits(64):x}", "A report", None, tokens, cached)
        tools = set(_tool_names(request.get("tools")))
        shell = next((name for name in _SHELL_TOOLS if name in tools), None)
        asked = (text for item, text in zip(request[list_key], texts[1:], strict=True) if item.get("role") == "user")
        call = Call("other", tokens, tokens > self.task.window, False, headers, request)
        if _ASKS_FOR_SUMMARY.search(texts[-1]):
            call, answer = call._replace(kind="summary"), answer._replace(text=_SUMMARY)
        elif shell and any(_ERRAND in text for text in asked):
            call, answer = call._replace(kind="subagent"), _run_errand(answer, shell, tools, "".join(texts))
            if _ERRAND_COMMAND in "".join(texts):
                self._errand_done.set()
        elif shell:
            call = call._replace(kind="step", broke_cache=shared is not None and not call.refused)
        if not call.refused:
            self._parts_seen.update(map(int, re.findall(r"This is part (\d+)", "".join(texts))))
            if call.kind == "step" and shell:
                self._cached, answer = texts, self._next_step(answer, shell, tools)
        self.calls.append(call)
        return call, answer

    def _next_step(self, answer: Answer, shell: str, tools: set[str]) -> Answer:
        if self.task.delegates and not self._has_delegated:
            self._has_delegated = True
            return answer._replace(call=next(call for tool, call in _DELEGATIONS.items() if tool in tools))
        if self._has_delegated:  # Codex goes on beside its subagent, and could otherwise end before it
            self._errand_done.wait(30)
        number = self._parts_asked_for
        if number == self.task.parts:
            return answer._replace(text=DONE)
        self._parts_asked_for += 1
        arguments = {_SHELL_TOOLS[shell]: self.task.command.format(number)}
        words = Random(number).choices(
            re.findall("[a-z]+", prose(Random(0), 50_000)), k=self.task.reply_characters // 6
        )
        return answer._replace(text=" ".join([f"Now part {number}.", *words]), call=(shell, arguments))

    def handle_error(self, *_: object) -> None:
        """Agents hang up when they like."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Gateway

    def do_GET(self) -> None:
        self._send(404, {"error": {"message": "no such endpoint"}})

    def do_POST(self) -> None:
        body, path = self.rfile.read(int(self.headers["content-length"])), self.path.partition("?")[0]
        protocol = next((each for each in PROTOCOLS if path.endswith(each.path)), None)
        if protocol is None:
            return self.do_GET()
        request = json.loads(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        call, answer = self.server.take(request, protocol.list_key, headers)
        reply, is_stream = protocol.reply(answer, request.get("model", "")), request.get("stream") or ":stream" in path
        if call.refused:
            return self._refuse(call, protocol, reply.events if is_stream else None)
        return self._send(200, reply.events if is_stream else reply.whole)

    def _refuse(self, call: Call, protocol: Protocol, events: list[Json | str] | None) -> None:
        task = self.server.task
        message = f"Gateway policy: input length {call.tokens} is over the limit of {task.window} tokens"
        if task.wording == "no numbers":
            message = "Gateway policy: the input is too long"
        if task.wording == "in a stream" and events:
            return self._send(200, [*events[: protocol.opening_events], protocol.error_event(message)])
        return self._send(422, {"detail": message})

    def _send(self, status: int, body: Json | list[Json | str]) -> None:
        content = json.dumps(body) if isinstance(body, dict) else "".join(map(_as_event, body))
        self.send_response(status)
        self.send_header("content-type", "application/json" if isinstance(body, dict) else "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content.encode()))

    def log_message(self, *_: Any) -> None:
        pass


def _run_errand(answer: Answer, shell: str, tools: set[str], history: str) -> Answer:
    """A subagent runs one command, and then says that it is done."""
    if _ERRAND_COMMAND not in history:
        return answer._replace(call=(shell, {_SHELL_TOOLS[shell]: _ERRAND_COMMAND}))
    ending = ("complete_task", {"result": {"response": "Nothing new."}}) if "complete_task" in tools else None
    return answer._replace(text="Nothing new.", call=ending)


def _tool_names(tools: Any) -> Iterator[str]:
    for tool in tools or ():
        yield from _tool_names(tool.get("functionDeclarations"))
        yield tool.get("function", tool).get("name", "")


def _as_event(event: Json | str) -> str:
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"


def _strings(value: object) -> Iterator[str]:
    """All text in a part of a request, but for what agents change on each call and providers leave out."""
    if isinstance(value, str) and not value.startswith("x-anthropic-billing-header"):
        yield value
    elif isinstance(value, dict):
        yield from _strings([each for key, each in value.items() if key not in ("cache_control", "type")])
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each)
