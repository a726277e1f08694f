import itertools
import json
import os
import resource
import select
import signal
import socket
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import Random

import httpx
import psycopg
import pytest

from tests.postgres import waiting_for_locks
from tests.prompts import chat
from tests.servers import Server, eventually
from tokensvc import TokenService

pytestmark = pytest.mark.soak

MODEL = "gpt-4o"


def report(server, id=None):
    return server.http.post(
        "/feedback/usage", json={"model": MODEL, "request": chat(50), "prompt_tokens": 90, "id": id}
    )


def samples(server):
    return server.http.get(f"/calibrations/{MODEL}").json()["samples"]


def test_kill_9_neither_loses_nor_doubles_a_report(any_database):
    ids, random, kills = itertools.count(), Random(0), 20
    acknowledged, in_doubt = [], []

    def report_until_killed(server):
        for id in itertools.islice(ids, 10_000):
            try:
                report(server, id).raise_for_status()
            except httpx.TransportError:
                return id
            acknowledged.append(id)
        raise AssertionError("the server was never killed")

    for round in range(kills + 1):
        with Server(any_database) as server, ThreadPoolExecutor(4) as pool:
            for id in in_doubt:
                report(server, id).raise_for_status()
            acknowledged.extend(in_doubt)
            assert round == 0 or samples(server) == len(acknowledged)
            if round == kills:
                assert all(report(server, id).json()["duplicate"] for id in acknowledged)
                return
            so_far = len(acknowledged)
            senders = [pool.submit(report_until_killed, server) for _ in range(4)]
            eventually(lambda so_far=so_far: len(acknowledged) > so_far, 30)
            time.sleep(random.uniform(0, 0.15))
            server.process.kill()
            in_doubt = [sender.result() for sender in senders]


def assert_counts_but_cannot_write(server):
    refused = report(server)
    assert refused.status_code == 503
    assert int(refused.headers["retry-after"]) > 0
    assert server.http.get("/healthz").json() == {"status": "degraded"}
    assert "tokensvc_database_up 0" in server.http.get("/metrics").text
    eventually(lambda: "Writes to the database fail" in server.log)
    assert server.post("/count", model=MODEL, request=chat(50))["estimate"] == 90
    assert server.post("/count", model="gpt-4.1", text="never seen")["tokens"] == 2


def assert_recovers(server, seconds=10):
    eventually(lambda: report(server).status_code == 200, seconds)
    assert samples(server) == 2
    eventually(lambda: server.http.get("/healthz").json() == {"status": "ok"}, seconds)
    assert "tokensvc_database_up 1" in server.http.get("/metrics").text


def test_a_locked_database(database):
    with Server(database) as server:
        report(server)
        with closing(sqlite3.connect(database, isolation_level=None)) as other_program:
            other_program.execute("BEGIN EXCLUSIVE")
            assert_counts_but_cannot_write(server)
        assert_recovers(server)


def test_reads_are_not_queued_behind_writes_that_wait(database):
    with Server(database) as server, ThreadPoolExecutor(32) as pool:
        report(server)
        server.http.get("/models/loads-the-catalog")
        with closing(sqlite3.connect(database, isolation_level=None)) as other_program:
            other_program.execute("BEGIN EXCLUSIVE")
            writes = [pool.submit(report, server) for _ in range(32)]
            time.sleep(0.5)

            assert server.http.get(f"/models/{MODEL}").json()["fragment_budget"] > 0
            for path in ("/models/not-in-memory", "/calibrations", "/metrics"):
                assert server.http.get(path).status_code == 200
            assert not any(write.done() for write in writes)


def test_writes_that_queue_for_a_locked_database_are_refused_together(database):
    with Server(database) as server, ThreadPoolExecutor(96) as pool:
        report(server)
        with closing(sqlite3.connect(database, isolation_level=None)) as other_program:
            other_program.execute("BEGIN EXCLUSIVE")
            writes = [pool.submit(report, server) for _ in range(96)]
            eventually(lambda: sum(write.done() for write in writes) > 32, 30)

        # Had each waited for its own timeout, most would still be in line, and would now succeed.
        assert sum(write.result().status_code == 503 for write in writes) > 64


def test_one_locked_route_does_not_fail_the_others(postgres):
    database = postgres.new_database()
    with Server(database) as server, ThreadPoolExecutor(20) as pool, psycopg.connect(database) as blocker:
        report(server)
        blocker.execute("SELECT * FROM routes FOR UPDATE")
        writes = [pool.submit(report, server) for _ in range(20)]
        eventually(lambda: waiting_for_locks(blocker) >= 16)

        assert server.post("/feedback/usage", model="o3", text="hi", prompt_tokens=9)["accepted"]
        assert {write.result().status_code for write in writes} == {503}
        assert "unavailable" not in server.log
        assert server.http.get("/healthz").json() == {"status": "ok"}


