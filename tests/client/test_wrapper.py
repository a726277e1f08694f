"""The official SDKs, a stand-in gateway and the real service."""

import asyncio
import json
import pickle
import subprocess
import sys
import time

import anthropic
import httpx
import httpx2
import openai
import pytest

from tests.client.gateways import ANSWER, Listener
from tests.prompts import words
from tokensvc import InvalidInputError
from tokensvc.client import AsyncTokenClient, TokenClient
from tokensvc.client.outbox import MAX_REPORTS

KEY = "sk-not-a-real-key-0123456789"
MODEL = "gpt-4o"
MESSAGES = [{"role": "user", "content": words(1000)}]
APIS = ["chat", "responses", "anthropic"]
OVERFLOW = {"type": "invalid_request_error", "message": "prompt is too long: 1500 tokens > 1200 maximum"}


def sdk_for(api, tokens, url, is_async=False):
    module, name = (anthropic, "Anthropic") if api == "anthropic" else (openai, "OpenAI")
    prefix = "Async" if is_async else ""
    http_client = tokens.wrap(getattr(module, f"Default{prefix}HttpxClient")(trust_env=False))
    return getattr(module, prefix + name)(base_url=url, api_key=KEY, max_retries=0, http_client=http_client)


def create(api, sdk, stream=False, **more):
    if api == "responses":
        return sdk.responses.create(model=MODEL, input=MESSAGES, stream=stream, **more)
    if api == "anthropic":
        return sdk.messages.create(model=MODEL, messages=MESSAGES, max_tokens=50, stream=stream, **more)
    options = {"stream_options": {"include_usage": True}} if stream else {}
    return sdk.chat.completions.create(model=MODEL, messages=MESSAGES, stream=stream, **options, **more)


def call(api, tokens, url, stream=False, is_async=False, **more):
    """Everything that the SDK gave its caller, as text."""

    async def awaited():
        async with sdk_for(api, tokens, url, True) as sdk:
            reply = await create(api, sdk, stream, **more)
            return repr([event async for event in reply] if stream else reply)

    if is_async:
        return asyncio.run(awaited())
    with sdk_for(api, tokens, url) as sdk:
        reply = create(api, sdk, stream, **more)
        return repr(list(reply) if stream else reply)


def observed(tokens):
    assert tokens.flush(30)
    if not tokens.list_calibrations().calibrations:
        return []
    return [(each.kind, each.reported) for each in tokens.get_calibration(MODEL).observations]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_usage_is_reported_once(tokens, provider, api, stream, compress, is_async):
    provider.compress = compress
    assert ANSWER in call(api, tokens, provider.url, stream, is_async)
    assert observed(tokens) == [("usage", 1500)]


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        (
            f"/v1beta/models/{MODEL}:generateContent",
            {"contents": words(1000)},
            {"usageMetadata": {"promptTokenCount": 1500}},
        ),
        ("/api/chat", {"model": MODEL, "messages": MESSAGES}, {"done": True, "prompt_eval_count": 1500}),
    ],
    ids=["gemini", "ollama"],
)
def test_every_formats_route_is_reported(tokens, path, body, reply):
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
    tokens.wrap(httpx.Client(transport=transport)).post(f"http://127.0.0.1{path}", json=body)
    assert observed(tokens) == [("usage", 1500)]


def test_the_next_count_is_the_gateways(tokens, provider):
    call("chat", tokens, provider.url)
    tokens.flush(30)
    assert tokens.count(model=MODEL, request={"messages": MESSAGES}).estimate == 1500


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_an_overflow_is_raised_and_reported(tokens, provider, api, stream, is_async):
    provider.refusal, provider.compress = (400, OVERFLOW), True
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="too long"):
        call(api, tokens, provider.url, stream, is_async)
    assert observed(tokens) == [("refusal", 1500)]
    assert tokens.get_model(MODEL).max_input_tokens == 1200


@pytest.mark.parametrize("api", APIS)
def test_an_overflow_inside_a_stream_is_reported(tokens, provider, api):
    provider.refusal = (200, OVERFLOW)
    try:
        told = call(api, tokens, provider.url, stream=True)
    except (openai.APIError, anthropic.APIError) as error:
        told = str(error)
    assert "too long" in told
    assert observed(tokens) == [("refusal", 1500)]


