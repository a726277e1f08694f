"""Each file in releases/ is a gzipped SQL dump of what one stored format held. Add files; never change them."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import msgpack
from sqlalchemy import text

from tests.prompts import cached_usage, chat, words
from tokensvc import TokenService
from tokensvc.storage.connections import database_url, open_engine
from tokensvc.storage.migrating import migrate

ROUTE = {"model": "gpt-4o", "gateway": "office"}


def restore(dump, database):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(gzip.decompress(dump.read_bytes()).decode())


@pytest.mark.parametrize("dump", sorted(Path(__file__).with_name("releases").iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize("priors", [None, "{}"], ids=["shipped priors", "other priors"])
def test_what_a_release_stored_opens_whole(dump, priors, database, clock, tmp_path):
    restore(dump, database)
    (tmp_path / "priors.json").write_text(priors or "")

    with TokenService(database, clock=clock, priors=priors and tmp_path / "priors.json") as service:
        model = service.get_model(**ROUTE)
        assert (model.tokenizer, model.context_window, model.max_input_tokens) == ("cl100k_base", 50_000, 35_000)
        [row] = service.list_calibrations("office").calibrations
        assert (row.samples, row.refusals, row.set_aside) == (8, 1, 1)
        assert len(service.get_calibration(**ROUTE).observations) == 9

        unseen = service.count(**ROUTE, request=chat(10_000, seed=7))
        assert unseen.estimate == pytest.approx(unseen.raw * 1.2 + 3000, rel=0.01)
        assert service.count(**ROUTE, request=chat(400, 5, seed=100)).basis == "anchored"
        assert service.count(**ROUTE, request=chat(30_000, 5)).basis == "overflow"
        assert service.report_usage(**ROUTE, raw=2000, prompt_tokens=5400, id="first").duplicate

        assert tuple(service.plan_context("chat", policy="cline", **chat(*[5] * 11)).deleted_range) == (2, 5)
        usage = {"type": "assistant.usage", "data": {"model": "m", "cacheReadTokens": 0}}
        [notice] = service.observe_events("chat", events=[{"type": "assistant.turn_start", "data": {}}, usage]).notices
        assert notice.fall == 9000


def test_stored_turns_open_and_their_conversation_goes_on(database, clock):
    restore(Path(__file__).with_name("releases") / "0003.sql.gz", database)

    with TokenService(database, clock=clock) as service:
        service.report_usage(model="gpt-4o", gateway="home", request=chat(9000, *[50] * 6), usage=cached_usage(9340, 0))
        [conversation] = service.list_conversations().conversations
        turns = service.get_conversation(conversation.id).turns

    assert [turn.cache_read_tokens for turn in turns] == [9000, 0, 9100, 0]
    assert "changed at the system text" in turns[1].drop.evidence
    assert (turns[3].cache.fall, turns[3].cache.change, conversation.cache_drops) == (9100, None, 2)
    assert (conversation.started_at, conversation.peak_tokens) == (turns[0].at, 9340)
    assert (conversation.unpriced_turns, conversation.cost_usd) == (3, turns[3].cost_usd)


def test_older_turns_give_their_conversation_its_start_and_peak_on_any_database(any_database, clock):
    now, engine = clock.milliseconds, open_engine(database_url(any_database))
    with engine.begin() as connection:
        migrate(connection, "0003")
        row = f"'old', 'home', 'gpt-4o', 2, 50, NULL, 0, {now}, {now}, NULL, NULL, 0, :answered"
        connection.execute(text(f"INSERT INTO timelines VALUES ({row})"), {"answered": msgpack.encode(None)})
        for number, size in ((1, {"predicted": 900}), (2, {"prompt_tokens": 50})):
            turn = json.dumps({"at": now - 9 + number, "model": "gpt-4o", "gateway": "home", **size})
            connection.execute(text(f"INSERT INTO turns VALUES ('old', {number}, {now}, NULL, :turn)"), {"turn": turn})
    engine.dispose()

    with TokenService(any_database, clock=clock) as service:
        found, total = service.get_conversation("old"), service.get_costs(since=now - 7).total

    assert (found.started_at, found.peak_tokens, found.cost_usd, len(found.turns)) == (now - 8, 900, None, 2)
    assert (total.turns, total.unpriced_turns) == (1, 1)


def test_stored_sessions_keep_their_project_parent_and_costs(database, clock):
    restore(Path(__file__).with_name("releases") / "0005.sql.gz", database)

    with TokenService(database, clock=clock) as service:
        session, costs = service.get_conversation("s"), service.get_costs(project="shop")
        assert service.get_conversation("s:x").parent == "s"

    assert (session.agent, session.peak_tokens, session.turns[2].miss.cause) == ("claude-code", 9403, "expired")
    assert (costs.total.turns, costs.total.wasted_usd) == (4, pytest.approx(0.032, abs=0.001))


def test_what_the_first_learner_got_wrong_is_refitted_and_its_anchors_stay(database, clock):
    """On `gpt-4o`, five small reports were taken for drift. On `o3`, the anchor is older than all observations."""
    restore(Path(__file__).with_name("mislearned-0002.sql.gz"), database)

    for _ in ("refitted", "read back"):
        with TokenService(database, clock=clock) as service:
            rows = service.list_calibrations().calibrations
            assert [(row.factor, row.drift) for row in rows] == [(1, None)] * 2
            assert service.count(model="gpt-4o", request=chat(11_000)).factor == pytest.approx(1, abs=0.03)
            assert service.count(model="gpt-4o", text=words(1000)).tokens == 1000
            anchored = service.count(model="o3", request=chat(2000, 10, 10))
            assert (anchored.basis, anchored.estimate) == ("anchored", 2428)
