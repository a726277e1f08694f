import json
import sqlite3
import stat
import sys
from contextlib import contextmanager

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect, text

from tests.prompts import chat, teach, words
from tokensvc import InvalidInputError, StorageError, TokenService
from tokensvc.storage.migrating import migrate
from tokensvc.storage.tables import metadata

MODEL = "gpt-4o"


@contextmanager
def connect(url):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def answers(service):
    subjects = [{"request": chat(400, 9, seed=100)}, {"request": chat(9000)}, {"text": words(999)}]
    counts = service.count_batch(model=MODEL, items=subjects)
    return counts, service.get_model(MODEL), service.get_calibration(MODEL), service.list_calibrations()


def test_the_migrations_build_the_declared_schema(any_database):
    with connect(any_database) as connection:
        migrate(connection, "0001")
    TokenService(any_database).close()

    with connect(any_database) as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
        for table in metadata.tables:
            assert inspect(connection).get_pk_constraint(table)["name"] in (None, f"{table}_pkey")


@pytest.mark.parametrize("reports", [4, 130])
def test_a_restart_changes_no_answer(any_database, clock, reports):
    with TokenService(any_database, clock=clock) as service:
        service.override_model(MODEL, tokenizer="cl100k_base", context_window=50_000)
        teach(service, lambda raw: raw * 1.2 + 300 + raw % 7, sizes=range(400, 400 + 13 * reports, 13))
        service.report_error(model=MODEL, request=chat(9000), error="Prompt is too long", id="e")
        before = answers(service)

    with TokenService(any_database, clock=clock) as service:
        assert answers(service) == before
        assert service.report_error(model=MODEL, request=chat(9000), error="Prompt is too long", id="e").duplicate


def test_reports_written_together_teach_what_they_would_one_by_one(any_database, clock):
    reports = [
        {
            "model": (MODEL, "o3")[n % 2],
            "request": chat(300 + 9 * n, seed=n),
            "prompt_tokens": 500 + 11 * n,
            "id": n % 120,
        }
        for n in range(130)
    ]
    with TokenService(":memory:", clock=clock) as service:
        receipts, expected = [service.report_usage(**report) for report in reports], answers(service)

    with TokenService(any_database, clock=clock) as service:
        bad, *together = service.report_usages([{"model": MODEL}, *reports])

    assert isinstance(bad, InvalidInputError)
    assert together == receipts
    with TokenService(any_database, clock=clock) as service:
        assert answers(service) == expected


def test_new_priors_refit_a_route_from_its_observations(any_database, clock, tmp_path):
    with TokenService(any_database, clock=clock) as service:
        teach(service, lambda raw: raw * 1.2 + 3000, sizes=range(400, 9000, 100))
        service.report_error(model=MODEL, error="prompt is too long: 91000 tokens > 90000 maximum")
        before = service.count(model=MODEL, request=chat(20_000))
    other_priors = tmp_path / "priors.json"
    other_priors.write_text(json.dumps({}))

    with TokenService(any_database, clock=clock, priors=other_priors) as service:
        after = service.count(model=MODEL, request=chat(20_000))
        assert service.get_calibration(MODEL).samples == 86

    assert after.estimate == pytest.approx(before.estimate, rel=0.005)
    assert after.max_input_tokens == 90_000
    assert after.revision > before.revision


