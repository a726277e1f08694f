"""Loopback stand-ins: a gateway that speaks OpenAI's and Anthropic's protocols, and a service that only listens."""

import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "the model's private answer"
CACHED = 100


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, str(self.headers), body.decode()))
        self.server.answer(self, json.loads(body))

    def reply(self, status, chunks, kind="application/json", compress=False, headers=()):
        self.send_response(status)
        for header in {"content-type": kind, "transfer-encoding": "chunked", **dict(headers)}.items():
            self.send_header(*header)
        if compress:
            self.send_header("content-encoding", "gzip")
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        for chunk in chunks:
            data = chunk.encode()
            self._write(packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) if compress else data)
        if compress:
            self._write(packer.flush())
        self._write(b"")

    def _write(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def log_message(self, *_):
        pass


class _Loopback(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self.proceed = threading.Event()
        self.proceed.set()

    def handle_error(self, *_):
        """Tests hang up in the middle of streams."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.proceed.set()
        self.shutdown()
        self.server_close()


class Listener(_Loopback):
    """Answers once `proceed` is set."""

    def answer(self, handler, _):
        self.proceed.wait(30)
        handler.reply(200, ["{}"])


class Gateway(_Loopback):
    """Reports `size` for every prompt. A stream stops after its first event until `proceed` is set."""

    size = 1500
    compress = False
    refusal = None  # a status and an error; with status 200, the error comes inside the stream

    def answer(self, handler, request):
        if handler.path.startswith("/moved"):
            return handler.reply(307, [], headers={"location": handler.path.removeprefix("/moved")})
        if self.refusal and self.refusal[0] != 200:
            return handler.reply(self.refusal[0], [json.dumps({"error": self.refusal[1]})], compress=self.compress)
        speak = {"completions": _chat, "responses": _responses, "messages": _anthropic}[handler.path.split("/")[-1]]
        whole, events = speak(self.size, request, self.refusal and self.refusal[1])
        if not request.get("stream"):
            return handler.reply(200, [json.dumps(whole)], compress=self.compress)
        return handler.reply(200, self._stream(events), "text/event-stream", self.compress)

    def _stream(self, events):
        for event in events:
            name = f"event: {event['type']}\r\n" if isinstance(event, dict) and "type" in event else ""
            text = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\r\n\r\n"
            yield from (text[start : start + 37] for start in range(0, len(text), 37))
            self.proceed.wait(30)


def _chat(size, request, error):
    usage = {"prompt_tokens": size, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": CACHED}}
    message = {"role": "assistant", "content": ANSWER}
    events = [{"choices": [{"index": 0, "delta": message}], "usage": None}]
    if error:
        events.append({"error": error})
    elif request.get("stream_options"):
        events.append({"choices": [], "usage": usage})
    return {"choices": [{"index": 0, "message": message}], "usage": usage}, [*events, "[DONE]"]


def _responses(size, _, error):
    usage = {"input_tokens": size, "output_tokens": 5, "input_tokens_details": {"cached_tokens": CACHED}}
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}]
    whole = {"output": output, "usage": None if error else usage, "error": error}
    return whole, [
        {"type": "response.created", "response": {"output": [], "usage": None, "error": None}},
        {"type": "response.output_text.delta", "delta": ANSWER},
        {"type": "response.failed" if error else "response.completed", "response": whole},
    ]


def _anthropic(size, _, error):
    usage = {"input_tokens": size - CACHED, "cache_read_input_tokens": CACHED, "output_tokens": 1}
    whole = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": ANSWER}], "usage": usage}
    if error:
        return whole, [{"type": "error", "error": error}]
    return whole, [
        {"type": "message_start", "message": {**whole, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ANSWER}},
        {"type": "message_delta", "delta": {}, "usage": {"input_tokens": None, "output_tokens": 5}},
        {"type": "message_stop"},
    ]
