"""Long counts stop when their callers go, and the processes that read PDFs come and go unseen."""

import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from litestar.testing import TestClient

from tests.documents import document, pdf
from tests.servers import Server, eventually
from tokensvc.api.app import Settings, create_app
from tokensvc.counting import load_tokenizer

pytestmark = pytest.mark.soak

SLOW_PAGE = b"BT /F1 12 Tf (one two) Tj ET " * 20_000


def with_documents(*contents):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": [document(each) for each in contents]}]}


def raw_post(path, fields):
    body = json.dumps(fields).encode()
    return b"POST %b HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (path.encode(), len(body), body)


def answers(server, status):
    line = f'tokensvc_request_seconds_count{{path="/count",status="{status}"}} '
    return float(server.http.get("/metrics").text.partition(line)[2].partition("\n")[0] or 0)


def workers_of(server):
    return psutil.Process(server.process.pid).children()


@pytest.mark.parametrize("work", ["text", "documents"])
def test_counts_whose_callers_have_gone_are_dropped(database, work):
    texts = [{"role": "user", "content": f"{number} " + "Привет Мир " * 1000} for number in range(300)]
    fields = {"model": "claude-sonnet-4-5", "messages": texts} if work == "text" else None
    request = raw_post("/count", fields or with_documents(*[pdf(1, SLOW_PAGE[:29_000])] * 100))
    with Server(database) as server:
        server.post("/count", model="claude-sonnet-4-5", text="loads the tokenizer")
        process = psutil.Process(server.process.pid)
        at_start = process.cpu_times().user
        with ExitStack() as callers:
            for _ in range(8):
                callers.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(request)
            eventually(lambda: workers_of(server) or process.cpu_times().user > at_start + 0.5)

        eventually(lambda: answers(server, 408) + answers(server, 400) + answers(server, 200) == 9, 60)

        assert answers(server, 200) == 1
        assert answers(server, 408) > 0
        assert "Unexpected" not in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_report_whose_caller_has_gone_is_kept(server, gateway):
    fields = {"model": "gpt-4o", "gateway": gateway, "text": "one two " * 100_000, "prompt_tokens": 200_008}
    with socket.create_connection(("127.0.0.1", server.port)) as caller:
        caller.sendall(raw_post("/feedback/usage", fields))
        eventually(lambda: server.unread_bytes == 0)

    eventually(lambda: server.http.get(f"/calibrations/gpt-4o?gateway={gateway}").json().get("samples") == 1)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/count", {"model": "claude-sonnet-4-5", "text": "hi"}),
        ("/count?model=claude-sonnet-4-5", {"model": "house", "text": "hi"}),
        ("/count", {"model": {"id": "house", "family": "claude-sonnet-4.5"}, "text": "hi"}),
        ("/v1beta/models/claude-sonnet-4-5:countTokens", {"model": "house", "contents": [{"parts": [{"text": "hi"}]}]}),
    ],
)
def test_no_vocabulary_is_loaded_on_the_event_loop(monkeypatch, path, fields):
    threads = set()

    def load_noting_thread(profile):
        threads.add(threading.current_thread().name.partition("_")[0])
        load_tokenizer(profile)

    with TestClient(create_app(Settings(":memory:", 1.5, None, None, [], False, False)), "http://127.0.0.1") as http:
        http.post("/count", json={"model": "house", "text": "hi"}).raise_for_status()
        monkeypatch.setattr("tokensvc.service.routes.load_tokenizer", load_noting_thread)
        http.post(path, json=fields).raise_for_status()

    assert threads == {"tokensvc-count"}


def test_a_worker_that_dies_is_replaced_and_none_outlasts_the_server(database):
    with Server(database) as server, ThreadPoolExecutor() as pool:
        assert server.post("/count", **with_documents(pdf(2)))["breakdown"]["media"] == 10
        [idle] = workers_of(server)
        idle.kill()
        assert server.post("/count", **with_documents(pdf(3)))["breakdown"]["media"] == 15

        [busy] = workers_of(server)
        at_start = busy.cpu_times().user
        counting = pool.submit(server.post, "/count", **with_documents(pdf(1, SLOW_PAGE)))
        eventually(lambda: busy.cpu_times().user > at_start)
        busy.kill()
        assert counting.result()["warnings"] == ["PDFs are estimated from their pages and text."]

        [last] = workers_of(server)
        server.process.kill()
        eventually(lambda: not last.is_running() or last.status() == psutil.STATUS_ZOMBIE)


def test_a_script_with_no_main_guard_runs_once_and_leaves_nothing(tmp_path):
    messages = [{"role": "user", "content": f"message {number}"} for number in range(100)]
    script = tmp_path / "script.py"
    script.write_text(f"""
import threading, psutil
from tokensvc import TokenService

with TokenService(":memory:") as service:
    service.count(model="claude-sonnet-4-5", messages={messages})
    service.count(model="gpt-4o", messages={messages})
    print(service.count(**{with_documents(pdf(2))}).breakdown.media, len(psutil.Process().children()))
print(threading.active_count(), len(psutil.Process().children()))
""")

    ran = subprocess.run([sys.executable, "-W", "error", script], capture_output=True, text=True, check=False)

    assert (ran.stdout, ran.stderr) == ("10 1\n1 0\n", "")


def test_a_program_that_ends_while_the_bulk_engine_loads_waits_for_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import atexit, sys, threading, time
atexit.register(lambda: print(sum(isinstance(each, threading.Timer) for each in threading.enumerate())))
from tokensvc import TokenService

service = TokenService(":memory:")
for start in range(3):
    service.count(model="gpt-4o", text=" ".join(map(str, range(start, 100_000))))
while "fastokens" not in sys.modules:
    time.sleep(0.01)
""")

    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False, timeout=120)

    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "0\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only there is a fork without exec usual")
def test_long_text_is_counted_in_a_forked_child_and_while_python_exits(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import atexit, os, signal
from tokensvc import TokenService
from tokensvc.catalog import Catalog
from tokensvc.tokenizing import engines

def count(service, word):
    print(service.count(model="gpt-4o", text=word * 20_000).raw, flush=True)

engines.load(Catalog().profile("gpt-4o").vocabulary).bulk.load()
service = TokenService(":memory:")
count(service, " one")
if os.fork() == 0:
    signal.alarm(30)
    with TokenService(":memory:") as own:
        count(own, " two")
    os._exit(0)
os.wait()
atexit.register(count, service, " three")
""")

    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)

    assert ran.stdout.split() == ["20000"] * 3, ran.stderr