def test_events_arrive_before_the_stream_ends_and_an_abandoned_one_still_reports(tokens, provider):
    provider.proceed.clear()
    with sdk_for("anthropic", tokens, provider.url) as sdk:
        with create("anthropic", sdk, stream=True) as stream:
            assert next(stream).type == "message_start"
            assert observed(tokens) == []
        assert observed(tokens) == [("usage", 1500)]


def test_a_stream_without_usage_is_not_changed_to_get_it(tokens, provider):
    with sdk_for("chat", tokens, provider.url) as sdk:
        list(sdk.chat.completions.create(model=MODEL, messages=MESSAGES, stream=True))
    assert json.loads(provider.seen[0][2]) == {"model": MODEL, "messages": MESSAGES, "stream": True}
    assert observed(tokens) == []


def test_a_redirected_call_is_reported_once(tokens, provider):
    call("chat", tokens, f"{provider.url}/moved")
    assert observed(tokens) == [("usage", 1500)]


def test_older_httpx_clients_work_and_wrapping_twice_reports_once(tokens, provider):
    with tokens.wrap(tokens.wrap(httpx.Client(trust_env=False))) as http_client:
        reply = http_client.post(f"{provider.url}/chat/completions", json={"model": MODEL, "messages": MESSAGES})
    assert ANSWER in pickle.loads(pickle.dumps(reply)).text
    assert observed(tokens) == [("usage", 1500)]


def test_a_reply_that_a_transport_has_already_read_is_reported(tokens, closed_url):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={"usage": {"prompt_tokens": 1300}}))
    with tokens.wrap(httpx2.Client(transport=transport)) as http_client:
        http_client.post(f"{closed_url}/chat/completions", json={"model": MODEL, "messages": MESSAGES})
    assert observed(tokens) == [("usage", 1300)]


@pytest.mark.parametrize("reply", [b"", b"{", b"[1]", b"\xff\xfe", b'{"usage": 3}', b'data: {"usage": {"a\n\n'])
@pytest.mark.parametrize("body", [b"\xff", b"[]", b'{"model": "gpt-4o", "messages": []}'])
def test_malformed_calls_pass_through(tokens, closed_url, body, reply):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter([reply])))
    with tokens.wrap(httpx2.Client(transport=transport)) as http_client:
        assert http_client.post(f"{closed_url}/v1/messages", content=body).content == reply
    assert observed(tokens) == []


def reports_of(reply, closed_url, headers=None, **request):
    """The bodies that reach the service when one chat call gets this reply."""
    with Listener() as service, TokenClient(service.url) as tokens:
        with tokens.wrap(httpx2.Client(transport=httpx2.MockTransport(lambda _: reply))) as http_client:
            http_client.post(f"{closed_url}/v1/chat/completions", json={"model": "gpt-4o", **request}, headers=headers)
        tokens.flush(30)
    return [json.loads(body) for *_, body in service.seen]


def test_fields_that_only_end_like_credentials_are_passed_on(closed_url):
    session = "session-0123456789abcdef"
    harmless = dict.fromkeys(
        ["prompt_cache_key", "promptCacheKey", "eos_token", "continuationToken", "author"], session
    )
    secret = ["apiKey", "vendor_key", "apikey", "aws_session_token", "hf_token", "secret_cache_key", "authorization"]
    reply, headers = httpx2.Response(200, json={"usage": {"prompt_tokens": 9}}), {"Idempotency-Key": session}
    [report] = reports_of(reply, closed_url, headers, messages=[], **harmless, **dict.fromkeys(secret, "hidden"))
    assert report["request"] == {"model": "gpt-4o", "messages": [], **harmless}


def test_a_body_that_was_too_large_is_reported(closed_url):
    [report] = reports_of(httpx2.Response(413), closed_url, messages=[{"role": "user", "content": "Hello"}])
    assert report["status"] == 413


