"""Each call of an agent's session counts once, in its own conversation, with the prompt that was sent."""

import json
import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from tests.cli.commands import lines, run
from tests.logs.sessions import MODEL, START, claude_steps, codex_header, codex_row, codex_steps, moment
from tests.prompts import words
from tokensvc import TokenService

OVERFLOW = "prompt is too long: 70000 tokens > 64000 maximum"
LONG = words(2000, "long")


@pytest.fixture
def service(database):
    with TokenService(database) as service:
        yield service


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        path = tmp_path / "logs" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(lines(*rows))
        return path

    return write


@pytest.fixture
def import_logs(database, tmp_path):
    def import_logs(*paths):
        result = run("import", "--database", database, *(paths or [tmp_path / "logs"]))
        assert result.exit_code == 0, result.output
        return result.stdout

    return import_logs


def family(service):
    return {each.id: (each.turn_count, each.parent) for each in service.list_conversations().conversations}


def turns(service, id="s"):
    return service.get_conversation(id).turns


def history(service, id="s"):
    """In thousands of tokens."""
    return [turn.breakdown and round(turn.breakdown.messages / 1000) for turn in turns(service, id)]


def test_replies_that_a_relay_gave_one_id_are_separate_calls(write, import_logs, service):
    for session, steps in (("s", range(5)), ("t", range(5, 8))):
        rows = claude_steps(steps, session, tag=session)
        for row in rows[1::2]:
            row["message"]["id"] = "msg_0"
        write(f"{session}.jsonl", rows)

    import_logs()

    assert family(service) == {"s": (5, None), "t": (3, None)}


@pytest.mark.parametrize("imports", [["ab"], ["ba"], ["a", "b"], ["b", "a"]], ids=str)
@pytest.mark.parametrize("agent", ["Claude Code", "Codex"])
def test_a_copy_leaves_its_parent_its_turns_in_any_order(write, import_logs, service, imports, agent):
    if agent == "Codex":
        parent = [codex_header("s"), *codex_steps(range(4))]
        copy = [codex_header("t", 50, forked_from_id="s"), parent[0], *codex_steps(range(4), copied_at=50)]
        copy += codex_steps((6, 7), "b")
    else:
        parent = claude_steps(range(4))
        copy = claude_steps(range(4), "t") + claude_steps((6, 7), "t", "b", parent[-1]["uuid"])
    files = {"a": write("a.jsonl", copy), "b": write("b.jsonl", parent)}

    for names in imports:
        import_logs(*map(files.get, names))

    assert {id: count for id, (count, _) in family(service).items()} == {"s": 4, "t": 2}
    assert family(service)["t"][1] == "s"
    assert sum(route.samples for route in service.list_calibrations().calibrations) == 6
    assert service.get_costs().total.turns == 6


def test_a_fork_of_a_session_that_was_reported_live_adds_only_its_own_calls(write, import_logs, service):
    copied = claude_steps(range(4), "t")
    for step, row in enumerate(copied[1::2]):
        sent_at = round(START.timestamp() + 10 * step) * 1000
        service.report_usage(model=MODEL, raw=100, usage=row["message"]["usage"], conversation="s", sent_at=sent_at)
    opening = {"type": "queue-operation", "sessionId": "t", "timestamp": moment(50)}
    write("t.jsonl", [opening, *copied, *claude_steps((6, 7), "t", "b", copied[-1]["uuid"])])

    assert "6 calls: 4 already known, 2 accepted" in import_logs()
    assert "6 calls: 6 already known" in import_logs()
    assert family(service) == {"s": (4, None), "t": (2, "s")}


def test_a_subagent_is_found_under_its_parent_and_shares_its_gateway(write, import_logs, service):
    write(
        "s.jsonl", [{"type": "api-request-route", "provider": "customEndpoint", "sessionId": "s"}, *claude_steps([0])]
    )
    write("s/subagents/agent-x.jsonl", claude_steps((1, 2), tag="x", isSidechain=True, agentId="x"))

    import_logs()

    page = service.list_conversations(nested=True, search="shop claude-code :x")
    assert [(each.id, each.project, each.gateway) for each in page.conversations] == [("s", "shop", "custom-endpoint")]
    assert [(each.id, each.parent, each.gateway) for each in page.children] == [("s:x", "s", "custom-endpoint")]


