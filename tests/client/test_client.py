import asyncio
import inspect
import subprocess
import sys

import pytest
from openai.types import CompletionUsage

from tests.prompts import chat, words
from tests.proxy.upstream import Upstream
from tests.servers import Server
from tokensvc import BusyError, InvalidInputError, NotFoundError, StorageError, TokenService
from tokensvc.client import AsyncTokenClient, ServiceError, TokenClient

MODEL = "gpt-4o"


class Awaited:
    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        return lambda *args, **fields: self._runner.run(getattr(self._client, name)(*args, **fields))


@pytest.fixture(params=["sync", "async"])
def either(request, server, gateway):
    with asyncio.Runner() as runner:
        if request.param == "sync":
            client = TokenClient(server.url, gateway=gateway)
        else:
            client = Awaited(AsyncTokenClient(server.url, gateway=gateway), runner)
        yield client
        client.close()


@pytest.mark.parametrize("client", [TokenClient, AsyncTokenClient])
def test_the_clients_have_the_services_signatures(client):
    only_local = {"is_loaded", "is_database_available", "iter_calibrations", "prune", "report_usages"}
    for name in {name for name in vars(TokenService) if not name.startswith("_")} - only_local:
        assert inspect.signature(getattr(client, name)) == inspect.signature(getattr(TokenService, name)), name


def test_a_clients_own_refusal_reaches_its_checks(either, server, gateway):
    server.post("/feedback/usage", model=MODEL, gateway=gateway, client="roomy", text=words(9000), prompt_tokens=9007)
    fields = {"model": MODEL, "request": chat(*[300] * 15)}
    either.report_error(model=MODEL, error="prompt token count of 4600 exceeds the limit of 4000")
    assert either.check_summarize(**fields).summarize
    assert either.plan_context(gateway, **fields).action == "truncate"
    assert not either.check_summarize(**fields, client="roomy").summarize


def test_replies_equal_the_services(either, service):
    history = chat(*[300] * 9)["messages"]
    turn = [{"type": "assistant.turn_start"}, {"type": "assistant.usage", "data": {"cacheReadTokens": 9000}}]
    conversation = f"é? {id(either)}"
    for name, args, fields in [
        ("count", (), {"model": MODEL, "request": chat(50, 20), "detail": True}),
        ("count_batch", (), {"model": MODEL, "items": ["lone \ud800", {"message": history[0]}]}),
        (
            "get_model",
            (MODEL,),
            {"gateway": "a & b", "client": "c", "max_input_tokens": 64_000, "max_output_tokens": 70_000},
        ),
        ("check_summarize", (), {"model": MODEL, "usage": {"prompt_tokens": 120_000}}),
        ("check_cache_drop", (), {"previous": 9000, "current": 10}),
        ("plan_context", (conversation,), {"model": MODEL, "messages": history, "max_prompt_tokens": 2000}),
        ("rollback_context", (conversation,), {"timestamp": 0}),
        ("observe_events", (conversation,), {"events": turn}),
        ("delete_conversation", (conversation,), {}),
        ("observe_events", (conversation,), {"events": turn}),
        ("delete_conversation", (conversation,), {}),
        ("report_usage", (), {"model": MODEL, "request": chat(900), "prompt_tokens": 1200}),
        ("report_error", (), {"model": MODEL, "error": RuntimeError("prompt is too long: 9 tokens > 8 maximum")}),
    ]:
        assert getattr(either, name)(*args, **fields) == getattr(service, name)(*args, **fields), name


@pytest.mark.parametrize("model", ["org/model:free", "/models/a b#?%.gguf", ".."])
def test_routes_are_managed_under_the_clients_gateway(either, gateway, model):
    assert either.override_model(model, max_input_tokens=5000).max_input_tokens == 5000
    assert (either.get_model(model).model, either.get_model(model).gateway) == (model, gateway)
    assert either.get_model(model, f"other {gateway}").max_input_tokens != 5000
    usage = CompletionUsage(prompt_tokens=1100, completion_tokens=1, total_tokens=1101)
    assert either.report_usage(model=model, request=chat(1000), usage=usage).prompt_tokens == 1100
    assert [route.model for route in either.list_calibrations().calibrations] == [model]
    assert either.get_calibration(model).samples == 1
    either.delete_calibration(model)
    with pytest.raises(NotFoundError):
        either.get_calibration(model)


def test_an_inflation_stays_with_its_client(tokens, server, gateway):
    tokens.report_error(model=MODEL, error="context_length_exceeded")
    with TokenClient(server.url, gateway=gateway) as other:
        assert [each.count(model=MODEL, text=words(100)).tokens for each in (tokens, other)] == [150, 100]


def test_bad_input_names_its_field(either):
    with pytest.raises(InvalidInputError) as raised:
        either.count(model=MODEL, text=3)
    assert (raised.value.field, raised.value.cause) == ("text", "expected `str | null`, got `int`")
    with pytest.raises(InvalidInputError, match="holds a set"):
        either.count(model=MODEL, request={"messages": {1}})


@pytest.mark.parametrize("subject", [{"text": "Hi"}, {"request": chat(5)}, {**chat(5), "top_k": 3, "models": []}])
def test_a_mistyped_keyword_is_refused(either, service, subject):
    for counter in (either, service):
        assert counter.count(model=MODEL, **subject).tokens
        with pytest.raises(InvalidInputError, match="did you mean `gateway`"):
            counter.count(model=MODEL, gatway="acme", **subject)
        with pytest.raises(InvalidInputError, match="max_input_tokens"):
            counter.get_model(MODEL, window=5)


def test_a_newer_services_values_are_accepted_and_a_busy_one_is_no_storage_error(server):
    count = server.post("/count", model=MODEL, text="Hi") | {"basis": "novel", "more": 1}
    problem = {"title": "Service Unavailable", "detail": "try again"}
    with Upstream() as newer, TokenClient(newer.url) as client:
        newer.script = lambda handler, _: handler.reply(200, count)
        assert client.count(model=MODEL, text="Hi").basis == "novel"
        for kind, error in (("urn:tokensvc:busy", BusyError), ("about:blank", StorageError)):
            newer.script = lambda handler, _, kind=kind: handler.reply(503, {**problem, "type": kind})
            with pytest.raises(error):
                client.count(model=MODEL, text="Hi")


def test_no_answer_and_a_bad_url_are_named(closed_url):
    with TokenClient(closed_url) as client, pytest.raises(ServiceError, match="no answer") as raised:
        client.count(model=MODEL, text="a")
    assert raised.value.status is None
    with pytest.raises(InvalidInputError, match="url"):
        TokenClient(closed_url.removeprefix("http://"))


def test_the_url_and_token_come_from_the_environment(database, monkeypatch, closed_url):
    with Server(database, "--token", "secret") as server:
        monkeypatch.setenv("TOKENSVC_URL", server.url)
        monkeypatch.setenv("HTTP_PROXY", closed_url)
        with TokenClient() as client, pytest.raises(ServiceError) as raised:
            client.count(model=MODEL, text="a")
        assert raised.value.status == 401
        monkeypatch.setenv("TOKENSVC_TOKEN", "secret")
        with TokenClient() as client:
            assert client.count(model=MODEL, text="a").tokens == 1


def test_importing_the_client_loads_nothing_heavy():
    script = "import sys, tokensvc.client; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "tokensvc.client" in loaded
    assert not {"sqlalchemy", "litestar", "tokenizers", "tiktoken", "numpy"} & set(loaded)
