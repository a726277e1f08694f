"""Calls that outgrow a gateway's window, through a real `tokensvc serve`."""

import gzip
import json
import sqlite3
import uuid
from contextlib import closing

import pytest

from benchmarks.tool_loops.loops import LOOPS
from tests.checks.histories import LIST_KEYS, assert_valid, say, use_tools
from tests.prompts import words
from tests.proxy.test_serve import CHAT, SSE, Proxy
from tests.proxy.upstream import ANSWER, like_the_provider, size_of, sse
from tests.servers import eventually

WINDOW = 8000
PATHS = {
    "openai-chat": CHAT,
    "anthropic": "/v1/messages",
    "openai-responses": "/v1/responses",
    "gemini": "/v1beta/models/MODEL:generateContent",
}
OPENINGS = {
    "openai-chat": {"choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]},
    "anthropic": {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 0}}},
    "openai-responses": {"type": "response.created", "response": {"output": []}},
    "gemini": {"responseId": "1"},
}
FITTED = "x-tokensvc-fitted"


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, shared_upstream):
    with Proxy(tmp_path_factory.mktemp("fit"), shared_upstream) as server:
        yield server


@pytest.fixture
def model(gateway):
    return f"gpt-4o-{gateway}"


def loop(steps, format="openai-chat", task="Read the files.", **fields):
    messages = say(format, "user", task)
    for step in range(steps):
        messages += use_tools(format, step, [("run", {"command": f"make {step}"}, words(700, step))])
    return {LIST_KEYS[format]: messages, **fields}


def with_numbers(size):
    return f"Gateway policy: input length {size} is over the limit of {WINDOW} tokens"


def limited(refuse=lambda handler, size: handler.reply(422, {"detail": with_numbers(size)})):
    def script(handler, seen):
        return refuse(handler, size_of(seen.body)) if size_of(seen.body) > WINDOW else like_the_provider(handler, seen)

    return script


def refusals(upstream):
    return sum(size_of(seen.body) > WINDOW for seen in upstream.seen)


def messages_of(seen):
    return json.loads(seen.body)["messages"]


@pytest.mark.parametrize("format", PATHS)
@pytest.mark.parametrize("form", ["numbers", "no numbers", "event", "packed event", "success", "413", "502"])
def test_a_tool_loop_goes_on_past_the_window(proxy, upstream, model, format, form):
    def refuse(handler, size):
        error = {"type": "error", "error": {"message": with_numbers(size)}}
        events = b": waiting\n\n" + (b"" if format == "gemini" else sse(OPENINGS[format])) + sse(error)
        replies = {
            "numbers": (422, {"detail": with_numbers(size)}),
            "no numbers": (400, {"detail": "The input is too long."}),
            "event": (200, iter([events[:30], events[30:]]), SSE),
            "packed event": (200, iter([gzip.compress(events)]), [*SSE, ("content-encoding", "gzip")]),
            "success": (200, error),
            "502": (502, {"detail": with_numbers(size)}),
            "413": (413, b"<html>413 Request Entity Too Large</html>", [("content-type", "text/html")]),
        }
        handler.reply(*replies[form])

    upstream.script = limited(refuse)

    replies = [proxy.call(PATHS[format], model, loop(steps, format)) for steps in range(5, 15)]

    assert all(ANSWER in reply.text for reply in replies)
    assert 1 <= refusals(upstream) <= (2 if form in ("no numbers", "413") else 1)
    assert (FITTED in replies[0].headers, FITTED in replies[-1].headers) == (False, True)
    sent = json.loads(upstream.seen[-1].body)[LIST_KEYS[format]]
    assert_valid(format, sent)
    assert "Read the files." in str(sent[0])
    assert words(700, 13) in str(sent[-1])
    assert "to fit the context window" in str(sent)