def test_claude_codes_record_of_a_request_is_read_whole(write, import_logs, service):
    rows = claude_steps(range(2))
    shape = {"system": [{"type": "text", "text": LONG}], "tools": [{"name": "f", "input_schema": {}}]}
    sent = [{"role": "user", "content": LONG}, {"role": "assistant", "content": rows[1]["message"]["content"]}]
    sent.append(rows[2]["message"])
    hashes = [sha256(json.dumps(each, separators=(",", ":"), sort_keys=True).encode()).hexdigest() for each in sent]
    rows[1]["requestRef"], rows[3]["requestRef"] = "1", "2"
    request = {"type": "api-request", "shapeHash": "h", "params": {"betas": ["context-1m-2025-08-07"]}}
    records = [
        {"type": "api-request-shape", "shapeHash": "h", "shape": shape},
        {"type": "api-request-blob", "hash": hashes[0], "message": sent[0]},
        {**request, "id": "1", "keep": 0, "tail": hashes[:1]},
        {**request, "id": "2", "base": "1", "keep": 1, "tail": hashes[1:]},
    ]
    write("s.jsonl", [*({**each, "sessionId": "s"} for each in records), *rows])
    expected = [service.count(model=MODEL, request={**shape, "messages": sent[:n]}).raw for n in (1, 3)]

    import_logs()

    assert [each.raw for each in service.get_calibration(MODEL, "anthropic").observations] == expected
    assert [(turn.partial, turn.max_input_tokens) for turn in turns(service)] == [(False, 1_000_000)] * 2


def test_claude_codes_reminders_kept_rows_and_refusals(write, import_logs, service):
    def row(uuid, parent, kind, **fields):
        return {"uuid": uuid, "parentUuid": parent, "type": kind, "sessionId": "s", "timestamp": moment(30), **fields}

    kept = {"preservedMessages": {"anchorUuid": "summary", "uuids": ["reminder"]}}
    error = {"isApiErrorMessage": True, "apiErrorStatus": 400, "message": {"model": "<synthetic>", "content": "Oh"}}
    rows = [
        *claude_steps([0]),
        row("reminder", "a0assistant", "attachment", attachment={}, rendered=[{"content": LONG}]),
        row("offline", "reminder", "assistant", **error, errorDetails="Connection error"),
        row("refusal", "reminder", "assistant", **error, errorDetails=OVERFLOW),
        row("boundary", None, "system", subtype="compact_boundary", compactMetadata=kept),
        row("summary", "boundary", "user", message={"content": "A summary"}),
        *claude_steps([4], parent="summary"),
    ]
    write("s.jsonl", rows)

    assert "3 calls: 2 accepted, 1 refused as too long" in import_logs()
    assert [(turn.refused, turn.compacted) for turn in turns(service)] == [(False, False), (True, False), (False, True)]
    assert history(service)[-1] >= 2
    assert service.get_model(MODEL, "anthropic").max_input_tokens == 64_000


def test_a_codex_fork_reads_its_history_from_its_parents_file(write, import_logs, service):
    base = {"thread_id": "s", "end_ordinal_exclusive": 1 + 4 * 10}
    write("archived_sessions/rollout-s.jsonl", [codex_header("s"), *codex_steps(range(30))])
    fork = write("sessions/1/rollout-t.jsonl", [codex_header("t", 400, history_base=base), *codex_steps([41], "b")])

    import_logs(fork)

    found = service.get_conversation("t")
    assert (found.parent, found.project, found.max_input_tokens, history(service, "t")) == ("s", "shop", 258_400, [1])
    assert service.get_model("gpt-5.5", "openai").max_input_tokens > 258_400


