import asyncio
import json

import pytest

from benchmarks.speed.load import rate
from benchmarks.speed.workloads import small_counts
from tests.prompts import chat


def test_count_report_and_count_again(server, gateway):
    call = {"model": "openai/gpt-4o", "gateway": gateway, "request": chat(500)}
    first = server.post("/count", **call)

    receipt = server.post("/feedback/usage", **call, usage={"usage": {"prompt_tokens": first["raw"] + 700}})

    assert (receipt["accepted"], receipt["predicted"]) == (True, first["estimate"])
    assert server.post("/count", **call)["estimate"] == first["raw"] + 700
    path = f"/calibrations/openai/gpt-4o?gateway={gateway}"
    [row] = server.http.get("/calibrations", params={"gateway": gateway}).json()["calibrations"]
    assert (row["model"], row["samples"], row["drift"]) == ("openai/gpt-4o", 1, None)
    assert [each["reported"] for each in server.http.get(path).json()["observations"]] == [first["raw"] + 700]
    assert server.http.delete(path).status_code == 204
    assert server.http.get(path).status_code == 404
    assert server.post("/count", **call) == first | {"revision": server.post("/count", **call)["revision"]}


def test_reports_amid_a_flood_of_counts_each_get_their_own_answer(server, gateway):
    def report(number):
        size = {"prompt_tokens": -1 if number == 7 else 107 + number % 30}
        route = {"model": ("gpt-4o", "gpt-4.1")[number % 2], "gateway": gateway, "id": number % 30}
        return server.http.post("/feedback/usage", json={**route, "request": chat(100 + number % 30), **size}).json()

    async def flood_and_report():
        flood = asyncio.create_task(rate(server.port, small_counts(), 2))
        await asyncio.sleep(0.5)
        replies = await asyncio.gather(*(asyncio.to_thread(report, number) for number in range(36)))
        await flood
        return replies

    replies = asyncio.run(flood_and_report())

    assert replies.pop(7)["field"] == "prompt_tokens"
    assert [reply["prompt_tokens"] for reply in replies] == [107 + n % 30 for n in range(36) if n != 7]
    assert sum(reply["duplicate"] for reply in replies) == 6
    assert (
        sum(row["samples"] for row in server.http.get(f"/calibrations?gateway={gateway}").json()["calibrations"]) == 29
    )


def test_a_bare_body_takes_its_route_from_the_query(server, gateway):
    server.http.put(f"/models/models/gemini-2.5-flash?gateway={gateway}", json={"max_input_tokens": 900})
    query = {"model": "models/gemini-2.5-flash", "gateway": gateway}

    reply = server.http.post("/count", params=query, json={"contents": [{"parts": [{"text": "hello"}]}]})

    assert reply.json()["max_input_tokens"] == 900


def test_a_bare_bodys_own_text_and_format_fields_are_not_the_envelopes(server):
    responses = server.post("/count", model="gpt-4o", input="hello", text={"format": {"type": "text"}})
    ollama = server.post("/count", model="gpt-4o", format="json", messages=[{"role": "user", "content": "hello"}])

    assert responses["estimate"] == ollama["estimate"] == 8


def test_the_envelopes_model_wins(server):
    assert server.post("/count", model="gpt-4", request=chat(5, model="gpt-4o"))["tokenizer"] == "cl100k_base"
    assert server.post("/count", request=chat(5, model="gpt-4o"))["tokenizer"] == "o200k_base"


def test_a_lone_surrogate_in_a_name_comes_back_escaped(server):
    body = chat(5, model="gpt-4o", detail=True, tools=[{"type": "function", "function": {"name": "\ud800"}}])

    assert server.http.post("/count", content=json.dumps(body)).json()["detail"]["tools"][0]["name"] == "\\ud800"


def test_a_batchs_model_applies_to_every_item(server):
    items = [{"model": "gpt-4", "text": "Hello"}, chat(5, model="gpt-4")]

    reply = server.post("/count/batch", model="gpt-4o", items=items)

    assert [result["tokenizer"] for result in reply["results"]] == ["o200k_base"] * 2


def test_a_batch_mixes_subjects(server):
    items = ["hello", {"text": ""}, {"message": {"role": 1, "content": [{"type": "text", "value": "hello"}]}}]

    reply = server.post("/count/batch", model="gpt-4o", items=[*items, {"request": chat(5)}])

    tokens = [result["tokens"] for result in reply["results"]]
    assert tokens[:3] == [1, 0, 1]
    assert reply["total"] == sum(tokens)