def test_a_backlog_of_expired_ids_is_pruned_and_living_ones_stay(any_database, clock):
    with TokenService(any_database, clock=clock) as service:
        service.report_usage(model=MODEL, text="new", prompt_tokens=10, id="new")
        with connect(any_database) as connection:
            backlog = [{"id": str(number), "at": number // 3} for number in range(5000)]
            connection.execute(text("INSERT INTO receipts VALUES (1, :id, :at, '{}')"), backlog)
            connection.commit()

        service.prune()

        with connect(any_database) as connection:
            assert connection.scalar(text("SELECT count(*) FROM receipts")) == 1
        assert service.report_usage(model=MODEL, text="new", prompt_tokens=10, id="new").duplicate


def test_pruning_keeps_what_was_learned(any_database, clock):
    with TokenService(any_database, clock=clock) as service:
        teach(service, lambda raw: raw * 1.2, sizes=[20_000, 5000, 9000, 400])
        service.report_usage(model=MODEL, text="old", prompt_tokens=10, id="old")
        for number in range(1100):
            service.report_usage(model=MODEL, raw=200 + number % 50, prompt_tokens=round((200 + number % 50) * 1.2))
        clock.advance(days=91)
        service.prune()

    with connect(any_database) as connection:
        assert 1000 <= connection.scalar(text("SELECT count(*) FROM observations")) < 1050
        assert connection.scalar(text("SELECT count(*) FROM receipts")) == 0
    with TokenService(any_database, clock=clock) as service:
        assert service.get_calibration(MODEL).samples == 1105
        assert service.count(model=MODEL, request=chat(30_000)).factor == pytest.approx(1.2, abs=0.01)


def test_no_prompt_text_is_stored(service, database):
    secret = "zanzibar"
    call = {"id": secret, "type": "function", "function": {"name": secret, "arguments": f'"{secret}"'}}
    request = {
        "messages": [{"role": "user", "name": secret, "content": secret}, {"role": "assistant", "tool_calls": [call]}],
        "tools": [{"type": "function", "function": {"name": secret, "description": secret}}],
    }

    service.report_usage(
        model=MODEL, request=request, usage={"usage": {"prompt_tokens": 70}, "output": secret}, id=secret
    )
    service.report_error(model=MODEL, request=request, error=f"Prompt is too long: {secret}")

    stored = b"".join(file.read_bytes() for file in database.parent.iterdir())
    assert MODEL.encode() in stored
    assert secret.encode() not in stored


def test_a_newer_releases_database_is_refused_and_left_alone(any_database):
    TokenService(any_database).close()
    with connect(any_database) as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))

    with pytest.raises(StorageError, match="newer release") as refusal:
        TokenService(any_database)

    assert "secret-password" not in str(refusal.value)
    with connect(any_database) as connection:
        assert connection.scalar(text("SELECT version_num FROM alembic_version")) == "9999"


def another_programs_database(path):
    connection = sqlite3.connect(path)
    connection.execute("CREATE TABLE invoices (amount)")
    connection.close()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.write_text("shopping list\n" * 100), "not a database"),
        (lambda path: path.write_text("x"), "not a database"),
        (another_programs_database, "another program"),
    ],
)
def test_a_file_that_is_not_ours_is_refused_and_left_alone(database, write, cause):
    write(database)
    before = database.read_bytes()

    with pytest.raises(StorageError, match=cause):
        TokenService(database)

    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())}


PRIVATE = {"tokensvc": 0o700, "tokensvc.db": 0o600, "tokensvc.db-wal": 0o600, "tokensvc.db-shm": 0o600}


def test_only_its_owner_can_read_a_new_database(tmp_path):
    with TokenService(tmp_path / "tokensvc" / "tokensvc.db") as service:
        service.report_usage(model="gpt-4o", text="My PIN is 4821", prompt_tokens=9)

        assert modes(tmp_path / "tokensvc") == PRIVATE


@pytest.mark.skipif(sys.platform != "linux", reason="the data folder is moved by XDG_DATA_HOME")
def test_the_default_database_is_made_private_and_a_named_one_is_left_as_it_is(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKENSVC_DATABASE")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    default, named = tmp_path / "tokensvc" / "tokensvc.db", tmp_path / "shared" / "tokensvc.db"
    for path in (default, named):
        TokenService(path).close()
        path.chmod(0o644)
        path.parent.chmod(0o755)

    with TokenService(), TokenService(named):
        assert modes(default.parent) == PRIVATE
        assert set(modes(named.parent).values()) == {0o644, 0o755}