def test_later_calls_get_the_same_edits_and_usage_stays_true(proxy, upstream, model):
    upstream.script = limited()
    session = {"x-session-id": uuid.uuid4().hex}

    proxy.call(CHAT, model, loop(9), headers=session)
    reply = proxy.call(CHAT, model, loop(10), headers=session)

    _, rescued, later = upstream.seen
    assert messages_of(later)[:-2] == messages_of(rescued)
    assert reply.json()["usage"]["prompt_tokens"] == size_of(later.body)
    figures = dict(part.split("=") for part in reply.headers[FITTED].split(", "))
    assert int(figures["shortened_messages"]) == later.body.count(b"Old tool result cleared") > 0
    assert int(figures["tokens"]) < WINDOW < int(figures["tokens_before"])
    path = f"/conversations/{session['x-session-id']}"
    eventually(lambda: proxy.http.get(path).json()["turn_count"] == 3)
    turns = proxy.http.get(path).json()["turns"]
    assert [(turn["refused"], bool(turn["fitted"])) for turn in turns] == [(True, False), (False, True), (False, True)]


@pytest.mark.parametrize("format", PATHS)
def test_the_model_is_told_of_steps_that_were_removed(proxy, upstream, model, format):
    upstream.script = limited()
    steps = (use_tools(format, step, [("write", {"text": words(700, step)}, "Done.")]) for step in range(12))
    messages = say(format, "user", "Write the files.") + [message for step in steps for message in step]

    reply = proxy.call(PATHS[format], model, {LIST_KEYS[format]: messages})

    assert "removed_messages=0" not in reply.headers[FITTED]
    assert upstream.seen[-1].body.count(b"Earlier messages were removed") == 1
    assert_valid(format, json.loads(upstream.seen[-1].body)[LIST_KEYS[format]])


def test_a_call_that_fits_passes_byte_for_byte_however_near_the_limit(proxy, upstream, model):
    upstream.script = limited()
    proxy.call(CHAT, model, loop(12, task="Another task."))
    body = json.dumps({**loop(5), "model": model, "note": "caf\xe9"}, indent=1).encode()

    reply = proxy.http.post(f"/proxy/acme{CHAT}", content=body)

    assert size_of(body) > 0.7 * WINDOW
    assert (upstream.seen[-1].body, FITTED in reply.headers) == (body, False)


@pytest.mark.parametrize(("error", "is_edited"), [(with_numbers(9000), True), ("The input is too long.", False)])
def test_a_new_conversation_is_edited_for_a_stated_limit_but_not_for_a_guess(proxy, upstream, model, error, is_edited):
    proxy.post("/feedback/error", gateway="acme", model=model, request=loop(9, task="Earlier."), error=error)

    reply = proxy.call(CHAT, model, loop(14))

    assert (FITTED in reply.headers, len(upstream.seen)) == (is_edited, 1)


def test_the_catalog_is_no_reason_to_edit(proxy, upstream, gateway):
    model = f"{gateway}/gpt-4"
    assert proxy.post("/count", gateway="acme", model=model, request=loop(14))["fits"] is False

    assert FITTED not in proxy.call(CHAT, model, loop(14)).headers


def test_a_request_with_no_tools_is_never_edited(proxy, upstream, model):
    upstream.script = limited()
    chat = {"messages": [{"role": role, "content": words(900, role)} for role in ("user", "assistant") * 5]}

    replies = [proxy.call(CHAT, model, chat) for _ in range(2)]

    assert [reply.json()["error"]["code"] for reply in replies] == ["context_length_exceeded"] * 2
    assert [messages_of(seen) for seen in upstream.seen] == [chat["messages"]] * 2


def test_a_summary_request_that_is_one_message_keeps_its_start_and_end(proxy, upstream, model):
    upstream.script = limited()
    text = f"<conversation>\n[User]: Fix the build.\n{words(9000)}</conversation>\nWrite the summary."
    request = {"messages": [{"role": "user", "content": text}]}

    reply = proxy.call(CHAT, model, request, headers={"user-agent": "opencode/1.0"})

    sent = messages_of(upstream.seen[-1])[0]["content"]
    assert ANSWER in reply.text
    assert (sent[:40], sent[-40:], "left out here" in sent) == (text[:40], text[-40:], True)