@pytest.mark.parametrize("in_stream", [False, True])
def test_an_error_that_only_quotes_the_prompt_is_not_reported(closed_url, in_stream):
    error = {"error": {"message": f"No route matches: See {OVERFLOW['message']}"}}
    for text, reports in [(f"See {OVERFLOW['message']}", 0), ("Hello", 1)]:
        event = httpx2.Response(200, text=f"data: {json.dumps(error)}\n\n")
        reply = event if in_stream else httpx2.Response(400, json=error)
        assert len(reports_of(reply, closed_url, messages=[{"role": "user", "content": text}])) == reports


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_no_key_header_or_answer_is_passed_on(provider, api, stream):
    credentials = {
        "api_key": "router-secret",
        "prompt_note": f"my key is {KEY}",
        "mcp_servers": [{"name": "files", "authorization_token": "server-secret"}],
        "tools": [{"type": "mcp", "server_label": "files", "headers": {"x-key": "tool-secret"}}],
    }
    with Listener() as service, TokenClient(service.url, token="service-token") as tokens:
        call(api, tokens, provider.url, stream, extra_body=credentials, extra_headers={"x-team": "header-secret"})
        for provider.refusal in [
            (401, {"message": f"Incorrect API key provided: {KEY}"}),
            (429, {"message": "Rate limit reached for requests"}),
            (400, {"message": f"{OVERFLOW['message']} for {KEY}"}),
        ]:
            with pytest.raises((openai.APIError, anthropic.APIError)):
                call(api, tokens, provider.url, stream)
        tokens.flush(30)
    assert [path for path, *_ in service.seen] == ["/feedback/usage", "/feedback/error"]
    assert KEY in provider.seen[0][1]
    for unwanted in (KEY, "secret", "private answer", "stainless"):
        assert unwanted not in str(service.seen).lower()
    _, headers, body = service.seen[0]
    assert "Bearer service-token" in headers
    assert json.loads(body)["id"]
    assert json.loads(body)["sent_at"] == pytest.approx(time.time() * 1000, abs=60_000)


def test_calls_succeed_while_the_service_is_down_and_after_close(provider, closed_url, caplog):
    with TokenClient(closed_url) as tokens:
        for _ in range(3):
            assert ANSWER in call("chat", tokens, provider.url, stream=True)
    assert ANSWER in call("chat", tokens, provider.url)
    assert len([record for record in caplog.records if record.name == "tokensvc.client"]) == 1


def test_calls_do_not_wait_for_a_stuck_service_and_the_oldest_reports_give_way(closed_url):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={"usage": {"prompt_tokens": 9}}))
    with Listener() as service, TokenClient(service.url) as tokens:
        service.proceed.clear()
        with tokens.wrap(httpx2.Client(transport=transport)) as http_client:
            for index in range(MAX_REPORTS + 50):
                http_client.post(f"{closed_url}/responses", json={"model": MODEL, "input": f"call {index}"})
        assert not tokens.flush(0.01)
        service.proceed.set()
        assert tokens.flush(60)
    assert len(service.seen) == MAX_REPORTS + 1
    assert f"call {MAX_REPORTS + 49}" in service.seen[-1][2]


def test_closing_the_async_client_flushes(server, gateway, tokens, provider):
    async def main():
        async with (
            AsyncTokenClient(server.url, gateway=gateway) as reporting,
            sdk_for("anthropic", reporting, provider.url, True) as sdk,
            sdk.messages.stream(model=MODEL, messages=MESSAGES, max_tokens=50) as stream,
        ):
            return await stream.get_final_text()

    assert asyncio.run(main()) == ANSWER
    assert observed(tokens) == [("usage", 1500)]


def test_a_script_that_never_closes_still_reports(server, gateway, tokens, provider):
    tokens.count(model=MODEL, text="load the tokenizer")
    script = f"""
import httpx2
from tokensvc.client import TokenClient
http = TokenClient({server.url!r}, gateway={gateway!r}).wrap(httpx2.Client(trust_env=False))
http.post("{provider.url}/chat/completions", json={ {"model": MODEL, "messages": MESSAGES} })
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert observed(tokens) == [("usage", 1500)]


def test_wrapping_the_sdk_itself_is_explained(tokens, provider):
    with pytest.raises(InvalidInputError, match="DefaultHttpxClient"):
        tokens.wrap(openai.OpenAI(base_url=provider.url, api_key=KEY))
