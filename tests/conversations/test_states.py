import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.checks.histories import chat
from tokensvc import TokenService

CUT = {"policy": "cline", "usage": {"tokensIn": 100_000}}


def deleted_range(service, conversation="c"):
    return service.plan_context(conversation, policy="cline", messages=chat(41)).deleted_range


def test_edits_survive_a_restart_and_hold_no_text(database):
    messages = chat(21)
    messages[3]["content"] = "confidential"
    with TokenService(database) as service:
        before = service.plan_context("private-name", messages=messages, **CUT)
    with TokenService(database) as service:
        assert service.plan_context("private-name", messages=messages, **CUT).messages == before.messages
    stored = b"".join(path.read_bytes() for path in database.parent.iterdir())
    assert b"confidential" not in stored
    assert b"private-name" not in stored


def test_rollback_undoes_only_what_came_after(service):
    service.plan_context("c", messages=chat(21), timestamp=1000, **CUT)
    service.plan_context("c", messages=chat(31), timestamp=2000, **CUT)
    for timestamp, undone, left in [(2000, 0, (2, 19)), (1999, 1, (2, 9)), (999, 1, None)]:
        assert service.rollback_context("c", timestamp=timestamp).undone == undone
        assert deleted_range(service) == left


def test_a_conversation_expires_after_30_idle_days(request, any_database, clock):
    service = TokenService(any_database, clock=clock)
    request.addfinalizer(service.close)
    for conversation in ("used", "idle", "pruned"):
        service.plan_context(conversation, messages=chat(21), **CUT)
    clock.advance(days=29)
    assert deleted_range(service, "used")
    clock.advance(days=1)
    assert deleted_range(service, "idle") is None
    service.prune()
    clock.advance(days=-2)
    assert deleted_range(service, "pruned") is None
    assert deleted_range(service, "used")


def test_two_services_on_one_database_cut_once_and_lose_nothing(any_database):
    with TokenService(any_database) as one, TokenService(any_database) as other, ThreadPoolExecutor(8) as pool:
        services = [one, other] * 8
        plans = list(pool.map(lambda service: service.plan_context("c", messages=chat(41), **CUT), services))
        assert [plan.action for plan in plans].count("truncate") == 1
        assert {plan.deleted_range for plan in plans} == {(2, 19)}

        def turn(number):
            usage = {"type": "assistant.usage", "data": {"model": f"m{number}", "cacheReadTokens": 9000}}
            [notice] = services[number].observe_events("c", events=[{"type": "assistant.turn_start"}, usage]).notices
            return notice.previous

        assert set(pool.map(turn, range(16))) == {None}
        assert set(pool.map(turn, range(16))) == {9000}


def test_the_whole_life_of_a_conversation_over_http(server, gateway):
    path = f"/conversations/{gateway}"
    plan = server.post(f"{path}/context", messages=chat(21), timestamp=5, **CUT)
    assert (plan["action"], plan["deleted_range"], "request" in plan) == ("truncate", [2, 9], False)
    assert server.post(f"{path}/rollback", timestamp=4) == {"undone": 1, "kept": 0}
    assert (
        server.post(f"{path}/context", request={"messages": chat(21)}, **CUT)["request"]["messages"] == plan["messages"]
    )
    assert server.http.delete(path).status_code == 204
    assert server.post(f"{path}/context", messages=chat(21))["deleted_range"] is None
    assert server.post("/checks/summarize", **CUT)["keep"] == "half"
    assert server.post("/checks/cache-drop", previous=9000, current=0)["drop"]
    assert server.post(f"{path}/events", events=[]) == {"notices": []}


def test_a_lone_surrogate_comes_back(server, gateway):
    messages = [{"role": "user", "content": "half an emoji \ud83d"}]
    reply = server.http.post(f"/conversations/{gateway}/context", content=json.dumps({"messages": messages}))
    assert reply.json()["messages"] == messages


@pytest.mark.parametrize(
    ("action", "body", "field"),
    [
        ("context", {}, "messages or request"),
        ("context", {"messages": [], "request": {"messages": []}}, "messages and request"),
        ("context", {"messages": [{"role": "user", "content": 7}]}, "messages[0].content"),
        ("context", {"messages": [], "timestamp": "now"}, "timestamp"),
        ("rollback", {}, "timestamp"),
        ("events", {"events": [{"data": {}}]}, "events[0].type"),
    ],
)
def test_bad_input_names_its_field(server, action, body, field):
    reply = server.http.post(f"/conversations/c/{action}", json=body)
    assert (reply.status_code, reply.json()["field"]) == (400, field)