@pytest.mark.parametrize("is_known", [False, True], ids=["after a refusal", "before one"])
@pytest.mark.parametrize(("status", "is_passed_on"), [(400, False), (429, True)])
def test_an_edit_that_fails_otherwise_gives_the_refusal(proxy, upstream, model, is_known, status, is_passed_on):
    def script(handler, seen):
        if b"context window" in seen.body:
            return handler.reply(status, {"error": {"message": "Something else is wrong."}})
        return limited()(handler, seen)

    upstream.script = script
    if is_known:
        proxy.post("/feedback/error", gateway="acme", model=model, error=with_numbers(9000))

    reply = proxy.call(CHAT, model, loop(12))

    assert reply.status_code == status
    assert ("Something else" if is_passed_on else f"maximum context length is {WINDOW}") in reply.text


@pytest.mark.parametrize("is_known", [False, True], ids=["after a refusal", "before one"])
@pytest.mark.parametrize(
    ("code", "is_passed_on"), [("rate_limit_exceeded", True), ("overloaded_error", True), ("bad_signature", False)]
)
def test_passing_trouble_in_a_stream_is_not_blamed_on_the_edit(proxy, upstream, model, is_known, code, is_passed_on):
    def script(handler, seen):
        if b"context window" in seen.body:
            return handler.stream([{"type": "response.failed", "response": {"error": {"code": code}}}])
        return limited()(handler, seen)

    upstream.script = script
    if is_known:
        proxy.post("/feedback/error", gateway="acme", model=model, error=with_numbers(9000))

    reply = proxy.call("/v1/responses", model, loop(12, "openai-responses"))

    assert (code if is_passed_on else "context_length_exceeded") in reply.text


def test_a_gateway_that_refuses_everything_is_not_asked_for_ever(proxy, upstream, model):
    upstream.script = lambda handler, _: handler.reply(400, {"detail": "The input is too long."})

    reply = proxy.call(CHAT, model, loop(40))

    assert (reply.json()["error"]["code"], FITTED in reply.headers) == ("context_length_exceeded", False)
    assert 2 <= len(upstream.seen) <= 5


def test_sessions_subagents_and_side_calls_are_kept_apart(proxy, upstream, model):
    upstream.script = limited(lambda handler, _: handler.reply(400, {"detail": "The input is too long."}))
    first, second = ({"x-claude-code-session-id": f"{model}-{name}"} for name in ("first", "second"))
    subagent = {**first, "x-claude-code-agent-id": "helper"}
    proxy.call(CHAT, model, loop(12), headers=first)

    # The same messages, so only the headers tell them apart.
    for headers in (second, subagent):
        assert FITTED not in proxy.call(CHAT, model, loop(6), headers=headers).headers
    assert FITTED not in proxy.call(CHAT, model, loop(0, task="Name this session."), headers=first).headers
    proxy.call(CHAT, model, loop(1, task="The summary of what came before."), headers=first)

    def turns():
        listed = proxy.http.get(f"/conversations?search={model}").json()["conversations"]
        return {each["id"].removeprefix(model): each["turn_count"] for each in listed}

    eventually(lambda: sum(turns().values()) == len(upstream.seen))
    assert turns().items() > {"-first": len(upstream.seen) - 3, "-second": 1, "-first:helper": 1}.items()
    assert proxy.http.get(f"/conversations/{model}-first").json()["turns"][-1]["shortened"]


def test_a_reply_that_reserves_most_of_a_shared_window_gives_way(proxy, upstream, model):
    def script(handler, seen):
        size, output = size_of(seen.body), json.loads(seen.body)["max_tokens"]
        message = f"input length and `max_tokens` exceed context limit: {size} + {output} > {WINDOW}"
        return handler.reply(400, {"detail": message}) if size + output > WINDOW else like_the_provider(handler, seen)

    upstream.script = script
    request = loop(2, "anthropic", max_tokens=32_000, thinking={"type": "enabled", "budget_tokens": 31_999})

    replies = [proxy.call("/v1/messages", model, request) for _ in range(2)]

    sent = json.loads(upstream.seen[-1].body)
    assert [reply.status_code for reply in replies] == [200, 200]
    assert (len(upstream.seen), sent["max_tokens"], sent["thinking"]["budget_tokens"]) == (3, 2000, 1999)
    assert sent["messages"] == request["messages"]


