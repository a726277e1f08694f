"""The drop-in counting endpoints, through the providers' own SDKs."""

import anthropic
import openai
import pytest
from google import genai

from tests.prompts import words
from tests.servers import Server

TEXT = words(400)
MESSAGES = [{"role": "user", "content": TEXT}]
CONTENTS = [{"role": "user", "parts": [{"text": TEXT}]}]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
GEMINI = "gemini-2.5-flash"
ROUTES = {
    "/v1/messages/count_tokens": ("type", "authentication_error", "permission_error", "request_too_large"),
    "/v1/responses/input_tokens": ("code", "invalid_api_key", None, None),
    f"/v1beta/models/{GEMINI}:countTokens": ("status", "UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_ARGUMENT"),
    "/utils/token_counter": ("code", "401", "403", "413"),
}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("locked") / "db", "--token", "write", "--count-token", "read") as server:
        yield server


def claude(server, key="read", **options):
    http_client = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=server.url, api_key=key, http_client=http_client, **options)


def gpt(server, key="read", **options):
    http_client = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key, http_client=http_client, **options)


def gemini(server, key="read", **options):
    http_options = {"base_url": server.url, "client_args": {"trust_env": False}, **options}
    return genai.Client(vertexai=False, api_key=key, http_options=http_options)


def test_anthropics_sdk_gets_the_calibrated_estimate(server, tokens, gateway):
    tools = [{"name": "read", "input_schema": SCHEMA}]
    request = {"model": "claude-sonnet-4-5", "system": "Be brief.", "messages": MESSAGES, "tools": tools}
    prior = tokens.count(request=request).estimate
    tokens.report_usage(request=request, prompt_tokens=prior + 200)
    assert claude(server).messages.count_tokens(**request).input_tokens == prior
    taught = claude(server, default_query={"gateway": gateway})
    assert taught.messages.count_tokens(**request).input_tokens == prior + 200
    assert taught.beta.messages.count_tokens(**request).input_tokens == prior + 200


def test_openais_sdk_gets_the_estimate(server, tokens):
    tools = [{"type": "function", "name": "read", "parameters": SCHEMA}]
    request = {"model": "gpt-5", "instructions": "Be brief.", "input": TEXT, "tools": tools}
    reply = gpt(server).responses.input_tokens.count(**request, text={"verbosity": "low"})
    assert (reply.object, reply.input_tokens) == ("response.input_tokens", tokens.count(request=request).estimate)
    assert gpt(server).responses.input_tokens.count(model="gpt-5", instructions=TEXT).input_tokens > 400


@pytest.mark.parametrize("version", ["v1beta", "v1"])
def test_googles_sdk_gets_the_estimate(server, tokens, version):
    with gemini(server, api_version=version) as sdk:
        reply = sdk.models.count_tokens(model=GEMINI, contents=TEXT)
    assert reply.total_tokens == tokens.count(model=GEMINI, request={"contents": CONTENTS}).estimate


def test_gemini_takes_a_whole_request_and_the_query_names_the_route(server, tokens, gateway):
    request = {"contents": CONTENTS, "systemInstruction": {"parts": [{"text": words(100)}]}}
    tokens.report_usage(model="google/alias", request=request, prompt_tokens=700)
    body = {"generateContentRequest": {"model": f"models/{GEMINI}", **request}}
    for path in (f"{GEMINI}:countTokens?model=google/alias&", "google/alias%3AcountTokens?"):
        assert server.post(f"/v1beta/models/{path}gateway={gateway}", **body) == {"totalTokens": 700}
    assert server.http.post(f"/v1/models/{GEMINI}:generateContent", json=body).json()["error"]["status"] == "NOT_FOUND"


@pytest.mark.parametrize(
    ("body", "subject"),
    [
        ({"prompt": TEXT}, {"text": TEXT}),
        ({"messages": MESSAGES, "prompt": None, "contents": None, "system": None}, {"request": {"messages": MESSAGES}}),
        ({"contents": CONTENTS, "messages": None}, {"request": {"contents": CONTENTS}}),
    ],
)
def test_litellms_three_subjects(server, tokens, body, subject):
    reply = server.post("/utils/token_counter?call_endpoint=true", model="gpt-4o", **body)
    assert reply["total_tokens"] == tokens.count(model="gpt-4o", **subject).estimate
    assert (reply["request_model"], reply["tokenizer_type"], reply["error"]) == ("gpt-4o", "o200k_base", False)


def test_each_sdk_raises_its_own_error_for_bad_input(server):
    with pytest.raises(anthropic.BadRequestError) as raised:
        claude(server).messages.count_tokens(model="claude-sonnet-4-5", messages=[3])
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "invalid_request_error")
    assert raised.value.body["error"]["message"].startswith("messages[0]")
    with pytest.raises(openai.BadRequestError) as raised:
        gpt(server).responses.input_tokens.count(input="no model")
    assert (raised.value.type, raised.value.param) == ("invalid_request_error", "model")
    with gemini(server, extra_body={"contents": [3]}) as sdk, pytest.raises(genai.errors.ClientError) as raised:
        sdk.models.count_tokens(model=GEMINI, contents=TEXT)
    assert (raised.value.code, raised.value.status) == (400, "INVALID_ARGUMENT")
    reply = server.http.post("/utils/token_counter", json={"model": "gpt-4o"})
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, "prompt, messages or contents")


def test_the_count_token_serves_as_each_sdks_key(locked):
    assert claude(locked).messages.count_tokens(model="gpt-4o", messages=MESSAGES).input_tokens > 400
    assert gpt(locked).responses.input_tokens.count(model="gpt-4o", input=TEXT).input_tokens > 400
    with gemini(locked) as sdk:
        assert sdk.models.count_tokens(model=GEMINI, contents=TEXT).total_tokens > 350


@pytest.mark.parametrize("path", ROUTES)
def test_refusals_have_the_providers_shape(locked, path):
    field, *expected = ROUTES[path]
    allowed = {"authorization": "Bearer read"}
    replies = [
        locked.http.post(path, json={}),
        locked.http.post(path, json={}, headers={**allowed, "origin": "null"}),
        locked.http.post(path, content=b"," * 4_000_001, headers=allowed),
    ]
    assert [reply.status_code for reply in replies] == [401, 403, 413]
    assert [reply.json()["error"][field] for reply in replies] == expected
    assert {reply.headers["content-type"] for reply in replies} == {"application/json"}


def test_the_openapi_document_has_the_routes_and_their_errors(server):
    document = server.http.get("/openapi.json").json()

    def referred(schema):
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]

    drop_ins = [path["post"] for name, path in document["paths"].items() if name.startswith(("/v1", "/utils"))]
    assert len(drop_ins) == 5
    for operation in drop_ins:
        error = referred(operation["responses"]["default"]["content"]["application/json"]["schema"])
        assert "message" in referred(error["properties"]["error"])["required"]


def test_a_drop_in_counts_for_the_client_that_it_names(server, gateway):
    route, error = {"model": "gpt-4o", "gateway": gateway}, "The maximum context length is 700 tokens."
    server.post("/feedback/usage", **route, client="roomy", text=words(5000), prompt_tokens=5007)
    server.post("/feedback/error", **route, client="cramped", messages=MESSAGES, error=error)
    body = {"model": "gpt-4o", "messages": MESSAGES}
    counts = {
        client: server.post(f"/utils/token_counter?gateway={gateway}&client={client}", **body)["total_tokens"]
        for client in ("cramped", "roomy")
    }
    assert counts["roomy"] < 700 <= counts["cramped"]
