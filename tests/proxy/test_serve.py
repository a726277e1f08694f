import gzip
import http.client
import json
import re
import socket
import sqlite3
import sys
import threading
import time
import zlib
from contextlib import ExitStack, closing
from pathlib import Path

import brotli
import httpx
import pytest

from benchmarks.ports import free_port
from tests.cli.commands import run
from tests.proxy.upstream import OWN_WORDS, size_of, sse
from tests.servers import Server, eventually
from tokensvc.proxy.deadline import SECONDS_PER_MIB

try:
    from compression import zstd
except ImportError:
    from backports import zstd

KEY, PROMPT = "sk-a-key-that-must-stay-private", "A prompt that must stay private. " * 30
SSE = [("content-type", "text/event-stream")]
MESSAGES = [{"role": "user", "content": PROMPT}]
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": PROMPT}]}]}
CHAT, GEMINI = "/v1/chat/completions", "/v1beta/models/MODEL:"
CALLS = {
    CHAT: {"messages": MESSAGES, "stream_options": {"include_usage": True}},
    "/v1/responses": {"input": PROMPT},
    "/v1/messages": {"messages": MESSAGES},
    f"{GEMINI}generateContent": CONTENTS,
    "/api/chat": {"messages": MESSAGES},
}
COUNTS = {
    "/v1/messages/count_tokens": ({"messages": MESSAGES}, "input_tokens"),
    "/v1/responses/input_tokens": ({"input": PROMPT}, "input_tokens"),
    f"{GEMINI}countTokens": (CONTENTS, "totalTokens"),
}


