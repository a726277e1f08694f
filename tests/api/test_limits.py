import base64
import gc
import gzip
import io
import json
import os
import socket
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from pypdf import PdfWriter

from tests.prompts import chat
from tests.servers import Server, eventually
from tokensvc.catalog import Catalog
from tokensvc.proxy.deadline import SECONDS_PER_MIB
from tokensvc.storage.database import Database
from tokensvc.storage.route_list import LIST_COLUMNS

pytestmark = pytest.mark.soak

MIB = 2**20


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def test_a_32_mb_request_with_images_is_counted(server):
    png = io.BytesIO()
    Image.frombytes("RGB", (1024, 1024), Random(0).randbytes(3 * MIB)).save(png, "PNG", compress_level=0)
    url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}] * 9

    reply = server.post("/count", model="gpt-4o", messages=[{"role": "user", "content": content}])

    assert len(url) * 9 > 32 * MIB
    assert reply["breakdown"]["media"] == 9 * 765


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(b"POST /count HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n")

        assert client.recv(1000).startswith(b"HTTP/1.1 413")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("uploaders", ["hang up", pytest.param("stall", marks=pytest.mark.soak)])
def test_large_bodies_share_a_budget_and_small_ones_pass_it(database, uploaders):
    head = b"POST /count HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % (64 * MIB)
    unfinished, large = head + b" " * (64 * MIB - 1), b'{"model": "gpt-4o", "text": "hi"}'.ljust(40 * MIB)
    with Server(database) as server, ExitStack() as stack:
        uploads = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 60)) for _ in range(16)]
        for upload in uploads:
            upload.sendall(unfinished)
        eventually(lambda: server.unread_bytes == 0)

        refused = server.http.post("/count", content=large)

        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert server.post("/count", model="gpt-4o", text="hi")["tokens"] == 1
        if uploaders == "stall":
            assert all(upload.makefile("rb").read().startswith(b"HTTP/1.1 408") for upload in uploads)
        else:
            stack.close()
        eventually(lambda: server.http.post("/count", content=large).status_code == 200)


@pytest.mark.soak
def test_a_slow_upload_is_read_and_a_trickle_is_cut_off(server):
    body = b'{"model": "gpt-4o", "text": "hi"}'.ljust(5 * MIB)
    head = b"POST /count HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
    address = ("127.0.0.1", server.port)
    with socket.create_connection(address, 5) as slow, socket.create_connection(address, 5) as trickle:
        slow.sendall(head)
        trickle.sendall(head)
        for mib in range(5):
            if mib < 4:
                trickle.sendall(b" ")
            time.sleep(SECONDS_PER_MIB / 4)
            slow.sendall(body[mib * MIB :][:MIB])

        assert slow.recv(1000).startswith(b"HTTP/1.1 200")
        assert b"each MiB has 20 seconds" in trickle.makefile("rb").read()


@pytest.mark.parametrize("path", ["/count", "/feedback/usage", "/v1/messages/count_tokens"])
def test_a_gzip_body_is_read(server, gateway, path):
    body = json.dumps(chat(3000, model="gpt-4o", prompt_tokens=3007)).encode()

    plain = server.http.post(f"{path}?gateway={gateway}-plain", content=body)
    packed = server.http.post(
        f"{path}?gateway={gateway}", content=gzip.compress(body), headers={"Content-Encoding": "gzip"}
    )

    assert (packed.status_code, packed.json()) == (200, plain.json())


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (gzip.compress(b" " * MIB) * 1000, 413, "larger than 64 MiB"),
        (b'{"model": "gpt-4o", "text": "hi"}', 400, "does not match its Content-Encoding"),
        (gzip.compress(b'{"model": "gpt-4o", "text": "hi"}')[:25], 400, "body: "),
    ],
    ids=["inflates too far", "is not gzip", "is cut short"],
)
def test_a_bad_gzip_body_is_refused_with_its_cause(server, body, status, cause):
    reply = server.http.post("/count", content=body, headers={"Content-Encoding": "gzip"})

    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "x-gzip"}])
def test_gzip_that_is_not_declared_so_is_named(server, headers):
    reply = server.http.post("/count", content=gzip.compress(b'{"model": "gpt-4o", "text": "hi"}'), headers=headers)

    assert (reply.status_code, "`Content-Encoding: gzip`" in reply.json()["detail"]) == (400, True), reply.text


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_each_limit_is_refused_clearly_under_a_cap_on_memory(database):
    def nested(depth):
        return b'{"model": "m", "messages": ' + b"[" * depth + b"]" * depth + b"}"

    def with_pdfs(number, pages):
        writer, content = PdfWriter(), io.BytesIO()
        for _ in range(pages):
            writer.add_blank_page(100, 100)
        writer.write(content)
        file = {"file_data": "data:application/pdf;base64," + base64.b64encode(content.getvalue()).decode()}
        message = {"role": "user", "content": [{"type": "file", "file": file}]}
        return json.dumps({"model": "gpt-4o", "messages": [message] * number})

    refusals = [
        ("/count", with_pdfs(101, 1), 400, "100 documents"),
        ("/count", with_pdfs(1, 10_001), 400, "10,000 pages"),
        ("/count", (b" " * MIB for _ in range(300)), 413, "larger than 64 MiB"),
        ("/count", b'{"messages": [' + b"[]," * (20 * MIB) + b"[]]}", 413, "brackets and commas"),
        ("/count", nested(200), 400, "200 levels"),
        ("/count", nested(500_000), 400, "200 levels"),
        ("/count", json.dumps({"model": "m" * 257, "text": ""}), 400, "256 characters"),
        ("/count/batch", json.dumps({"model": "m", "items": [""] * 50_001}), 400, "50000"),
    ]
    with Server(database) as server:
        server.post("/count", model="gpt-4o", text="loads the tokenizer")
        at_start = peak_memory(server)
        for path, body, status, cause in refusals:
            reply = server.http.post(path, content=body)
            assert (reply.status_code, cause in reply.json()["detail"]) == (status, True), reply.text

        assert peak_memory(server) - at_start < 256 * MIB