def test_work_that_callers_leave_behind_is_capped_and_counting_goes_on(postgres):
    database = postgres.new_database()
    body = json.dumps({"model": MODEL, "text": "hi", "prompt_tokens": 9}).encode().ljust(2**20)
    request = b"POST /feedback/usage HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body) + body
    with Server(database) as server:
        report(server)
        with psycopg.connect(database) as blocker, ExitStack() as callers:
            blocker.execute("SELECT * FROM routes FOR UPDATE")
            unanswered, replies = set(), b""
            while b"too many requests are waiting" not in replies:
                assert len(unanswered) < 350
                caller = callers.enter_context(socket.create_connection(("127.0.0.1", server.port)))
                caller.sendall(request)
                unanswered.add(caller)
                # The kernel takes bodies quicker than the server reads them, so wait once there are enough.
                for answered in select.select(unanswered, [], [], 1 if len(unanswered) > 280 else 0)[0]:
                    replies += answered.recv(1000)
                    unanswered.remove(answered)

            assert server.post("/count", model=MODEL, request=chat(5000))["estimate"] > 5000
        eventually(lambda: report(server).status_code == 200, 60)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_disk_that_takes_no_more(database):
    with Server(database) as server:
        report(server)
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (8192, unlimited[1]))
        assert_counts_but_cannot_write(server)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        eventually(lambda: "Writes to the database work again" in server.log)
        assert_recovers(server)


def test_a_database_that_turns_read_only(postgres):
    database = postgres.new_database()
    with Server(database) as server, psycopg.connect(database, autocommit=True) as admin:
        report(server)

        def set_read_only(value):
            admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_read_only = {value}")
            others = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
            admin.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM ({others}) others")

        set_read_only("on")
        assert_counts_but_cannot_write(server)
        assert "read-only" in server.log
        set_read_only("off")
        assert_recovers(server)


def test_a_database_that_is_down(postgres):
    database = postgres.new_database()
    learned_earlier = {"model": "o3", "request": chat(50)}
    with Server(database) as server:
        server.post("/feedback/usage", **learned_earlier, prompt_tokens=77)
    with Server(database) as server:
        report(server)
        postgres.stop()
        try:
            assert_counts_but_cannot_write(server)
            assert "database cannot be read" in server.post("/count", **learned_earlier)["warnings"][-1]
        finally:
            postgres.start()
        assert_recovers(server)
        eventually(lambda: server.post("/count", **learned_earlier)["estimate"] == 77)
        assert server.post("/count", **learned_earlier)["warnings"] == []
        assert "secret-password" not in server.log


def test_a_database_that_hangs(postgres):
    with Server(postgres.new_database()) as server:
        report(server)
        with postgres.frozen():
            eventually(lambda: server.http.get("/healthz").json() == {"status": "degraded"})
            assert_counts_but_cannot_write(server)
        assert_recovers(server)


def test_a_write_in_flight_gives_up_on_a_database_that_hangs_and_sigterm_ends_the_service(postgres):
    database = postgres.new_database()
    with Server(database) as server, ThreadPoolExecutor(1) as pool, psycopg.connect(database) as blocker:
        report(server)
        blocker.execute("SELECT * FROM routes FOR UPDATE")
        in_flight = pool.submit(report, server)
        eventually(lambda: waiting_for_locks(blocker))
        with postgres.frozen():
            server.process.terminate()

            assert in_flight.result(30).json()["detail"] == "the database is unavailable: it does not answer"
            assert server.process.wait(30) == 0


def test_connections_that_hang_are_replaced(postgres):
    database = postgres.new_database()
    with Server(database) as server:
        report(server)
        with postgres.frozen(only_sessions=True):
            eventually(lambda: server.http.get("/healthz").json() == {"status": "degraded"})
            assert_recovers(server, 30)  # each silent connection is waited for before it is replaced


def test_a_replica_whose_connection_hangs_while_it_catches_up_still_follows(postgres):
    database = postgres.new_database()
    with Server(database) as server, psycopg.connect(database) as blocker:
        report(server)
        with TokenService(database) as other:
            server.process.send_signal(signal.SIGSTOP)
            other.override_model(MODEL, max_input_tokens=999)
            blocker.execute("LOCK observations")
            server.process.send_signal(signal.SIGCONT)
        [(pid,)] = eventually(lambda: blocker.execute("SELECT pid FROM pg_locks WHERE NOT granted").fetchall())
        os.kill(pid, signal.SIGSTOP)
        try:
            blocker.rollback()

            eventually(lambda: server.post("/count", model=MODEL, text="")["max_input_tokens"] == 999, 30)
        finally:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_the_report_in_flight(database, workers):
    body = json.dumps({"model": MODEL, "text": "hi", "prompt_tokens": 9}).encode()
    head = f"POST /feedback/usage HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}"
    with (
        Server(database, "--workers", workers) as server,
        socket.create_connection(("127.0.0.1", server.port)) as client,
    ):
        client.sendall(f"{head}\r\n\r\n".encode())
        assert b"100 Continue" in client.recv(1000)

        server.process.terminate()
        eventually(lambda: "Shutting down" in server.log)
        client.sendall(body)

        assert client.recv(1000).startswith(b"HTTP/1.1 200")
        assert server.process.wait(30) == 0
    with Server(database) as server:
        assert samples(server) == 1


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_bad_database_stops_the_start_with_one_line(database, workers):
    database.write_text("not a database at all")

    with Server(database, "--workers", workers, wait=False) as server:
        assert server.process.wait(60) == 1
        assert server.log == f"Error: cannot open the database {database}: file is not a database\n"