def test_a_packed_body_with_half_a_character_is_fitted_whole(proxy, upstream, model):
    def script(handler, seen):
        is_packed = "content-encoding" in seen.headers
        limited()(handler, seen._replace(body=gzip.decompress(seen.body)) if is_packed else seen)

    upstream.script = script
    request = {**loop(12, task="Cut \ud83d here, 世界."), "model": model, "api_key": "for-the-router"}

    reply = proxy.http.post(
        f"/proxy/acme{CHAT}", content=gzip.compress(json.dumps(request).encode()), headers={"content-encoding": "gzip"}
    )

    sent = json.loads(upstream.seen[-1].body.decode())
    assert ANSWER in reply.text
    assert (sent["messages"][0], sent["api_key"]) == (request["messages"][0], "for-the-router")


def test_a_listed_window_is_known_before_any_refusal(proxy, upstream, model):
    upstream.script = limited()
    upstream.listings["/base/v1/models"] = {"data": [{"id": model, "max_model_len": WINDOW}]}
    proxy.call(CHAT, model, loop(0), headers={"x-tokensvc-client": "me"})
    path = f"/models/{model}?gateway=acme"
    eventually(lambda: proxy.http.get(path).json()["sources"]["max_input_tokens"] == "listed")

    replies = [proxy.call(CHAT, model, loop(steps)) for steps in range(1, 12)]

    assert all(ANSWER in reply.text for reply in replies)
    assert refusals(upstream) == 0
    (asked,) = (seen.headers for seen in upstream.asked)
    assert ("authorization" in asked, "x-tokensvc-client" in asked) == (True, False)


def test_a_wide_bound_alone_cuts_nothing(proxy, upstream):
    request = LOOPS["63 short calls"]
    count = proxy.post("/count", model="deepseek-chat", gateway="acme", request=request)
    proxy.http.put("/models/deepseek-chat?gateway=acme", json={"max_input_tokens": count["tokens"] - 1})

    assert FITTED not in proxy.call(CHAT, "deepseek-chat", request).headers


def test_a_server_that_cuts_in_silence_gets_a_fitted_call(proxy, upstream, model):
    def load_and_answer(handler, seen):
        upstream.listings["/base/api/ps"] = {"models": [{"name": model, "model": model, "context_length": WINDOW}]}
        like_the_provider(handler, seen)

    upstream.script = load_and_answer
    upstream.listings["/base/v1/models"] = {"data": [{"id": model, "owned_by": "library"}]}
    upstream.listings["/base/api/ps"] = {"models": []}
    proxy.call(CHAT, model, loop(0))
    eventually(lambda: proxy.http.get(f"/models/{model}?gateway=acme").json()["max_input_tokens"] == WINDOW)

    for steps in range(1, 12):
        proxy.call(CHAT, model, loop(steps))

    assert refusals(upstream) == 0


@pytest.mark.parametrize(("window", "is_edited"), [(WINDOW, True), (10 * WINDOW, False)])
def test_a_request_that_chooses_its_window_is_held_to_that_one(proxy, upstream, model, window, is_edited):
    reply = proxy.call("/api/chat", model, loop(14), options={"num_ctx": window})

    assert (FITTED in reply.headers, upstream.asked) == (is_edited, [])


def test_a_new_process_knows_the_limit_and_survives_a_broken_database(tmp_path, upstream, model):
    upstream.script = limited()
    with Proxy(tmp_path, upstream) as first:
        first.call(CHAT, model, loop(12))

    with Proxy(tmp_path, upstream) as second:
        assert FITTED in second.call(CHAT, model, loop(12, task="Another task.")).headers
        assert refusals(upstream) == 1

        with closing(sqlite3.connect(second.database)) as other:
            other.execute("DROP TABLE conversation_states")
        upstream.script = like_the_provider
        reply = second.call(CHAT, model, loop(12))
        assert (reply.status_code, messages_of(upstream.seen[-1])) == (200, loop(12)["messages"])
        assert "went as it came" in second.log