@pytest.mark.parametrize("is_written_by_server", [False, True])
def test_codexs_summary_call_and_refusal_are_turns(write, import_logs, service, is_written_by_server):
    usage, error = {"input_tokens": 9500, "output_tokens": 40}, {"codex_error_info": "context_window_exceeded"}
    summary = codex_row(20, "response_item", role="assistant", content="So") | {"metadata": {"compaction_output": True}}
    rows = [
        *[codex_header("s"), *codex_steps([0])],
        codex_row(10, "event_msg", type="error", message="No room", **error),
        codex_row(11, "event_msg", type="task_complete", error={"message": "No room", **error}),
        *([] if is_written_by_server else [summary]),
        codex_row(21, "token_usage_record", usage=usage),
        codex_row(22, "event_msg", type="token_count", info={"last_token_usage": usage, "total_token_usage": usage}),
        codex_row(23, "compacted", message="So"),
        *codex_steps([3]),
    ]
    write("s.jsonl", rows)

    import_logs()

    kinds = [(turn.refused, turn.side_call, turn.compacted) for turn in turns(service)]
    assert kinds == [(False, None, False), (True, None, False), (False, "summary", False), (False, None, True)]


def test_gemini_clis_patches_mask_remove_and_reorder(write, import_logs, service):
    def reply(id, size, **fields):
        return {
            "id": id,
            "type": "gemini",
            "content": "Ok",
            "model": "gemini-2.5-pro",
            "tokens": {"input": size},
        } | fields

    def result(text):
        return [{"functionResponse": {"id": "c", "name": "read", "response": {"output": text}}}]

    rows = [
        {"sessionId": "s", "projectHash": "p"},
        {"id": "ask", "type": "user", "content": LONG},
        reply("1", 12_000, toolCalls=[{"id": "c", "name": "read", "result": result(LONG)}]),
        {"id": "repeat", "type": "user", "content": result(LONG)},
        reply("2", 14_000),
        {"$patch": {"updates": [{"id": "1", "toolCalls": [{"id": "c", "result": result("masked")}]}]}},
        reply("3", 12_050),
        {"id": "summary", "type": "user", "content": "<state_snapshot>So</state_snapshot>"},
        {"$patch": {"removeIds": ["ask", "1", "repeat"], "orderIds": ["summary", "2", "3"]}},
        reply("4", 10_020),
    ]
    write("shop/chats/session.jsonl", rows).parent.with_name(".project_root").write_text("/home/ada/shop")

    assert "4 accepted" in import_logs()
    assert (history(service), service.get_conversation("s").project) == ([2, 4, 2, 0], "shop")
    assert (turns(service)[3].compacted, turns(service)[3].cache.change.index) == (True, 0)


def test_qwen_code(write, import_logs, service):
    def told(size, **fields):
        event = {"event.name": "qwen-code.api_response", "model": "qwen3-coder", "input_token_count": size, **fields}
        return {"type": "system", "systemPayload": {"uiEvent": event}}

    def reply(size):
        fields = {"model": "qwen3-coder", "usageMetadata": {"promptTokenCount": size}, "contextWindowSize": 70_000}
        return [told(size), {"type": "assistant", "message": {"role": "model", "parts": [{"text": "Ok"}]}, **fields}]

    summary = {"compressedHistory": [{"role": "user", "parts": [{"text": "So"}]}]}
    rows = [
        {"type": "user", "message": {"role": "user", "parts": [{"text": LONG}]}},
        *reply(12_000),
        told(5000, subagent_name="helper", prompt_id="s#helper-1#0"),
        told(2500),
        {"type": "system", "subtype": "chat_compression", "systemPayload": summary},
        *reply(10_000),
    ]
    linked = ({"uuid": n, "parentUuid": n - 1, "sessionId": "s", "timestamp": moment(n)} for n in range(len(rows)))
    write("s.jsonl", map(dict.__or__, linked, rows))

    import_logs()

    assert family(service) == {"s": (3, None), "s:helper-1": (1, "s")}
    assert (history(service), service.get_conversation("s").max_input_tokens) == ([2, None, 0], 70_000)


