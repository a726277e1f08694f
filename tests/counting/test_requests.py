import pytest

from tokensvc.catalog import Catalog
from tokensvc.counting import measure, measure_text
from tokensvc.counting.templates import BREAK, CONTROL, TEMPLATES
from tokensvc.formats import Call, Tool, parse_request, text_prompt

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where"},
        "unit": {"type": "string", "enum": ["C", "F"]},
    },
    "required": ["city"],
}
HELLO = [{"role": "user", "content": "Hello there"}]


def with_tool(schema=SCHEMA, **settings):
    return {"messages": HELLO, "tools": [{"function": {"name": "weather", "parameters": schema}}], **settings}


def test_plain_openai_chat_follows_the_cookbook(catalog, count):
    assert count("gpt-4o", {"messages": HELLO})["estimate"] == 3 + 4 + 2
    assert count("gpt-4o", {"messages": [{**HELLO[0], "name": "ann"}]})["estimate"] == 3 + 4 + 2 + 2
    assert measure(text_prompt("Hello"), catalog.profile("gpt-4o")).exact
    assert not measure(parse_request(with_tool()), catalog.profile("gpt-4o")).exact
    assert not measure(text_prompt("Hello"), catalog.profile("gemini-2.5-pro")).exact


@pytest.mark.parametrize(
    ("model", "version"), [("claude-sonnet-4-5", "3.0"), ("claude-opus-4-7", "4.7"), ("claude-opus-4-8", "4.8")]
)
def test_one_claude_message_equals_ctok(count, model, version):
    ctok = pytest.importorskip("ctok")
    body = {"model": model, "max_tokens": 1, "messages": HELLO}
    assert count(model, body)["estimate"] == ctok.token_count("Hello there", version)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("gpt-4o", ';\n\n// Forecast\ntype weather = (_: {\n// Where\ncity: string,\nunit?: "C" | "F",\n}) => any'),
        (
            "gemini-2.5",
            "def weather(\n    city: str,\n    unit: Literal['C', 'F'] | None = None,\n) -> dict:\n"
            '  """Forecast\n\n  Args:\n    city: Where\n    unit: \n  """\n\n\n',
        ),
        (
            "gemini-3",
            "^declaration:weather{description:^Forecast^,parameters:{properties:{city:{description:^Where^,type:^STRING^},"
            "unit:{enum:[^C^,^F^],type:^STRING^}},required:[^city^],type:^OBJECT^}}^",
        ),
    ],
)
def test_tools_are_written_as_each_family_does(template, expected):
    assert TEMPLATES[template].tool(Tool("weather", "Forecast"), SCHEMA).replace(CONTROL, "^") == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("gpt-4o", '.add|{"x":1}'),
        ("claude", '<invoke name="add">\n<parameter name="x">1</parameter>\n</invoke>\n'),
        ("gemini-2.5", "print(default_api.add(x=1))"),
    ],
)
def test_calls_are_written_as_each_family_does(template, expected):
    assert TEMPLATES[template].calls([Call("id", "add", '{"x": 1}')]).replace(BREAK, "|") == expected


def test_claude_pays_for_its_tool_prompt(count):
    plain, auto = count("claude-sonnet-4-5", {"messages": HELLO}), count("claude-sonnet-4-5", with_tool())
    forced = count("claude-sonnet-4-5", with_tool(tool_choice="required"))
    assert auto["estimate"] - plain["estimate"] - auto["tool_schemas"] == pytest.approx(496, abs=5)
    assert forced["estimate"] - auto["estimate"] == pytest.approx(92, abs=2)


def test_what_a_family_leaves_out_costs_nothing(count):
    assert "tool_schemas" not in count("mistral-small-latest", with_tool(tool_choice="none"))
    assert count("gpt-4o", with_tool(tool_choice="none"))["tool_schemas"] > 0
    body = {"messages": HELLO, "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
    assert "tool_schemas" not in count("gemini-2.5-pro", body)
    assert count("gpt-4o", body)["has_schema"] == 1


def test_blocks_come_in_cache_order(catalog):
    body = with_tool()
    body["messages"] = [{"role": "system", "content": "A"}, {"role": "developer", "content": "B"}, *HELLO]
    blocks = measure(parse_request(body), catalog.profile("gpt-4o")).blocks
    expected = [("overhead", ""), ("tools", "weather"), ("system", "system"), ("messages", "user")]
    assert [(block.section, block.label) for block in blocks] == expected


def test_digests_ignore_spelling_and_cache_marks_only(catalog):
    def digests(content, **settings):
        prompt = parse_request({"messages": [{"role": "user", "content": content}], **settings}, "anthropic")
        return [block.digest for block in measure(prompt, catalog.profile("gpt-4o")).blocks]

    text = "long " * 2000
    assert digests(text) == digests([{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}], top_k=3)
    assert digests(text)[1] != digests(text[:5000] + "L" + text[5001:])[1]
    assert digests(text)[0] != digests(text, thinking={"type": "enabled"})[0]


def test_cached_counts_never_cross_models(count):
    before = count("gpt-4o", with_tool())
    assert count("gemini-3-pro", with_tool())["tool_schemas"] != before["tool_schemas"]
    assert count("gpt-4o", with_tool()) == before


@pytest.mark.parametrize(("model", "kept"), [("claude-sonnet-4-5", False), ("claude-opus-4-6", True)])
def test_earlier_thinking_counts_only_where_it_is_kept(count, model, kept):
    thinking = {"type": "thinking", "thinking": "", "signature": "x" * 4000}
    call = {"role": "assistant", "content": [thinking, {"type": "tool_use", "id": "1", "name": "f", "input": {}}]}
    loop = [*HELLO, call, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]}]
    during = count(model, {"messages": loop})
    assert during["opaque"] > 500
    assert during["doubt"] > 0
    assert "Encrypted reasoning" in during["warnings"]
    assert ("opaque" in count(model, {"messages": loop + HELLO})) == kept