class Proxy(Server):
    def __init__(self, folder, upstream, *options):
        self.database = folder / "tokensvc.db"
        upstreams = f"acme={upstream.url}/base/ down=http://127.0.0.1:{free_port()}"
        super().__init__(self.database, *options, env={"TOKENSVC_UPSTREAM": upstreams})

    def call(self, path, model, request=None, name="acme", headers=None, **fields):
        body = {**(request or CALLS[path]), **({} if "MODEL" in path else {"model": model}), **fields}
        headers = {"authorization": f"Bearer {KEY}", **(headers or {})}
        return self.http.post(f"/proxy/{name}{path.replace('MODEL', model)}", json=body, headers=headers)

    def raw(self, method, path, body=None, headers=()):
        """With nothing tidied or decoded on the way."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        connection.request(method, path, body, dict(headers))
        return connection

    def learned(self, model):
        def route():
            reply = self.http.get(f"/calibrations/{model}?gateway=acme")
            return reply.status_code == 200 and reply.json()["observations"] and reply.json()

        return eventually(route)


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, shared_upstream):
    with Proxy(tmp_path_factory.mktemp("proxy"), shared_upstream, "--no-fit", "--no-translate-errors") as server:
        yield server


@pytest.fixture(scope="module")
def translator(tmp_path_factory, shared_upstream):
    options = "--token", "full", "--count-token", "partial"
    with Proxy(tmp_path_factory.mktemp("translator"), shared_upstream, *options) as server:
        server.http.headers.update({"x-tokensvc-token": "full", "x-api-key": "full"})
        yield server


@pytest.fixture
def model(gateway):
    return f"gpt-4o-{gateway}"


@pytest.mark.parametrize("method", ["GET", "HEAD", "PUT", "DELETE", "PROPFIND", "OPTIONS"])
def test_any_call_passes_unchanged(proxy, upstream, method):
    answer, body = bytes(range(256)), None if method in ("GET", "HEAD") else b"\xff\0 no JSON"
    cookies = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("location", f"{upstream.url}/elsewhere")]
    upstream.script = lambda handler, _: handler.reply(307, answer, cookies)
    sent = {"authorization": KEY, "x-odd": "caf\xe9", "accept-encoding": "odd"}
    dropped = {"x-tokensvc-client": "me", "x-tokensvc-token": "t", "connection": "x-hop", "x-hop": "1"}

    with closing(proxy.raw(method, "/proxy/acme//a%2Fb/@c:d/?x=%20&x=a+b|c", body, sent | dropped)) as connection:
        reply = connection.getresponse()
        assert (reply.status, reply.read()) == (307, b"" if method == "HEAD" else answer)

    assert set(cookies) <= set(reply.getheaders())
    assert len(reply.headers.get_all("date")) == 1
    sent |= {"host": upstream.url.removeprefix("http://")} | ({"content-length": str(len(body))} if body else {})
    assert upstream.seen == [(method, "/base//a%2Fb/@c:d/?x=%20&x=a+b|c", sent, body or b"")]


def test_a_304_that_states_a_length_is_no_fault(proxy, upstream):
    def not_modified(handler, _):
        handler.send_response(304)
        handler.send_header("content-length", "50")
        handler.end_headers()

    upstream.script = not_modified

    assert [proxy.http.get("/proxy/acme/v1/models").status_code for _ in range(2)] == [304, 304]
    assert "Traceback" not in proxy.log


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", CALLS)
def test_every_format_teaches(proxy, upstream, model, path, stream):
    if stream and "MODEL" in path:
        proxy.call(f"{GEMINI}streamGenerateContent?alt=sse", model, CONTENTS)
    else:
        proxy.call(path, model, **({} if "MODEL" in path else {"stream": stream}))

    assert proxy.learned(model)["observations"][0]["reported"] == size_of(upstream.seen[0].body)


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd.compress)],
)
def test_compressed_bodies_pass_and_teach(proxy, upstream, model, encoding, pack):
    request, answer = (
        pack(json.dumps({"model": model, **CALLS[CHAT]}).encode()),
        pack(sse({"usage": {"prompt_tokens": 321}})),
    )
    headers = [("content-encoding", encoding)]
    upstream.script = lambda handler, _: handler.reply(200, iter([answer[:9], answer[9:]]), headers)

    with closing(proxy.raw("POST", f"/proxy/acme{CHAT}", iter([request[:9], request[9:]]), headers)) as connection:
        assert connection.getresponse().read() == answer

    assert upstream.seen[0].body == request
    assert proxy.learned(model)["observations"][0]["reported"] == 321


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("status", [pytest.param(200, marks=pytest.mark.soak), 400])
def test_a_reply_that_unpacks_to_a_gigabyte_passes_without_being_unpacked(tmp_path, upstream, status):
    packer = zlib.compressobj(wbits=31)
    first, next_megabyte = (packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    packed = first + next_megabyte * 1000
    upstream.script = lambda handler, _: handler.reply(status, packed, [("content-encoding", "gzip")])

    with Proxy(tmp_path, upstream) as proxy:
        body = json.dumps({"model": "gpt-4o", **CALLS[CHAT]})
        with closing(proxy.raw("POST", f"/proxy/acme{CHAT}", body)) as connection:
            assert connection.getresponse().read() == packed
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{proxy.process.pid}/status").read_text())
    assert int(peak[1]) < 500_000


def test_a_body_that_cannot_be_decoded_still_passes(proxy, upstream):
    def slowly():
        for chunk in (b"no gzip", b" at", b" all"):
            yield chunk
            time.sleep(0.02)

    upstream.script = lambda handler, _: handler.reply(200, slowly(), [("content-encoding", "gzip")])

    with closing(proxy.raw("POST", f"/proxy/acme{CHAT}", b"{")) as connection:
        assert connection.getresponse().read() == b"no gzip at all"


@pytest.mark.parametrize("has_begun", [True, False])
def test_a_chunk_arrives_at_once_and_a_hang_up_reaches_the_upstream(proxy, upstream, model, has_begun):
    first, hung_up = sse({"type": "message_start", "message": {"usage": {"input_tokens": 345}}}), threading.Event()

    def script(handler, _):
        def chunks():
            yield first
            wait()

        def wait():
            handler.rfile.read(1)
            hung_up.set()

        return handler.reply(200, chunks(), SSE) if has_begun else wait()

    upstream.script = script
    body = json.dumps({"model": model, "messages": MESSAGES})
    with closing(proxy.raw("POST", "/proxy/acme/v1/messages", body)) as connection:
        eventually(lambda: upstream.seen)
        if has_begun:
            assert connection.getresponse().read1() == first
        assert not hung_up.is_set()

    assert hung_up.wait(5)
    if has_begun:
        assert proxy.learned(model)["observations"][0]["reported"] == 345


@pytest.mark.soak
def test_a_stalled_upload_is_cut_off_and_one_that_waits_for_the_upstream_is_not(database):
    def upload(name, length, path="/v1/files"):
        caller = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 2 * SECONDS_PER_MIB))
        caller.sendall(
            f"POST /proxy/{name}{path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()
        )
        return caller

    large = b" " * 2**25 + b"end"  # more than the sockets on the way can hold
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        upstreams = f"acme=http://127.0.0.1:{listener.getsockname()[1]} down=http://127.0.0.1:{free_port()}"
        server = stack.enter_context(Server(database, env={"TOKENSVC_UPSTREAM": upstreams}))
        waiting = upload("acme", len(large))
        threading.Thread(target=waiting.sendall, args=[large]).start()
        busy_upstream = stack.enter_context(listener.accept()[0])
        time.sleep(1)

        for stalled in upload("acme", 100), upload("down", 100), upload("acme", 100, CHAT):
            reply = stalled.makefile("rb").read()
            assert reply.startswith(b"HTTP/1.1 408")
            assert b"each MiB has 20 seconds" in reply
        with listener.accept()[0] as abandoned:
            assert abandoned.makefile("rb").read().endswith(b"\r\n\r\n")

        with busy_upstream.makefile("rb") as taken:
            while taken.readline().strip():
                pass
            assert taken.read(len(large)) == large
        busy_upstream.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
        assert waiting.recv(1000).startswith(b"HTTP/1.1 204")


def test_a_stream_that_breaks_off_does_so_for_the_caller(proxy, upstream, model):
    def chunks():
        yield b"data: {}\n\n"
        raise OSError

    upstream.script = lambda handler, _: handler.reply(200, chunks(), SSE)

    with pytest.raises(httpx.RemoteProtocolError):
        proxy.call(CHAT, model)


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        (CHAT, lambda reply: reply["error"]["type"] == "server_error"),
        ("/v1/messages", lambda reply: (reply["type"], reply["error"]["type"]) == ("error", "api_error")),
        (f"{GEMINI}generateContent", lambda reply: reply["error"]["code"] == 502),
        ("/api/chat", lambda reply: "upstream down" in reply["error"]),
    ],
)
def test_an_unreachable_upstream_is_a_502_in_the_callers_shape(proxy, model, path, shape):
    reply = proxy.call(path, model, name="down")

    assert reply.status_code == 502
    assert shape(reply.json())


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/proxy/other/v1/models", {}, 404),
        ("/proxy/acme/../v1/models", {}, 400),
        ("/proxy/acme/%2e%2E/v1/models", {}, 400),
        ("/proxy/acme/v1/responses", {"connection": "Upgrade", "upgrade": "websocket"}, 426),
        ("/proxy/acme/v1/models", {"host": "other.example"}, 403),
        ("/proxy/acme/v1/models", {"origin": "http://other.example"}, 403),
    ],
)
def test_what_is_refused_reaches_no_upstream(proxy, upstream, path, headers, status):
    with closing(proxy.raw("GET", path, headers=headers)) as connection:
        assert connection.getresponse().status == status
    assert upstream.seen == []


@pytest.mark.parametrize(("token", "status"), [("full", 200), ("partial", 403), ("wrong", 401), ("", 401)])
def test_the_token_has_a_header_of_its_own(translator, upstream, model, token, status):
    assert translator.call(CHAT, model, headers={"x-tokensvc-token": token}).status_code == status
    assert len(upstream.seen) == (status == 200)


def test_a_call_that_teaches_nothing_is_explained_once(proxy, upstream, model):
    for _ in range(3):
        proxy.call(CHAT, model, stream=True, stream_options=None)
    proxy.call(CHAT, model)
    proxy.learned(model)

    (line,) = (line for line in proxy.log.splitlines() if model in line)
    assert "include_usage" in line


def test_an_overflow_passes_and_teaches_and_nothing_private_is_kept(proxy, upstream, model):
    error = {"detail": f"{OWN_WORDS['detail']}. Key {KEY}. {PROMPT}"}
    upstream.script = lambda handler, _: handler.reply(422, error)

    proxy.call(f"{CHAT}?key={KEY}", model, {"messages": PROMPT})
    reply = proxy.call(f"{CHAT}?key={KEY}", model, CALLS[CHAT])

    assert (reply.status_code, reply.json()) == (422, error)
    assert proxy.learned(model)["learned_limit"]["tokens"] == 64_000
    kept = proxy.log.encode() + b"".join(file.read_bytes() for file in proxy.database.parent.iterdir())
    assert b"stay private" not in kept
    assert KEY.encode() not in kept


def test_a_call_does_not_wait_for_the_database(proxy, upstream, model):
    with closing(sqlite3.connect(proxy.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [proxy.call(CHAT, model).status_code for _ in range(3)] == [200] * 3
        assert other.execute("SELECT count(*) FROM routes WHERE model = ?", [model]).fetchone() == (0,)

    assert proxy.learned(model)["samples"]


def test_a_count_lifts_no_limit(proxy, upstream, model):
    proxy.post("/feedback/error", gateway="acme", model=model, error="prompt is too long: 400 tokens > 256 maximum")
    upstream.script = lambda handler, _: handler.reply(200, {"input_tokens": 400})

    proxy.call("/v1/messages/count_tokens", model, {"messages": MESSAGES})

    eventually(lambda: proxy.learned(model)["samples"])
    assert proxy.learned(model)["learned_limit"]["tokens"] == 256


@pytest.mark.parametrize("path", COUNTS)
def test_a_count_endpoint_teaches_and_a_missing_one_is_answered(proxy, upstream, model, path):
    request, field = COUNTS[path]
    upstream.script = lambda handler, _: handler.reply(200, {field: 777})
    assert proxy.call(path, model, request).json() == {field: 777}
    proxy.learned(model)

    for status, expected in ((404, 200), (405, 200), (501, 200), (401, 401)):
        upstream.script = lambda handler, _, status=status: handler.reply(status, {field: 1})
        reply = proxy.call(path, model, request)
        assert (reply.status_code, reply.json()[field]) == (expected, 777 if expected == 200 else 1)


@pytest.mark.parametrize(
    ("path", "wording"),
    [
        (CHAT, "maximum context length is 64000 tokens. However, your messages resulted in 70211 tokens"),
        ("/v1/responses", '"code":"context_length_exceeded"'),
        ("/v1/messages", '"prompt is too long: 70211 tokens > 64000 maximum"'),
        (f"{GEMINI}generateContent", "token count (70211) exceeds the maximum number of tokens allowed (64000)"),
    ],
)
@pytest.mark.parametrize("form", ["status", "compressed", "success", "event"])
def test_an_overflow_is_translated(translator, upstream, model, path, wording, form):
    error, opening = {"error": {"message": OWN_WORDS["detail"]}}, b": hello\r\n\r\n"
    upstream.script = lambda handler, _: handler.reply(
        *{
            "status": (422, OWN_WORDS),
            "compressed": (500, gzip.compress(json.dumps(error).encode()), [("content-encoding", "gzip")]),
            "success": (200, error),
            "event": (200, iter([opening + sse(error)[:30], sse(error)[30:]]), SSE),
        }[form]
    )

    reply = translator.call(path, model)

    assert wording in reply.text
    assert (reply.status_code, reply.content.startswith(opening)) == ((200, True) if form == "event" else (400, False))
    assert translator.learned(model)["learned_limit"]["tokens"] == 64_000


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, b'{"error": {"message": "Rate limit: 30000 tokens per min, requested 70211"}}'),
        (400, b'{"error": {"message": "Too long for us", "code": "context_length_exceeded"}}'),
        (200, b'{"choices": [{"message": {"content": "\\"error\\": prompt is too long"}}], "error": null}'),
        (500, b"prompt is too long " * 100_000),
    ],
    ids=["rate limit", "the provider's code", "an answer", "huge"],
)
@pytest.mark.parametrize("as_event", [False, True])
def test_nothing_else_is_rewritten(translator, upstream, model, status, body, as_event):
    sent = (200, iter([b"data: ", body]), SSE) if as_event else (status, body)
    upstream.script = lambda handler, _: handler.reply(*sent)

    reply = translator.call(CHAT, model)

    assert (reply.status_code, reply.content) == (sent[0], b"data: " * as_event + body)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--upstream", "http://127.0.0.1:1"], "expected NAME=URL"),
        (["--upstream", "a=127.0.0.1:1"], "must be an http:// or https:// URL"),
        (["--upstream", "a=http://me:secret@127.0.0.1:1"], "must hold no password"),
        (["--upstream", "a=http://127.0.0.1:1", "--upstream", "a=http://127.0.0.1:2"], "given twice"),
    ],
)
def test_a_bad_setting_stops_the_start(options, message):
    result = run("serve", *options)

    assert result.exit_code == 1
    assert message in result.stderr
    assert "secret" not in result.stderr