def test_pi(write, import_logs, service):
    def message(role, content, **fields):
        return {"type": "message", "message": {"role": role, "content": content, **fields}}

    def reply(size):
        usage = {"input": 10, "cacheRead": size - 10, "cacheWrite": 0, "output": 5}
        return message("assistant", [{"type": "text", "text": "Ok"}], provider="acme", model="gpt-4o", usage=usage)

    tool = {"name": "read", "description": words(1000), "parameters": {}}
    entries = [
        message("system", "", sections={"preamble": words(3000)}, toolsAdded=[tool]),
        *(message("user", LONG), reply(6020), message("user", words(1000)), reply(7030)),
        {"type": "compaction", "summary": "So", "firstKeptEntryId": "3", "usage": {"input": 2100}},
        reply(5040),
        {"type": "context_edit", "targetId": "3", "replacement": None},
        reply(4040),
    ]
    rows = [{"id": str(n), "parentId": str(n - 1), "timestamp": moment(n), **each} for n, each in enumerate(entries)]
    header = {"type": "session", "version": 3, "cwd": "/home/ada/shop"}
    write("1_s.jsonl", [{**header, "id": "s", "timestamp": moment(0)}, *rows[:7]])
    write("2_t.jsonl", [{**header, "id": "t", "timestamp": moment(7), "parentSession": "/x/1_s.jsonl"}, *rows])

    import_logs()

    assert family(service) == {"s": (4, None), "t": (1, "s")}
    assert (history(service), history(service, "t")) == ([2, 3, None, 1], [0])
    first = turns(service)[0]
    assert (first.partial, first.predicted) == (False, pytest.approx(6020, abs=30))


@pytest.mark.parametrize(
    ("message", "cause"),
    [({"role": "assistant", "usage": {"input": "n/a", "output": 5}}, "usage: a token"), ({"role": "novel"}, "role: ")],
)
def test_a_pi_message_that_cannot_be_read_is_named(write, database, message, cause):
    rows = [{"type": "session", "id": "s", "cwd": "/"}, {"type": "message", "timestamp": moment(0), "message": message}]

    result = run("import", "--database", database, write("s.jsonl", rows))

    assert (result.exit_code, f"line 2: {cause}" in result.stderr) == (1, True)


def opencode_database(path):
    def reply(size, **fields):
        tokens = {"input": 10, "output": 5, "cache": {"read": size - 10, "write": 0}}
        return {"role": "assistant", "providerID": "acme", "modelID": "gpt-4o", "tokens": tokens, **fields}

    start = int(START.timestamp() * 1000)
    tool = {"type": "tool", "callID": "c", "tool": "read", "state": {"output": LONG, "time": {"compacted": start + 3}}}
    messages = [
        ("s", {"role": "user"}, [{"type": "text", "text": LONG}]),
        ("s", reply(9000), [tool]),
        ("s", reply(11_000), [{"type": "text", "text": "Ok"}]),
        ("s", reply(9030), [{"type": "text", "text": words(1000)}]),
        ("s", {"role": "user"}, [{"type": "compaction", "tail_start_id": "3"}]),
        ("s", reply(2500, summary=True), [{"type": "text", "text": "So"}]),
        ("s", reply(8030), []),
        ("t", {"role": "user"}, [{"type": "text", "text": "Help"}]),
        ("t", reply(10, tokens={}, error={"name": "ContextOverflowError", "data": {"message": "No room"}}), []),
    ]
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript("""
            CREATE TABLE session (id, parent_id, directory, time_created);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
            CREATE VIEW credential AS SELECT reading_this_fails();
            INSERT INTO session VALUES ('s', NULL, '/home/ada/shop', 0), ('t', 's', '/home/ada/shop', 0);
        """)
        for n, (session, message, parts) in enumerate(messages):
            data = json.dumps({**message, "time": {"created": start + n}})
            db.execute("INSERT INTO message VALUES (?, ?, ?, ?)", (str(n), session, start + n, data))
            db.executemany("INSERT INTO part VALUES (0, ?, ?)", [(str(n), json.dumps(part)) for part in parts])


