import pytest

from tests.servers import Server

FULL, COUNT_ONLY = "full-token-123", "count-token-456"
COUNT = {"model": "gpt-4o", "text": "hello"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    tokens = {"TOKENSVC_TOKEN": FULL, "TOKENSVC_COUNT_TOKEN": COUNT_ONLY}
    with Server(tmp_path_factory.mktemp("guarded") / "tokensvc.db", env=tokens) as server:
        yield server


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize(
    ("options", "message"), [(["--host", "0.0.0.0"], "set TOKENSVC_TOKEN"), (["--count-token", "a"], "--token")]
)
def test_an_unsafe_start_is_refused(database, options, message):
    with Server(database, *options, wait=False) as server:
        assert server.process.wait(60) == 1
        assert message in server.log


@pytest.mark.parametrize("header", ["Authorization", "x-api-key", "x-goog-api-key", "api-key"])
@pytest.mark.parametrize(("token", "status"), [(FULL, 200), (COUNT_ONLY, 200), ("wrong", 401)])
def test_tokens_are_read_from_the_sdks_headers(guarded, header, token, status):
    value = f"Bearer {token}" if header == "Authorization" else token

    assert guarded.http.post("/count", json=COUNT, headers={header: value}).status_code == status


def test_every_operation_needs_a_token_and_no_write_takes_the_count_only_one(guarded):
    refused_to_count_only = set()
    for pattern, operations in guarded.http.get("/openapi.json").json()["paths"].items():
        path = pattern.replace("{", "").replace("}", "")
        for method in operations:
            statuses = [
                guarded.http.request(method, path, headers=headers).status_code
                for headers in ({}, bearer(COUNT_ONLY), bearer(FULL))
            ]
            assert statuses[0] == (200 if path == "/healthz" else 401), path
            assert statuses[2] not in (401, 403), path
            if statuses[1] == 403:
                refused_to_count_only.add(f"{method} {path}")

    assert refused_to_count_only == {
        "post /feedback/usage",
        "post /feedback/error",
        "put /models/model",
        "delete /calibrations/model",
        "post /conversations/id/context",
        "post /conversations/id/rollback",
        "post /conversations/id/events",
        "delete /conversations/id",
    }
    assert guarded.http.get("/metrics").status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://pages.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "localhost.example"},
    ],
)
def test_web_pages_can_neither_read_nor_write(server, gateway, headers):
    report = {**COUNT, "gateway": gateway, "prompt_tokens": 9}

    assert server.http.get("/calibrations", headers=headers).status_code == 403
    assert server.http.post("/feedback/usage", json=report, headers=headers).status_code == 403
    assert "access-control-allow-origin" not in server.http.options("/count", headers=headers).headers
    assert server.http.get("/calibrations", params={"gateway": gateway}).json() == {"calibrations": []}


@pytest.mark.parametrize("host", ["localhost:8787", "127.0.0.1", "[::1]:8787"])
def test_the_services_own_pages_may_call_it(server, host):
    assert server.http.post("/count", json=COUNT, headers={"Host": host, "Origin": f"http://{host}"}).status_code == 200


def test_a_token_admits_a_load_balancers_name(guarded):
    assert (
        guarded.http.post("/count", json=COUNT, headers={"Host": "tokens.example", **bearer(FULL)}).status_code == 200
    )


def test_logs_hold_neither_prompts_nor_secrets(guarded):
    broken_pdf = {"type": "file", "file": {"file_data": "data:application/pdf;base64,emFuemliYXI="}}
    bodies = [{"text": "zanzibar"}, {"messages": "zanzibar"}, {"messages": [{"role": "user", "content": [broken_pdf]}]}]
    for body in bodies:
        guarded.http.post(f"/count?key={FULL}", json={"model": "gpt-4o", **body}, headers=bearer(FULL))

    assert "startup complete" in guarded.log
    assert not any(secret in guarded.log for secret in ("zanzi", FULL, COUNT_ONLY))
