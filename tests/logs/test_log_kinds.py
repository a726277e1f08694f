"""Each kind of log. The gateway in these hides 20,000 tokens, and otherwise counts as the prior does."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.commands import call, lines, run
from tests.prompts import chat, words
from tokensvc import TokenService

HIDDEN = 20_000
THEN = "2025-03-01T12:00:00Z"
OVERFLOW = "prompt is too long: 70000 tokens > 64000 maximum"
ASK, FILE, OTHER = words(50, "ask"), words(3000, "file"), words(3000, "other")
TOOLS = [{"type": "function", "function": {"name": "f", "description": words(3000, "tool"), "parameters": {"a": 1}}}]


@pytest.fixture
def service(database):
    """On the real clock, as the command is."""
    with TokenService(database) as service:
        yield service


@pytest.fixture
def import_log(database, saved):
    def import_log(content):
        result = run("import", "--database", database, saved(content))
        assert result.exit_code == 0, result.output
        return result

    return import_log


def seen(service, model, gateway):
    return [(each.raw, each.reported) for each in service.get_calibration(model, gateway).observations]


def raw(service, model, **request):
    return service.count(model=model, request=request).raw


def event(uuid, parent, content, reply=None, size=0, model="claude-sonnet-4-5", **fields):
    usage = {"input_tokens": 3, "cache_read_input_tokens": size - 3}
    message = {"content": content} | ({"id": reply, "model": model, "usage": usage} if reply else {})
    kind, fields = "assistant" if reply else "user", {"sessionId": "s", **fields}
    return {"uuid": uuid, "parentUuid": parent, "type": kind, "message": message, "timestamp": THEN, **fields}


def test_claude_code(import_log, service):
    uses = [{"type": "tool_use", "id": id, "name": "Read", "input": {}} for id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in (("a", FILE), ("b", OTHER))]
    ask = {"role": "user", "content": ASK}
    prompts = [[ask], [ask, {"role": "assistant", "content": uses}, {"role": "user", "content": results}]]
    prompts += [[{"role": "user", "content": text}] for text in (OTHER, "A summary")]
    raws = [raw(service, "claude-sonnet-4-5", messages=messages, system="") for messages in prompts]
    sizes = [HIDDEN + each for each in raws]
    log = lines(
        {"type": "file-history-snapshot"},
        event("1", None, ASK),
        event("rewound", "1", FILE),
        event("2", "1", uses[:1], "m1", sizes[0]),
        event("3", "2", results[:1], toolUseResult=FILE),
        event("4", "2", uses[1:], "m1", sizes[0]),
        event("5", "4", results[1:]),
        event("local", "5", "No response", "m0", model="<synthetic>"),
        event("6", "local", "Done", "m2", sizes[1]),
        event("7", None, OTHER, isSidechain=True),
        event("8", "7", "Done", "m3", sizes[2], isSidechain=True),
        {"uuid": "9", "parentUuid": None, "type": "system", "subtype": "compact_boundary"},
        event("10", "9", "A summary"),
        event("11", "10", "Done", "m4", sizes[3]),
    )

    assert "4 calls: 4 accepted" in import_log(log + '{"uuid": "12", "parentU').stdout
    assert seen(service, "claude-sonnet-4-5", "anthropic") == list(zip(raws, sizes, strict=True))
    assert service.get_calibration("claude-sonnet-4-5", "anthropic").offset == 0
    assert [turn.shortened for turn in service.get_conversation("s").turns] == [False, False, True]
    assert service.list_conversations().total == 2


def codex(kind, **payload):
    return {"timestamp": THEN, "type": kind, "payload": payload}


def token_count(size, total):
    info = {"last_token_usage": {"input_tokens": size}, "total_token_usage": {"total_tokens": total}}
    return codex("event_msg", type="token_count", info=info)


def test_codex(import_log, service):
    ask, summary = ({"type": "message", "role": "user", "content": text} for text in (ASK, "A summary"))
    tool_call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "a", "output": FILE}
    done = codex("response_item", type="message", role="assistant", content="Done")
    prompts = [[ask], [ask, tool_call, output], [summary]]
    raws = [raw(service, "gpt-5", instructions="Be brief.", input=items) for items in prompts]
    sizes = [HIDDEN + each for each in raws]

    import_log(
        lines(
            codex("session_meta", id="s", base_instructions={"text": "Be brief."}),
            codex("turn_context", model="gpt-5"),
            codex("response_item", **ask),
            codex("event_msg", type="token_count", info=None),
            *(codex("response_item", **item) for item in (tool_call, output)),
            *[token_count(sizes[0], 1)] * 2,
            done,
            token_count(sizes[1], 2),
            codex("compacted", replacement_history=[summary]),
            token_count(0, 2),
            codex("response_item", **ask),
            codex("event_msg", type="thread_rolled_back", num_turns=1),
            done,
            token_count(sizes[2], 3),
        )
    )

    assert seen(service, "gpt-5", "openai") == list(zip(raws, sizes, strict=True))
    assert [turn.shortened for turn in service.get_conversation("s").turns] == [False, False, True]
    with_tools = {
        "instructions": "Be brief.",
        "input": [*prompts[1], ask],
        "tools": [{"type": "function", "name": "f"}],
    }
    assert service.count(model="gpt-5", gateway="openai", request=with_tools).tokens < HIDDEN


@pytest.mark.parametrize("is_one_document", [True, False])
def test_gemini_cli(import_log, service, is_one_document):
    results = [{"functionResponse": {"name": "read", "response": {"output": FILE}}}]
    ask, use = {"role": "user", "parts": [{"text": ASK}]}, {"functionCall": {"name": "read", "args": {}}}
    prompts = [[ask], [ask, {"role": "model", "parts": [use]}, {"role": "user", "parts": results}]]
    raws = [raw(service, "gemini-2.5-pro", contents=contents) for contents in prompts]
    first, second = (
        {
            "id": f"r{each}",
            "type": "gemini",
            "content": "",
            "model": "gemini-2.5-pro",
            "tokens": {"input": HIDDEN + each},
        }
        for each in raws
    )
    header, asked = {"sessionId": "s", "projectHash": "p"}, {"id": "1", "type": "user", "content": ASK}
    with_calls = {**first, "toolCalls": [{"name": "read", "args": {}, "result": results}]}
    info, repeated = {"id": "2", "type": "info", "content": OTHER}, {"id": "3", "type": "user", "content": results}

    import_log(
        json.dumps({**header, "messages": [info, asked, with_calls, second]}, indent=2)
        if is_one_document
        else lines(
            header, {**asked, "id": "0"}, {"$set": {"messages": [asked]}}, info, first, with_calls, repeated, second
        )
    )

    assert seen(service, "gemini-2.5-pro", "google") == [(each, HIDDEN + each) for each in raws]
    assert [turn.pause for turn in service.get_conversation("s").turns] == [None, None]


def test_a_bad_claude_code_call_is_named_by_its_own_line(database, saved):
    bad = event("2", "1", "Done", "m1", 100, model=None)
    log = lines(event("1", None, ASK), bad, event("3", "2", "More"), event("4", "3", "Done", "m2", 200))

    result = run("import", "--database", database, saved(log))

    assert result.exit_code == 1
    assert "line 2: model: is required" in result.output


@pytest.mark.parametrize("last", [b'{"uuid": "3', b'{"uuid": "\xc3'])
@pytest.mark.parametrize("line_end", [b"", b"\n"])
def test_a_sessions_broken_last_line_is_named_unless_it_is_still_being_written(database, saved, last, line_end):
    log = lines(event("1", None, ASK), event("2", "1", "Done", "m1", 100)).encode() + last + line_end

    result = run("import", "--database", database, saved(log))

    assert (result.exit_code, "line 3: is not valid" in result.stderr) == (len(line_end), bool(line_end))
    assert "1 call: 1 accepted" in result.stdout


@pytest.mark.parametrize("is_last", [False, True])
def test_a_broken_span_that_hides_later_ones_is_named(database, saved, is_last):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": ASK}]}]),
        "gen_ai.usage.input_tokens": 57,
    }
    span = json.dumps({"name": "chat", "attributes": attributes}, indent=4) + "\n"

    result = run("import", "--database", database, saved(span + span[:-80] + ("" if is_last else f"\n{span}")))

    assert (result.exit_code, "nothing after it was read" in result.stderr) == (int(not is_last), not is_last)
    assert "1 call: 1 accepted" in result.stdout


@pytest.mark.parametrize("is_one_document", [False, True])
def test_a_gemini_cli_message_of_an_unknown_type_is_named(database, saved, is_one_document):
    header = {"sessionId": "s", "projectHash": "p"}
    messages = [{"id": type, "type": type, "content": ASK} for type in ("user", "warning", "novel", "gemini")]
    messages[-1] |= {"model": "gemini-2.5-pro", "tokens": {"input": HIDDEN}}
    log = lines({**header, "messages": messages}) if is_one_document else lines(header, *messages)

    result = run("import", "--database", database, saved(log))

    assert (result.exit_code, result.output.count("type: is none of")) == (1, 1)
    assert f"line {1 if is_one_document else 4}: type:" in result.output
    assert "1 accepted" in result.output


def test_a_session_teaches_a_slope_and_its_own_conversation_but_no_offset(import_log, service, saved):
    sizes = [2000] * 13
    requests = [chat(*sizes[:turns]) for turns in range(1, 14, 2)]
    reported = [150_000 + round(1.2 * raw(service, "gpt-4o", **request)) for request in requests]
    log = lines(
        *(
            {"model": "gpt-4o", "request": r, "prompt_tokens": n, "partial": True}
            for r, n in zip(requests, reported, strict=True)
        )
    )

    assert "7 calls: 7 accepted" in import_log(log).stdout
    route = service.get_calibration("gpt-4o")
    assert (route.factor, route.offset, route.drift) == (pytest.approx(1.2, abs=0.01), 0, None)
    assert service.count(model="gpt-4o", request=requests[-1]).estimate == reported[-1]
    assert service.count(model="gpt-4o", request=chat(1000, seed=9)).tokens < 2000
    assert "7 calls counted, 6 scored" in run("evaluate", saved(log)).stdout


def test_litellm(import_log, service):
    size = raw(service, "gpt-4o", **chat(300), tools=TOOLS)
    payload = {"call_type": "acompletion", "model": "gpt-4o", "custom_llm_provider": "azure", "startTime": 1.7e9}
    payload |= {**chat(300), "model_parameters": {"tools": TOOLS}, "prompt_tokens": size}

    import_log(lines(payload, {**payload, "cache_hit": True}, {**payload, "call_type": "embedding"}))

    assert seen(service, "gpt-4o", "azure") == [(size, size)]


@pytest.mark.parametrize("as_otlp", [False, True])
@pytest.mark.parametrize(("tools", "offset"), [([], 500), (None, 0), ([{"type": "function", "name": "f"}], 0)])
def test_spans_teach_an_offset_only_with_their_tools(import_log, service, as_otlp, tools, offset):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": ASK}]}]),
        "gen_ai.usage.input_tokens": 557,
    } | ({} if tools is None else {"gen_ai.tool.definitions": json.dumps(tools)})
    spans = [
        {"name": name, "attributes": {**attributes, "gen_ai.operation.name": name}} for name in ("chat", "invoke_agent")
    ]
    if as_otlp:
        for span in spans:
            typed = (
                (k, {"intValue" if type(v) is int else "stringValue": str(v)}) for k, v in span["attributes"].items()
            )
            span["attributes"] = [{"key": key, "value": value} for key, value in typed]
        spans = [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]

    result = import_log(lines({"name": "GET /", "attributes": {}}, *spans))

    assert (result.exit_code, "1 call: 1 accepted" in result.stdout) == (0, True)
    assert service.get_calibration("gpt-4o").offset == offset


def test_pairs(import_log, service):
    request, usage = chat(300, model="gpt-4o"), {"usage": {"prompt_tokens": 307}}
    url = "https://llm.example/v1/chat/completions?x=1"

    result = import_log(
        lines(
            {"request": request, "response": usage},
            {"request": chat(300), "response": {**usage, "model": "gpt-4o"}},
            {"request": json.dumps(request), "response": f"data: {json.dumps(usage)}\n\ndata: [DONE]\n\n"},
            {"request": {"url": url, "body": request}, "response": {"status_code": 200, "body": usage}},
            {"request": request, "response": {"error": {"message": OVERFLOW}}},
            {"request": request, "response": {"status_code": 429, "body": "Slow down"}},
        )
    )

    assert "6 calls: 4 accepted, 1 refused as too long, 1 failed for another reason" in result.stdout


def days_ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).isoformat()


@pytest.mark.parametrize(("days", "limit"), [(100, 128_000), (1, 64_000)])
def test_an_old_refusal_sets_no_limit_and_counts_once(import_log, service, days, limit):
    log = lines({"model": "gpt-4o", "error": OVERFLOW, "timestamp": days_ago(days)})

    import_log(log)
    service.prune()

    assert "1 already known" in import_log(log).stdout
    assert service.get_calibration("gpt-4o").refusals == 1
    assert service.get_model("gpt-4o").max_input_tokens == limit


def test_old_calls_do_not_undo_todays(import_log, service):
    service.report_usage(**call(300, extra=900))
    service.report_error(model="gpt-4o", error="prompt is too long: 9000 tokens > 8000 maximum")
    refusal = {"model": "gpt-4o", "error": "prompt is too long: 9000 tokens > 4000 maximum"}

    import_log(lines(call(10_000, timestamp=days_ago(2)), {**refusal, "timestamp": days_ago(1)}))

    assert service.get_calibration("gpt-4o").offset == 900
    assert service.get_model("gpt-4o").max_input_tokens == 8000


def test_a_folder_may_hold_other_files(database, tmp_path):
    folder = tmp_path / "logs"
    (folder / "inner").mkdir(parents=True)
    (folder / "notes.md").write_text("# Notes")
    assert run("import", "--database", database, folder).exit_code == 1

    (folder / "inner/calls").write_text(lines(call(300)))
    result = run("import", "--database", database, folder)

    assert (result.exit_code, result.stdout) == (0, f"Read 1 call: 1 accepted.\nThe database is {database}\n")
    assert "passed over 1 file" in result.stderr