@pytest.mark.parametrize("model", ["a/b:c", "/models/local.gguf", "two words", "a//b/", "模型", "50%"])
def test_any_model_id_round_trips_through_the_path(server, gateway, model):
    path = "/models/" + model.replace("%", "%25")

    assert server.http.put(path, params={"gateway": gateway}, json={"context_window": 4321}).json()["model"] == model
    assert server.post("/count", model=model, gateway=gateway, text="a")["max_input_tokens"] == 4321


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain", None])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_whatever_it_is_labelled(server, content_type, encoding):
    body = json.dumps({"model": "gpt-4o", "text": "a \ud800"}).encode(encoding)

    reply = server.http.post("/count", content=body, headers={"content-type": content_type} if content_type else {})

    assert reply.json()["tokens"] == 2


@pytest.mark.parametrize(
    ("path", "body", "field", "cause"),
    [
        ("/count", b"", "body", "empty"),
        ("/count", b"{'model': 1}", "body", "line 1, column 2"),
        ("/count", b'{"text": "\xff"}', "body", "UTF-8"),
        ("/count", b'{"text": ' + b"9" * 5000 + b"}", "body", "digits"),
        ("/count", [], "body", "JSON object"),
        ("/count", {"text": "a"}, "model", "required"),
        ("/count", {"model": " ", "text": "a"}, "model", "empty"),
        ("/count", {"model": "a\x00", "text": "a"}, "model", "control"),
        ("/count", {"model": "m", "gateway": "\ud800", "text": "a"}, "gateway", "surrogate"),
        ("/count", {"model": {}, "text": "a"}, "model.id", "required"),
        ("/count", {"model": "m"}, "text, message or request", "required"),
        ("/count", {"model": "m", "text": "a", "request": {}}, "text and request", "only one"),
        ("/count", {"model": "m", "text": 5}, "text", "got `int`"),
        ("/count", {"model": "m", "request": {}, "format": "xml"}, "format", "xml"),
        ("/count", {"model": "m", "request": {"messages": 5}}, "request.messages", "list"),
        ("/count/batch", {"model": "m"}, "items", "required"),
        ("/count/batch", {"items": [{"model": "m", "text": "a"}]}, "model", "beside `items`"),
        ("/count/batch", {"model": "m", "items": ["a", {"text": 5}]}, "items[1].text", "got `int`"),
        ("/feedback/usage", {"model": "m", "text": "a"}, "prompt_tokens or usage", "required"),
        ("/feedback/usage", {"model": "m", "prompt_tokens": 5}, "text, message, request or raw", "required"),
        ("/feedback/usage", {"model": "m", "text": "a", "prompt_tokens": -5}, "prompt_tokens", ">= 0"),
        ("/feedback/usage", {"model": "m", "text": "a", "prompt_tokens": float("nan")}, "prompt_tokens", "expected"),
        ("/feedback/usage", {"model": "m", "text": "a", "usage": {"cost": 1}}, "usage", ""),
        ("/feedback/error", {"model": "m"}, "error", "required"),
    ],
)
def test_bad_input_names_its_field_and_cause(server, path, body, field, cause):
    reply = server.http.post(path, content=body if isinstance(body, bytes) else json.dumps(body))

    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/problem+json")
    assert reply.json()["field"] == field
    assert cause in reply.json()["detail"]


@pytest.mark.parametrize(
    ("body", "field"),
    [({"tokenizer": "no-such"}, "tokenizer"), ({"context_window": 0}, "context_window"), ({"window": 5}, "window")],
)
def test_a_bad_override_changes_nothing(server, gateway, body, field):
    path = f"/models/gpt-4o?gateway={gateway}"
    before = server.http.get(path).json()

    assert server.http.put(path, json=body).json()["field"] == field
    assert server.http.get(path).json() == before


def test_the_openapi_examples_work(server, gateway):
    paths = server.http.get("/openapi.json").json()["paths"]
    bodies = {
        path: item["post"]["requestBody"]["content"]["application/json"]
        for path, item in paths.items()
        if "post" in item
    }
    examples = {path: body["example"] for path, body in bodies.items() if "example" in body}

    replies = [
        server.http.post(path.format(id=gateway), json={**body, "gateway": gateway}) for path, body in examples.items()
    ]

    assert [reply.status_code for reply in replies] == [200] * 7


def test_the_openapi_document_is_typed_and_its_viewer_is_local(server):
    document = server.http.get("/openapi.json").json()

    def schema(holder):
        name = holder["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
        return document["components"]["schemas"][name]

    count = document["paths"]["/count"]["post"]
    assert {"model", "text", "message", "request"} <= schema(count["requestBody"])["properties"].keys()
    assert set(schema(count["responses"]["200"])["required"]) == server.post("/count", model="m", text="a").keys()
    assert "://" not in server.http.get("/docs").text
    assert b"SwaggerUIBundle" in server.http.get("/docs/assets/swagger-ui-bundle.js").content
