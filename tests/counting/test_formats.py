import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokensvc.catalog import Catalog
from tokensvc.counting import measure, measure_message
from tokensvc.counting.features import KINDS
from tokensvc.errors import InvalidInputError
from tokensvc.formats import Call, Result, detect_format, parse_message, parse_request

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "Today's weather"}
CITY, CITY_JSON, RESULT = {"city": "Oslo"}, '{"city":"Oslo"}', '{"sky":"rain"}'
BODIES = {
    "openai-chat": {
        "max_completion_tokens": 50,
        "tools": [{"type": "function", "function": {**TOOL, "parameters": SCHEMA}}],
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": "Oslo?"},
            {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "weather", "arguments": CITY_JSON}}]},
            {"role": "tool", "tool_call_id": "1", "content": RESULT},
        ],
    },
    "openai-responses": {
        "max_output_tokens": 50,
        "instructions": "Be brief.",
        "tools": [{"type": "function", **TOOL, "parameters": SCHEMA}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Oslo?"}]},
            {"type": "function_call", "call_id": "1", "name": "weather", "arguments": CITY_JSON},
            {"type": "function_call_output", "call_id": "1", "output": RESULT},
        ],
    },
    "anthropic": {
        "max_tokens": 50,
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{**TOOL, "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": "Oslo?"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "weather", "input": CITY}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": RESULT}]},
        ],
    },
    "gemini": {
        "generationConfig": {"max_output_tokens": 50},
        "system_instruction": {"parts": [{"text": "Be brief."}]},
        "tools": {"functionDeclarations": [{**TOOL, "parameters_json_schema": SCHEMA}]},
        "contents": [
            {"parts": [{"text": "Oslo?"}]},
            {"role": "model", "parts": [{"functionCall": {"id": "1", "name": "weather", "args": CITY}}]},
            {"parts": [{"function_response": {"id": "1", "name": "weather", "response": {"sky": "rain"}}}]},
        ],
    },
    "vscode": {
        "tools": [{**TOOL, "inputSchema": SCHEMA}],
        "messages": [
            {"role": 3, "content": [{"type": "text", "value": "Be brief."}]},
            {"role": 1, "content": [{"type": "text", "value": "Oslo?"}]},
            {"role": 2, "content": [{"type": "tool_call", "callId": "1", "name": "weather", "input": CITY}]},
            {
                "role": 1,
                "content": [
                    {
                        "type": "tool_result",
                        "callId": "1",
                        "content": [{"type": "prompt_tsx", "value": {"node": {"children": [{"text": RESULT}]}}}],
                    }
                ],
            },
        ],
    },
}


@pytest.mark.parametrize("format", BODIES)
def test_every_format_reads_to_the_same_prompt(format):
    prompt = parse_request(BODIES[format])
    assert prompt.format == detect_format(BODIES[format]) == format
    assert prompt.reserved_output == (None if format == "vscode" else 50)
    assert prompt.tools == parse_request(BODIES["anthropic"]).tools
    assert [message.parts for message in prompt.system] == [("Be brief.",)]
    parts = [message.parts for message in prompt.messages]
    assert parts == [("Oslo?",), (Call("1", "weather", CITY_JSON),), (Result("1", "weather", (RESULT,)),)]
    assert prompt.messages[0].index == (1 if format in ("openai-chat", "vscode") else 0)


@pytest.mark.parametrize("format", BODIES)
def test_one_message_of_any_format(format):
    body = BODIES[format]
    call = (body.get("messages") or body.get("input") or body["contents"])[-2]
    assert parse_message(call).messages[0].parts == (Call("1", "weather", CITY_JSON),)


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "request"),
        ({"messages": "hi"}, "request.messages"),
        ({"messages": [{"content": "hi"}]}, "request.messages[0].role"),
        ({"messages": [{"role": 7}]}, "request.messages[0].role"),
        ({"messages": [{"role": "user"}, {"role": "user", "content": 5}]}, "request.messages[1].content"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_text", "text": 5}]}]},
            "request.input[0].content[0].text",
        ),
        ({"contents": [{"parts": ["hi"]}]}, "request.contents[0].parts[0]"),
        ({"messages": [], "max_tokens": "many"}, "request.max_tokens"),
        ({"messages": [], "max_tokens": float("nan")}, "request.max_tokens"),
        ({"messages": [], "tools": [{"name": "f", "input_schema": {"a": object()}}]}, "request.tools[0].input_schema"),
    ],
)
def test_a_malformed_body_is_refused_with_its_path(body, field):
    with pytest.raises(InvalidInputError) as raised:
        parse_request(body)
    assert raised.value.field == field


def test_endless_nesting_is_refused():
    block = {"type": "tool_result"}
    block["content"] = [block]
    with pytest.raises(InvalidInputError, match="nested"):
        parse_message({"role": "user", "content": [block]})
    with pytest.raises(InvalidInputError, match="nested"):
        parse_request({"messages": [], "tools": [{"name": "f", "input_schema": block}]})


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


KEYS = "type text content role properties items enum anyOf required $ref name parts inlineData data source"
VALUES = "# array object image file thinking tool_result image_url \ud800"
WORDS = st.sampled_from(KEYS.split() + VALUES.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
MODELS = "gpt-4o gpt-4 gpt-oss:20b claude-sonnet-4-5 gemini-2.0-flash gemini-2.5-pro gemini-3-pro deepseek-v4 qwen3"


@pytest.fixture(scope="module")
def profiles():
    return [Catalog().profile(model) for model in MODELS.split()]


@pytest.mark.parametrize("format", BODIES)
@given(data=st.data())
def test_a_damaged_body_is_measured_or_refused(profiles, format, data):
    body = copy.deepcopy(BODIES[format])
    parent, key = data.draw(st.sampled_from(list(places(body))))
    parent[key] = data.draw(JSON)
    try:
        prompt = parse_request(body)
    except InvalidInputError as error:
        refused = error.field
    else:
        refused = "request"
        for profile in profiles:
            for block in (*measure(prompt, profile).blocks, measure_message(prompt, profile)):
                assert block.counts.keys() <= KINDS.keys()
    assert refused.startswith("request")
