"""Stored anchors, refusals and edits are found again by these digests, so none of them may ever change."""

import json
import sqlite3
from contextlib import closing

import pytest

PIXEL = "R0lGODlhAQABAAAAACw="
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


def anthropic(role, *blocks):
    return {"anthropic_version": "2023-06-01", "messages": [{"role": role, "content": list(blocks)}]}


def call(id):
    return {"id": id, "type": "function", "function": {"name": "read", "arguments": '{"path":"a"}'}}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": "alpha"}


def gemini(role, *parts):
    return {"contents": [{"role": role, "parts": list(parts)}]}


HELLO = [{"role": "user", "content": "Hello"}]
REQUESTS = {
    "text": {"messages": HELLO},
    "lone surrogate": {"messages": [{"role": "user", "content": "a\ud800"}]},
    "name": {"messages": [{"role": "user", "name": "tester", "content": "Hello"}]},
    "system": {"messages": [{"role": "system", "content": "Be brief."}, *HELLO]},
    "call and result": {"messages": [{"role": "assistant", "tool_calls": [call("a")]}, result("a")]},
    "parallel calls": {"messages": [{"role": "assistant", "tool_calls": [call("a"), call("b")]}, result("b")]},
    "reasoning": anthropic("assistant", {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}),
    "image": anthropic("user", {"type": "image", "source": {"media_type": "image/gif", "data": PIXEL}}),
    "linked document": anthropic("user", {"type": "document", "source": {"type": "url", "url": "https://a.test/b"}}),
    "audio": gemini("user", {"inlineData": {"mimeType": "audio/wav", "data": PIXEL}}),
    "linked video": gemini("user", {"fileData": {"mimeType": "video/mp4", "fileUri": "files/a"}}),
    "gemini call": gemini("model", {"functionCall": {"name": "read", "args": {"a": 1}}, "thoughtSignature": "c2ln"}),
    "responses items": {"instructions": "Be brief.", "input": [{"type": "reasoning", "encrypted_content": "c2ln"}]},
    "vscode": {"messages": [{"role": 1, "content": [{"type": "text", "value": "Hello"}]}]},
    "half a character in parts": anthropic(
        "assistant", {"type": "hologram", "depth": "\ud800"}, {"type": "tool_use", "id": "a", "name": "b", "input": {}}
    ),
    "tool with notes": {
        "messages": HELLO,
        "tools": [{"name": "a", "input_schema": SCHEMA, "input_examples": [{"b": 1}]}],
    },
    "unknown block": anthropic("user", {"type": "hologram", "depth": 3}),
    "tool": {"messages": HELLO, "tools": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}]},
    "deferred tool": {"messages": HELLO, "tools": [{"name": "read", "input_schema": SCHEMA, "defer_loading": True}]},
    "provider's tool": {"input": "Hello", "tools": [{"type": "web_search"}]},
    "response schema": {"messages": HELLO, "response_format": {"json_schema": {"name": "out", "schema": SCHEMA}}},
    "settings": {"messages": HELLO, "tool_choice": {"function": {"name": "read"}}, "reasoning_effort": "high"},
}
# Of the settings, the tools, the system text and the messages.
PINNED = {
    "text": "1794b5af06ec05d4 0 0 d223bdf0b4cc78d",
    "lone surrogate": "1794b5af06ec05d4 0 0 1affa7995daeb0ad",
    "name": "1794b5af06ec05d4 0 0 100171dd6d3429f1",
    "system": "1794b5af06ec05d4 0 61359929b7b1b88 d223bdf0b4cc78d",
    "call and result": "1794b5af06ec05d4 0 0 11f95364cd7f16df",
    "parallel calls": "1794b5af06ec05d4 0 0 1cc20e3283e83698",
    "reasoning": "a5d71caa043e827 0 0 7d442bedec7a93e",
    "image": "a5d71caa043e827 0 0 5fe148dfa7efea",
    "linked document": "a5d71caa043e827 0 0 113874c10748f9ab",
    "audio": "e9988ce6a96e8e 0 0 537b7a3ca2a2e63",
    "linked video": "e9988ce6a96e8e 0 0 9b735154675ac1a",
    "gemini call": "e9988ce6a96e8e 0 0 1064361957c430fc",
    "responses items": "92cb86a52088c98 0 61359929b7b1b88 1704c6e7e9a7302c",
    "vscode": "19b8f6fb5a0315 0 0 d223bdf0b4cc78d",
    "half a character in parts": "a5d71caa043e827 0 0 19033deee65b48cd",
    "tool with notes": "a5d71caa043e827 13f1badb6540f204 0 d223bdf0b4cc78d",
    "unknown block": "a5d71caa043e827 0 0 8fbe3d8d5f62a27",
    "tool": "1794b5af06ec05d4 e8184766a979835 0 d223bdf0b4cc78d",
    "deferred tool": "a5d71caa043e827 17ea837ae7f0f878 0 d223bdf0b4cc78d",
    "provider's tool": "92cb86a52088c98 1a61454e5ade19b2 0 d223bdf0b4cc78d",
    "response schema": "1794b5af06ec05d4 2871df221384576 0 d223bdf0b4cc78d",
    "settings": "211faf9cab91398 0 0 d223bdf0b4cc78d",
}


def stored(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.mark.parametrize("kind", REQUESTS)
def test_a_reported_request_keeps_its_digests(service, database, kind):
    service.report_usage(model="gpt-4o", request=REQUESTS[kind], prompt_tokens=100)

    sample = json.loads(stored(database, "SELECT observation FROM observations"))["sample"]
    spans = [*(sample.get(name, [0]) for name in ("overhead", "tools", "system")), sample["prefixes"][-1]]
    assert " ".join(f"{span[0]:x}" for span in spans) == PINNED[kind]


def test_an_edited_history_keeps_its_digest(service, database):
    thinking, image = (REQUESTS[kind]["messages"][0] for kind in ("reasoning", "image"))
    history = [*HELLO, thinking, image, *REQUESTS["call and result"]["messages"], *[*HELLO, thinking] * 4, *HELLO]

    service.plan_context(
        "chat", policy="cline", context_window=64_000, usage={"input_tokens": 60_000}, messages=history
    )

    assert bytes.fromhex("89606903627857ea1bb6b26b") in stored(database, "SELECT state FROM conversation_states")