def test_routes_in_memory_are_bounded_and_come_back_from_the_database(service):
    service.report_usage(model="gpt-4o", text="hi", prompt_tokens=500)

    for number in range(4096):
        service.count(model=f"gpt-4o-{number}", text="")

    assert not service.is_loaded("gpt-4o")
    assert service.count(model="gpt-4o", request={"input": "hi"}).estimate == pytest.approx(500, abs=2)


def test_a_route_is_not_loaded_for_a_family_whose_tokenizer_it_lacks(service):
    for model in ("house-model", "gpt-4o"):
        service.count(model=model, text="hi")
    assert service.is_loaded("house-model")
    assert not service.is_loaded("house-model", family="claude-sonnet-4.5")
    assert service.is_loaded("gpt-4o", family="claude-sonnet-4.5")

    service.report_usage(model={"id": "house-model", "family": "claude-sonnet-4.5"}, text="hi", prompt_tokens=8)
    assert service.is_loaded("house-model", family="claude-sonnet-4.5")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.soak
def test_many_stored_routes_are_listed_and_scraped_under_a_cap_on_memory(any_database, tmp_path):
    columns = ", ".join(f'"{name}"' for name in LIST_COLUMNS if name != "summary")
    copy_the_route = f"""
        WITH RECURSIVE numbers(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM numbers WHERE n < 59999)
        INSERT INTO routes (gateway, model, sequence, tick, summary, {columns})
        SELECT gateway, 'copy-' || n, 0, 0, replace(summary, 'original', 'copy-' || n), {columns}
        FROM routes, numbers"""
    (tmp_path / "scratch").mkdir()
    with Server(any_database, env={"TMPDIR": str(tmp_path / "scratch")}) as server:
        server.post("/feedback/usage", model="original", text="hi", prompt_tokens=9)
        with closing(Database(any_database)) as database, database.write() as connection:
            connection.exec_driver_sql(copy_the_route)
        server.post("/feedback/error", model="refused", gateway="other", error="maximum context length is 9000 tokens")
        at_start = peak_memory(server)

        metrics = server.http.get("/metrics").text
        models = [route["model"] for route in server.http.get("/calibrations").json()["calibrations"]]

        assert "tokensvc_routes 60001.0" in metrics
        assert "tokensvc_samples 60000.0" in metrics
        assert models == ["refused", *sorted(f"copy-{n}" for n in range(1, 60_000)), "original"]
        assert len(server.http.get("/calibrations?gateway=other").json()["calibrations"]) == 1
        assert peak_memory(server) - at_start < 32 * MIB

        def temporary_files():
            files = Path(f"/proc/{server.process.pid}/fd").iterdir()
            return sum(os.path.realpath(file).startswith(f"{tmp_path}/scratch/") for file in files)

        with server.http.stream("GET", "/calibrations") as abandoned:
            assert int(abandoned.headers["content-length"]) > 10 * MIB
            assert temporary_files() == 1
        eventually(lambda: not temporary_files())


def test_resolving_a_new_name_keeps_nothing():
    catalog = Catalog()
    catalog.profile("loads-the-data")
    gc.collect()
    before = sys.getallocatedblocks()

    for number in range(1000):
        catalog.profile(f"never-seen-{number}")

    gc.collect()
    assert sys.getallocatedblocks() - before < 500


def test_metric_labels_are_bounded(database):
    with Server(database) as server:
        for number in range(70):
            server.post("/feedback/usage", model=f'gpt-4o-"{number}\\', text="hi", prompt_tokens=number % 2 * 10)
            server.http.get(f"/models/name-{number}")
        families = {
            each.name: each.samples for each in text_string_to_metric_families(server.http.get("/metrics").text)
        }

    assert {each.labels["path"] for each in families["tokensvc_request_seconds"]} == {
        "/healthz",
        "/feedback/usage",
        "/models/{model}",
    }
    assert len(families["tokensvc_route_samples"]) == 50
    assert len(families["tokensvc_route_error_after"]) == 35
    assert [families[f"tokensvc_{name}"][0].value for name in ("routes", "set_aside", "drifted_routes")] == [70, 35, 0]
