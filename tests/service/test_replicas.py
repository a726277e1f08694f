from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import httpx
import psycopg
import pytest

from tests.postgres import waiting_for_locks
from tests.prompts import chat, words
from tests.servers import Server, eventually
from tokensvc import TokenService
from tokensvc.storage.routes import PAGE_ROWS

pytestmark = pytest.mark.soak

MODEL = "gpt-4o"
# The last is the request of `report(server, 3)`, whose count that report moves whatever else it teaches.
PROBES = [
    {"request": chat(3000)},
    {"request": chat(500, 7, seed=3)},
    {"text": words(1000)},
    {"request": chat(1010, seed=3)},
]
PROMISED_SECONDS = 2


def counts(server, model=MODEL):
    return server.post("/count/batch", model=model, items=PROBES)


def report(server, seed, model=MODEL):
    size = 500 + 170 * seed
    return server.post("/feedback/usage", model=model, request=chat(size, seed=seed), prompt_tokens=size * 5 // 4 + 90)


def test_replicas_start_together_and_agree_after_every_kind_of_write(any_database):
    with ExitStack() as stack:
        replicas = [stack.enter_context(Server(any_database, wait=False)) for _ in range(2)]
        for replica in replicas:
            replica.wait_until_up()
        one, other = replicas

        def reports_to_both():
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda seed: report(replicas[seed % 2], seed), range(60)))
            assert one.http.get(f"/calibrations/{MODEL}").json()["samples"] == 60

        writes = [
            reports_to_both,
            lambda: one.post("/feedback/error", model=MODEL, error="Prompt is too long"),
            lambda: one.http.put(f"/models/{MODEL}", json={"max_input_tokens": 999, "tokenizer": "cl100k_base"}),
            lambda: report(one, 3),
            lambda: one.http.delete(f"/calibrations/{MODEL}"),
        ]
        other.post("/count", model="gpt-4", text="loads the other tokenizer")
        for write in writes:
            before = counts(other)
            write()
            eventually(lambda before=before: before != counts(other) == counts(one), PROMISED_SECONDS)


def test_a_report_that_commits_after_a_later_one_is_not_missed(postgres):
    database = postgres.new_database()
    with Server(database) as one, Server(database) as other, ThreadPoolExecutor(1) as pool:
        report(one, 0, "slow")
        before = counts(other, "slow")
        with psycopg.connect(database) as blocker:
            blocker.execute("SELECT * FROM routes WHERE model = 'slow' FOR UPDATE")
            held_up = pool.submit(report, one, 3, "slow")
            eventually(lambda: waiting_for_locks(blocker))
            counts(other, "quick")
            report(one, 1, "quick")
            eventually(lambda: counts(other, "quick") == counts(one, "quick"), PROMISED_SECONDS)

        assert held_up.result()["accepted"]
        eventually(lambda: before != counts(other, "slow") == counts(one, "slow"), PROMISED_SECONDS)


def test_a_replica_follows_more_changes_than_it_reads_at_once(database):
    models = [f"model-{number}" for number in range(PAGE_ROWS + 1)]
    watched = (models[0], max(models))  # routes are published in the order of their names
    with Server(database) as replica, TokenService(database) as writer:
        before = [counts(replica, model) for model in watched]

        writer.report_usages({"model": model, "raw": 500, "prompt_tokens": 900} for model in models)

        for model, old in zip(watched, before, strict=True):
            eventually(lambda model=model, old=old: counts(replica, model) != old, PROMISED_SECONDS)


def test_workers_agree_and_share_their_metrics(database):
    with Server(database, "--workers", "2") as server, ThreadPoolExecutor(8) as pool:
        eventually(lambda: server.log.count("startup complete") == 2, 60)

        def on_fresh_connections():
            body = {"model": MODEL, "request": chat(500)}
            replies = pool.map(lambda _: httpx.post(f"{server.url}/count", json=body, verify=False), range(24))
            return {reply.json()["estimate"] for reply in replies}

        assert on_fresh_connections() == {507}
        assert 'seconds_count{path="/count",status="200"} 24.0' in server.http.get("/metrics").text
        report(server, 0)
        eventually(lambda: on_fresh_connections() == {715}, PROMISED_SECONDS)


@pytest.mark.parametrize("are_named", [True, False])
def test_batches_that_meet_the_same_conversations_in_opposite_order_are_all_kept(postgres, are_named):
    database, rounds = postgres.new_database(), 8
    histories = [chat(20, 4 * rounds + 1, seed=seed)["messages"] for seed in range(6)]

    def send(service, model, order):
        for turn in range(rounds):
            batch = [
                {"model": model, "messages": histories[each][: 2 * turn + 1], "prompt_tokens": 50 + 40 * turn}
                | ({"conversation": f"talk-{each}"} if are_named else {})
                for each in order
            ]
            together.wait(20)
            service.report_usages(batch)
        return len(service.get_calibration(model).observations)

    together = Barrier(2)
    with TokenService(database) as one, TokenService(database) as other, ThreadPoolExecutor(2) as pool:
        sent = [pool.submit(send, one, "gpt-4o", range(6)), pool.submit(send, other, "o3", range(5, -1, -1))]

        assert [each.result() for each in sent] == [6 * rounds] * 2
