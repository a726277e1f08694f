"""A stand-in gateway on loopback. It speaks each protocol well enough for real agents, or follows a script."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

ANSWER = "the stand-in's answer"
OWN_WORDS = {"detail": "Gateway policy: input length 70211 is over the limit of 64000 tokens"}


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if not name.startswith("do_"):
            raise AttributeError(name)
        return self._answer

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if "transfer-encoding" in self.headers:
            while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
                body += chunk
        seen = Seen(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        # The proxy asks for the window in the background. Most tests are about the calls.
        if seen.headers.get("accept-encoding") == "gzip" and seen.headers.get("accept") == "application/json":
            self.server.asked.append(seen)
            listing = self.server.listings.get(seen.path)
            return self.reply(200, listing) if listing else self.reply(404, {})
        self.server.seen.append(seen)
        return self.server.script(self, seen)

    def reply(self, status, body, headers=()):
        """`body` is JSON, bytes, or an iterator of chunks."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        is_whole = isinstance(body, bytes)
        framing = {"content-length": len(body)} if is_whole else {"transfer-encoding": "chunked"}
        self.send_response(status)
        for header in (*framing.items(), *(headers or [("content-type", "application/json")])):
            self.send_header(*header)
        self.end_headers()
        if is_whole:
            self.wfile.write(b"" if self.command == "HEAD" else body)
        else:
            for chunk in body:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

    def stream(self, events):
        self.reply(200, map(sse, events), [("content-type", "text/event-stream")])

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen, self.asked, self.listings = [], [], {}
        self.script = like_the_provider

    def handle_error(self, *_):
        """Tests hang up in the middle of streams."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def sse(event):
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def size_of(body):
    """What the gateway reports: its own tokenizer, and a prompt of its own."""
    return len(body) // 4 + 500


def like_the_provider(handler, seen):
    path = seen.path.partition("?")[0]
    speak = next((speak for pattern, speak in _PROTOCOLS.items() if re.search(pattern, path)), None)
    if speak is None or seen.method != "POST":
        return handler.reply(404, {"error": {"message": "no such endpoint"}})
    request = json.loads(seen.body)
    whole, events = speak(size_of(seen.body), request)
    if path.endswith("/api/chat"):
        return handler.reply(200, (json.dumps(event).encode() + b"\n" for event in events))
    return handler.stream(events) if request.get("stream") or ":stream" in path else handler.reply(200, whole)


def _chat(size, request):
    usage = {"prompt_tokens": size, "completion_tokens": 5, "total_tokens": size + 5}
    message, named = {"role": "assistant", "content": ANSWER}, {"id": "chat_1", "model": request["model"]}
    events = [{**named, "choices": [{"index": 0, "delta": message, "finish_reason": "stop"}]}]
    events += [{**named, "choices": [], "usage": usage}] if request.get("stream_options") else []
    whole = {**named, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}
    return whole, [*events, "[DONE]"]


def _responses(size, request):
    usage = {"input_tokens": size, "output_tokens": 5, "total_tokens": size + 5}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    done = {**item, "content": [{"type": "output_text", "text": ANSWER, "annotations": []}]}
    begun = {"id": "resp_1", "created_at": 1, "model": request["model"], "output": []}
    whole, place = {**begun, "output": [done], "usage": usage}, {"output_index": 0}
    return whole, [
        {"type": "response.created", "response": begun},
        {"type": "response.output_item.added", **place, "item": item},
        {"type": "response.output_text.delta", **place, "item_id": "msg_1", "content_index": 0, "delta": ANSWER},
        {"type": "response.output_item.done", **place, "item": done},
        {"type": "response.completed", "response": whole},
    ]


def _anthropic(size, request):
    usage = {"input_tokens": size, "output_tokens": 1}
    begun = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude", "content": [], "usage": usage}
    return {**begun, "content": [{"type": "text", "text": ANSWER}]}, [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]


def _gemini(size, _):
    candidate = {"content": {"role": "model", "parts": [{"text": ANSWER}]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": size, "candidatesTokenCount": 5, "totalTokenCount": size + 5}
    whole = {"candidates": [candidate], "usageMetadata": usage}
    return whole, [whole]


def _ollama(size, _):
    message = {"role": "assistant", "content": ANSWER}
    last = {"message": {**message, "content": ""}, "done": True, "prompt_eval_count": size, "eval_count": 5}
    return last, [{"message": message, "done": False}, last]


_PROTOCOLS = {
    "/chat/completions$": _chat,
    "/responses$": _responses,
    "/v1/messages$|/invoke$|claude.*awPredict$": _anthropic,
    "enerateContent$": _gemini,
    "/api/chat$": _ollama,
}