def test_with_no_path_the_usual_places_are_searched(tmp_path, monkeypatch, write, database, service):
    for variable in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "logs"))
    nothing = run("import", "--database", database)
    assert (nothing.exit_code, "Found no sessions of Claude Code" in nothing.stderr) == (1, True)
    opencode_database(tmp_path / "logs/.local/share/opencode/opencode.db")
    write(".codex/archived_sessions/c.jsonl", [codex_header("c"), *codex_steps([0, 1])])

    result = run("import", "--database", database)

    assert (result.exit_code, "Found 2 calls of Codex in " in result.stderr) == (0, True)
    assert "Found 6 calls of opencode in " in result.stderr
    assert family(service) == {"s": (5, None), "t": (1, "s"), "c": (2, None)}
    assert (history(service), turns(service, "t")[0].refused) == ([2, 4, 2, None, 1], True)
    assert "8 calls counted" in run("evaluate").stdout


@pytest.mark.parametrize("name", ["s", None], ids=["named by a header", "known by its messages"])
def test_a_session_that_was_reported_as_it_ran_counts_once(write, import_logs, service, name):
    rows = claude_steps(range(4))
    for step in range(3):
        messages = [{"role": row["type"], "content": row["message"]["content"]} for row in rows[: 2 * step + 1]]
        call = {"request": {"system": LONG, "messages": messages}, "usage": rows[2 * step + 1]["message"]["usage"]}
        sent_at = 1000 * (START.timestamp() + 10 * step)
        service.report_usage(model=MODEL, gateway="llm.example", conversation=name, sent_at=sent_at, **call)
    write("s.jsonl", rows)

    assert "3 already known, 1 accepted" in import_logs()
    assert "4 already known" in import_logs()
    found = service.list_conversations().conversations
    assert (sum(each.turn_count for each in found), {each.project for each in found}) == (4, {"shop"})


def test_a_deleted_conversation_can_be_imported_again(write, import_logs, service):
    write("s.jsonl", claude_steps(range(3)))
    import_logs()
    before = service.get_conversation("s")
    service.delete_conversation("s")

    assert "3 put back in their conversations" in import_logs()
    after = service.get_conversation("s")
    assert (after.turn_count, after.cost_usd, after.tokens) == (3, before.cost_usd, before.tokens)
    assert service.get_calibration(MODEL, "anthropic").samples == 3


def test_importing_under_another_gateway_teaches_it_and_adds_no_turns(write, import_logs, service):
    log = write("s.jsonl", claude_steps(range(3)))

    import_logs(log)
    import_logs("--gateway", "office", log)

    assert (family(service), service.get_calibration(MODEL, "office").samples) == ({"s": (3, None)}, 3)


def test_a_window_that_an_answer_refutes_is_not_shown(write, import_logs, service):
    rows = claude_steps(range(3))
    rows[3]["message"]["usage"] = {"input_tokens": 331_000}
    write("s.jsonl", rows)

    import_logs()

    found = service.get_conversation("s")
    assert (found.peak_tokens, found.max_input_tokens) == (331_000, None)


@pytest.mark.parametrize("model", ["gpt-5", "gpt-4o"])
def test_a_long_session_is_counted_as_its_whole_requests_are(write, import_logs, service, model):
    """gpt-5 forgets its reasoning at each message of the user's."""
    items, rows, requests = [{"role": "developer", "content": "Be brief."}], [], []
    for step in range(60):
        said = [{"role": "user", "content": words(20, step)}] * (step % 25 == 0)
        reply = [{"type": "reasoning", "encrypted_content": f"{step:04}" * 500}]
        reply.append({"type": "function_call", "call_id": str(step), "name": "read", "arguments": "{}"})
        output = {"type": "function_call_output", "call_id": str(step), "output": words(50, -step)}
        rows += [codex_row(step, "response_item", **item) for item in (*items[:1] * (not step), *said, *reply, output)]
        rows.append(codex_row(step, "token_usage_record", model=model, usage={"input_tokens": 9000 + 99 * step}))
        requests.append({"input": (items := items + said)})
        items = [*items, *reply, output]
    write("s.jsonl", [codex_header("s"), *rows])
    expected = [service.count(model=model, request=request).raw for request in requests]

    import_logs()

    assert [each.raw for each in service.get_calibration(model, "openai").observations] == expected
    assert not any(turn.shortened for turn in turns(service))
    assert service.count(model=model, gateway="openai", request=requests[-1]).basis == "anchored"
