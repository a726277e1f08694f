"""A stand-in gateway for OpenAI's chat and Responses APIs. It counts 1.3 times as high as o200k."""

import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile

from benchmarks.simulation.gateway import Gateway

LIMIT = 60_000
REFUSALS = {
    "numbers": "prompt token count of {size} exceeds the limit of {limit}",
    "no-numbers": "Your input exceeds the context window of this model.",
}
MODELS = [{"id": "gpt-4o"}, {"id": "house-model", "max_model_len": 32_000}, {"id": "text-embedding-3-small"}]

TRAINED = {"general.architecture": "qwen3", "qwen3.context_length": 262_144}
SHOWN = {
    "qwen3:8b": {"model_info": TRAINED, "capabilities": ["completion", "tools"]},
    "tuned:latest": {"model_info": TRAINED, "capabilities": ["completion", "vision"], "parameters": "num_ctx  8192"},
    "qwen3-coder:480b-cloud": {"model_info": TRAINED, "capabilities": ["tools"], "parameters": "num_ctx  8192"},
}
LISTINGS = {
    "/llama/v1/models": {"data": [{"id": "local.gguf", "owned_by": "llamacpp"}]},
    "/llama/props": {"default_generation_settings": {"n_ctx": 8192}, "modalities": {"vision": False}},
    "/studio/v1/models": {"data": [{"id": "local", "owned_by": "organization_owner"}]},
    "/studio/api/v1/models": {
        "models": [{"key": "local", "loaded_instances": [{"id": "local", "config": {"context_length": 8192}}]}]
    },
    "/sglang/v1/models": {"data": [{"id": "local", "owned_by": "sglang", "max_model_len": 100_000}]},
    "/sglang/server_info": {"max_req_input_len": 7168},
    "/copilot/v1/models": {"data": [{"id": "plain", "capabilities": {"supports": {"tool_calls": True}}}]},
}


@dataclass
class ReceivedCall:
    path: str
    key: str | None
    body: dict
    kind: str  # "turn", "summary", "refused" or "other"
    size: int
    was_cancelled: bool = False


class StandIn(ThreadingHTTPServer):
    """The first step of a path names the refusal's wording. A user's "Read FILE" gets a call of `read_file`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.cache, self.loaded, self.removed = [], [], [], []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path == "/ollama/api/ps":
            return self._answer(200, {"models": [{"name": id, "context_length": 16_384} for id in self.server.loaded]})
        if self.path == "/ollama/v1/models":
            ids = (id for id in SHOWN if id not in self.server.removed)
            return self._answer(200, {"data": [{"id": id, "owned_by": "library"} for id in ids]})
        return self._answer(200, LISTINGS.get(self.path.partition("?")[0], {"data": MODELS}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/ollama/api/show":
            return self._answer(200, SHOWN[body["model"]])
        if self.path == "/ollama/api/generate":
            self.server.loaded.append(body["model"])
            return self._answer(200, {"done_reason": "load"})
        call = ReceivedCall(self.path, self.headers["authorization"], body, "other", 100)
        self.server.calls.append(call)
        try:
            self._respond(body) if self.path.endswith("/responses") else self._chat(body, call)
        except OSError:
            call.was_cancelled = True

    def _chat(self, body, call):
        gateway, messages = Gateway("o200k_base", factor=1.3), body["messages"]
        call.size, last = gateway.size(body), str(messages[-1]["content"])
        if call.size > LIMIT:
            call.kind = "refused"
            message = REFUSALS[self.path.split("/")[1]].format(size=call.size, limit=LIMIT)
            return self._answer(400, {"error": {"message": message}})
        deltas, cached = [{"reasoning_content": "Thinking."}, {"content": "Do"}, {"content": "ne."}], 0
        if "<summary>" in last or "Summarize the conversation" in last:
            call.kind, deltas = "summary", [{"content": "<summary>Some files were read.</summary>"}]
        elif last == "Look twice.":
            looks = (
                {"index": 0, "id": id, "function": {"name": "look", "arguments": f'{{"at": "{id}"}}'}} for id in "ab"
            )
            deltas = [{"tool_calls": [look]} for look in looks]
        elif body.get("tools"):
            call.kind = "turn"
            pairs = takewhile(lambda pair: pair[0] == pair[1], zip(self.server.cache, messages, strict=False))
            if shared := [message for message, _ in pairs]:
                cached = gateway.size({**body, "messages": shared})
            self.server.cache = messages
            if messages[-1]["role"] == "user" and (asked := last.rpartition("Read /")[2].split()) and "Read /" in last:
                arguments = json.dumps({"filePath": f"/{asked[0]}", "startLine": 1, "endLine": 1000})
                start = {"index": 0, "id": f"call_{len(self.server.calls)}", "function": {"name": "read_file"}}
                pieces = [
                    start,
                    *({"index": 0, "function": {"arguments": part}} for part in (arguments[:9], arguments[9:])),
                ]
                deltas = [{"tool_calls": [piece]} for piece in pieces]
        usage = {"prompt_tokens": call.size, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": cached}}
        events = [*({"choices": [{"delta": delta}]} for delta in deltas), {"choices": [], "usage": usage}]
        return self._stream(events[1:2] * 600, pause=0.05) if last == "Go on for ever." else self._stream(events)

    def _respond(self, body):
        reasoning = {"type": "reasoning", "id": "rs_1", "encrypted_content": "sealed"}
        call = {"type": "function_call", "call_id": "call_2", "name": "look", "arguments": '{"again": true}'}
        self._stream(
            [
                {"type": "response.reasoning_summary_text.delta", "item_id": "rs_1", "delta": "Thinking."},
                {"type": "response.output_item.done", "item": reasoning},
                *({"type": "response.output_text.delta", "delta": delta} for delta in ("Do", "ne.")),
                {"type": "response.output_item.done", "item": call},
                {"type": "response.completed", "response": {"usage": {"input_tokens": 400, "output_tokens": 9}}},
            ]
        )

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def _stream(self, events, pause=0.0):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            time.sleep(pause)
