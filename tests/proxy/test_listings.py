"""Asking stand-ins for real servers which window they serve."""

import asyncio
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from benchmarks.ports import free_port
from tokensvc.proxy.listings import MAX_REPLY_BYTES, NoWindow, ServedWindow, served_window

CHAT = "/v1/chat/completions"
HANG = object()


class Lister(ThreadingHTTPServer):
    """Answers each path in `replies` with JSON, or with a status, headers and bytes. Any other is a 404."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.replies, self.seen, self.headers = f"http://127.0.0.1:{self.server_port}", {}, [], []

    def window(self, replies, model="m", call=CHAT, **options):
        self.replies, self.seen, self.headers = replies, [], []
        return ask(self.url + call, model, **options)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(f"{self.command} {self.path}")
        self.server.headers.append(self.headers)
        reply = self.server.replies.get(self.path.partition("?")[0], (404, {}, b""))
        if reply is HANG:
            self.rfile.read()
            return
        status, headers, body = reply if isinstance(reply, tuple) else (200, {}, json.dumps(reply).encode())
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def lister():
    with Lister() as lister:
        threading.Thread(target=lister.serve_forever, args=[0.01], daemon=True).start()
        yield lister
        lister.shutdown()


def ask(url, model, headers=None, **options):
    async def run():
        async with httpx2.AsyncHTTPTransport() as transport:
            return await served_window(transport, httpx2.URL(url), headers or {}, model, **options)

    return asyncio.run(run())


def listing(*models, path="/v1/models"):
    return {path: {"object": "list", "data": [{"id": "m", **model} for model in models]}}


def shared(size, **more):
    return ServedWindow(context_window=size, **more)


def cap(size, truncates=False):
    return ServedWindow(max_input_tokens=size, truncates=truncates)


VLLM = {"owned_by": "vllm", "max_model_len": 32_000}
LLAMA = {"owned_by": "llamacpp", "context_length": 131_072}
PROPS = {"/props": {"default_generation_settings": {"n_ctx": 6000}}}
OLLAMA = listing({"id": "m:latest", "owned_by": "library"})
TRAINED = {"model_info": {"general.architecture": "arch", "arch.context_length": 131_072}}
IDLE_OLLAMA = OLLAMA | {"/api/ps": {"models": [{"name": "other:7b", "context_length": 2048}]}, "/api/show": TRAINED}
LOADED_OLLAMA = OLLAMA | {"/api/ps": {"models": [{"name": "M:latest", "context_length": 4096}]}}
LM_STUDIO = listing({"owned_by": "organization_owner"})
OPENROUTER = {"context_length": 1_000_000, "top_provider": {"context_length": 262_144}}
COPILOT = {"capabilities": {"limits": {"max_context_window_tokens": 144_000, "max_prompt_tokens": 128_000}}}


def lm_studio(*sizes):
    instances = [{"id": id, "config": {"context_length": size}} for id, size in zip(["m", "m:2"], sizes, strict=False)]
    model = {"key": "m", "max_context_length": 262_144, "loaded_instances": instances}
    return LM_STUDIO | {"/api/v1/models": {"models": [model]}}


def older_lm_studio(**model):
    unknown_path = {"/api/v1/models": {"error": "Unexpected endpoint or method."}}
    return LM_STUDIO | unknown_path | listing({"max_context_length": 262_144, **model}, path="/api/v0/models")


SERVERS = {
    "vllm": (listing(VLLM | {"id": "other", "max_model_len": 9000}, VLLM), "m", shared(32_000)),
    "vllm adapter": (listing(VLLM, {"id": "lora", "parent": "m", "max_model_len": None}), "lora", shared(32_000)),
    "vllm, another model": (listing(VLLM), "absent", NoWindow.NOT_LISTED),
    "sglang": (listing(VLLM | {"owned_by": "sglang"}), "any name", shared(32_000)),
    "sglang with little memory": (
        listing(VLLM | {"owned_by": "sglang"})
        | {"/get_server_info": {"max_req_input_len": 20_000, "allow_auto_truncate": True}},
        "m",
        shared(32_000, max_input_tokens=20_000, truncates=True),
    ),
    "llama.cpp": (listing(LLAMA | {"meta": {"n_ctx": 4096, "n_ctx_train": 131_072}}), "any name", cap(4096)),
    "older llama.cpp": (listing(LLAMA | {"meta": {"n_ctx_train": 131_072}}) | PROPS, "m", cap(6000)),
    "llama.cpp without props": (listing(LLAMA | {"meta": {"n_ctx_train": 131_072}}), "m", NoWindow.NOT_LISTED),
    "ollama": (LOADED_OLLAMA, "m", cap(4096, truncates=True)),
    "ollama, a user's model": (
        listing({"id": "hf.co/ada/m:q4", "owned_by": "ada"})
        | {"/api/ps": {"models": [{"model": "hf.co/ada/m:q4", "context_length": 8192}]}},
        "hf.co/ada/m:q4",
        cap(8192, truncates=True),
    ),
    "ollama, not loaded": (IDLE_OLLAMA, "m", NoWindow.NOT_YET),
    "ollama, a model file's size": (
        IDLE_OLLAMA | {"/api/show": TRAINED | {"parameters": 'stop "<end>"\nnum_ctx      16384'}},
        "m",
        cap(16_384, truncates=True),
    ),
    "ollama's cloud": (IDLE_OLLAMA | {"/api/show": TRAINED | {"remote_host": "far"}}, "m", cap(131_072)),
    "ollama's cloud, by name": (IDLE_OLLAMA, "m:120b-cloud", cap(131_072)),
    "lm studio": (lm_studio(4096, 9000), "m", cap(4096, truncates=True)),
    "lm studio, a second instance": (lm_studio(4096, 9000), "m:2", cap(9000, truncates=True)),
    "lm studio, not loaded": (lm_studio(), "m", NoWindow.NOT_YET),
    "older lm studio": (older_lm_studio(state="loaded", loaded_context_length=4096), "m", cap(4096, truncates=True)),
    "older lm studio, not loaded": (older_lm_studio(state="not-loaded"), "m", NoWindow.NOT_YET),
    "litellm": (listing({"max_input_tokens": 200_000, "max_output_tokens": 64_000}), "m", cap(200_000)),
    "older litellm": (
        listing({"created": 1677610602})
        | listing({"model_group": "m", "max_input_tokens": 64_000.0}, path="/model_group/info"),
        "m",
        cap(64_000),
    ),
    "openrouter": (listing(OPENROUTER), "m", shared(1_000_000)),
    "openrouter with a suffix": (listing(OPENROUTER), "m:nitro", shared(1_000_000)),
    "openrouter, small": (listing(OPENROUTER | {"context_length": 8192}), "m", shared(8192, truncates=True)),
    "copilot": (listing(COPILOT, path="/models"), "m", cap(128_000)),
}


@pytest.mark.parametrize(("replies", "model", "expected"), SERVERS.values(), ids=SERVERS)
def test_the_served_size_is_taken_and_never_the_trained_one(lister, replies, model, expected):
    assert lister.window(replies, model) == expected


@pytest.mark.parametrize("prefix", ["", "/team%2Fa/v1/llm"])
@pytest.mark.parametrize(
    "call", [CHAT, "/chat/completions", "/v1/responses", "/v1/messages?beta=true", "/api/chat", "/v1beta/models/m:x"]
)
def test_the_server_is_found_from_any_kind_of_call(lister, prefix, call):
    replies = {prefix + path: reply for path, reply in LOADED_OLLAMA.items()}
    assert lister.window(replies, call=prefix + call) == cap(4096, truncates=True)
    assert all(seen.startswith(f"GET {prefix}/") and "?" not in seen for seen in lister.seen)


def test_a_llama_cpp_router_is_never_made_to_load_a_model(lister):
    def router(status):
        other = LLAMA | {"id": "other", "status": {"value": "loaded"}, "meta": {"n_ctx": 512}}
        return listing(other, LLAMA | {"aliases": ["a/b"], "status": {"value": status}}) | PROPS

    assert (lister.window(router("unloaded")), lister.seen) == (NoWindow.NOT_YET, ["GET /v1/models"])
    assert lister.window(router("loaded"), "a/b") == cap(6000)
    assert lister.seen[1:] == ["GET /props?autoload=false&model=a%2Fb"]


def test_a_server_of_no_known_kind_sees_at_most_two_gets(lister):
    assert (lister.window(listing({"owned_by": "acme"})), lister.seen) == (NoWindow.NOT_LISTED, ["GET /v1/models"])
    assert (lister.window({}), lister.seen) == (NoWindow.NOT_LISTED, ["GET /v1/models", "GET /models"])
    assert (lister.window({}, call="/model/m/converse"), lister.seen) == (NoWindow.NOT_LISTED, [])


def test_the_callers_key_is_sent_without_what_describes_its_body(lister):
    headers = {"Authorization": "Bearer k", "Content-Length": "900", "Content-Encoding": "zstd", "Host": "proxy"}
    assert lister.window(listing(VLLM), headers=headers) == shared(32_000)
    [sent] = lister.headers
    assert (sent["authorization"], sent["content-encoding"], f"http://{sent['host']}") == ("Bearer k", None, lister.url)


def test_a_redirect_is_not_followed(lister):
    moved = {"/v1/models": (307, {"location": f"{lister.url}/moved"}, b"")}
    assert lister.window(moved | listing(VLLM, path="/moved")) == NoWindow.NOT_LISTED
    assert "GET /moved" not in lister.seen


def test_a_reply_is_capped_by_its_unpacked_size(lister):
    def packed(padding):
        body = json.dumps(listing(VLLM)["/v1/models"]).encode() + b" " * padding
        return {"/v1/models": (200, {"content-encoding": "gzip"}, gzip.compress(body, 1))}

    assert lister.window(packed(MAX_REPLY_BYTES // 2)) == shared(32_000)
    assert lister.window(packed(MAX_REPLY_BYTES)) == NoWindow.NOT_LISTED


@pytest.mark.parametrize(
    "reply",
    [
        (200, {}, b"<html>Sign in</html>"),
        (200, {}, b"[" * 100_000),
        (200, {}, b'{"data": "\xff"}'),
        (200, {"content-encoding": "gzip"}, b"plain"),
        (401, {}, b"{}"),
        [1],
        {"data": [None, "m", {"id": ["m"], "owned_by": {}}]},
        *({"data": [{"id": "m", "max_model_len": size}]} for size in (0, -1, True, "many", [1], 1e30)),
        {"data": [{"id": "m", "state": {}, "capabilities": {"limits": 7}, "meta": [], "parent": 3}]},
    ],
    ids=lambda reply: repr(reply)[:60],
)
def test_an_odd_reply_lists_nothing(lister, reply):
    assert lister.window({"/v1/models": reply}) == NoWindow.NOT_LISTED


def test_a_server_that_cannot_answer_now_can_be_asked_again(lister):
    assert lister.window({"/v1/models": (503, {}, b"Loading model")}) == NoWindow.NOT_YET
    assert lister.window({"/v1/models": (200, {"content-length": 99}, b"{")}) == NoWindow.NOT_YET
    assert lister.window({"/v1/models": HANG}, timeout=0.05) == NoWindow.NOT_YET
    assert ask(f"http://127.0.0.1:{free_port()}{CHAT}", "m") == NoWindow.NOT_YET