def test_think_tags_of_earlier_turns_are_dropped(count):
    def text(model, reply):
        return count(model, {"messages": [*HELLO, {"role": "assistant", "content": reply}, *HELLO]})["text"]

    assert text("qwen3", "<think>Let me see.</think>Hi") == text("qwen3", "Hi")
    assert text("gpt-4o", "<think>Let me see.</think>Hi") > text("gpt-4o", "Hi")


@pytest.mark.parametrize(
    "body",
    [
        {"previous_response_id": "resp_1", "input": "more"},
        {"conversation": {"id": "c"}},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"cachedContent": "cachedContents/1", "contents": "more"},
    ],
)
def test_input_held_by_the_provider(catalog, body):
    measured = measure(parse_request(body), catalog.profile("gpt-4o"))
    assert measured.held_by_provider
    assert "held by the provider" in measured.warnings[0]


def test_unknown_blocks_and_server_tools_are_estimated_with_doubt(count):
    block = count("gpt-4o", {"messages": [{"role": "user", "content": [{"type": "hologram", "of": "a cat " * 50}]}]})
    assert block["opaque"] > 100
    assert "'hologram'" in block["warnings"]
    tool = count("gpt-4o", {"input": "News?", "tools": [{"type": "web_search"}]})
    assert 0 < tool["doubt"] < 1000
    assert tool["server_tools"] == 1
    assert "'web_search'" in tool["warnings"]


def deep_schema():
    schema = {"type": "string"}
    for _ in range(200):
        schema = {"type": "array", "items": schema}
    return schema


def doubling_schema():
    levels = {f"n{n}": {"properties": {side: {"$ref": f"#/$defs/n{n + 1}"} for side in "ab"}} for n in range(60)}
    return {"$defs": levels, "$ref": "#/$defs/n0"}


@pytest.mark.parametrize("model", ["gpt-4o", "gemini-2.5-pro", "gemini-3-pro"])
@pytest.mark.parametrize("schema", [{"properties": {"next": {"$ref": "#"}}}, deep_schema(), doubling_schema()])
def test_endless_schemas_are_estimated_with_a_warning(count, model, schema):
    counted = count(model, with_tool(schema))
    assert 0 < counted["tool_schemas"] < 1_000_000
    assert "A schema" in counted["warnings"]


def test_references_cost_what_they_point_at(count):
    inline = {"properties": {"place": SCHEMA}}
    referring = {"$defs": {"Place": SCHEMA}, "properties": {"place": {"$ref": "#/$defs/Place"}}}
    assert count("gpt-4o", with_tool(referring)) == count("gpt-4o", with_tool(inline))


def test_fitting_finds_an_offset_and_leaves_the_rest_alone(catalog, tmp_path):
    from scripts.fit_priors import fit_priors

    def record(index):
        text = "word " * index
        size = 7 + measure_text(text, catalog.profile("gpt-4o")).counts["text"] + (900 if index == 5 else 40)
        request = {"messages": [{"role": "user", "content": text}]}
        route = {"model": "gpt-4o", "provider": "proxy", "format": "openai-chat"}
        return {**route, "source": f"s{index % 3}", "request": request, "prompt_tokens": size}

    fit_priors([record(index) for index in range(1, 30)], tmp_path / "priors.json")
    fitted = Catalog(tmp_path / "priors.json")
    weights = fitted.profile("gpt-4o", "proxy").prior("openai-chat").weights
    assert (weights["requests"], weights["messages"], weights["text"]) == (43, 4, 1)
    assert fitted.profile("claude-sonnet-4-5").prior("anthropic").weights["requests"] == 4
