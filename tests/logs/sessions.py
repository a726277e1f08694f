"""Sessions as agents log them. Each is a list of rows."""

from datetime import UTC, datetime, timedelta

from tests.prompts import words

START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=5)
MODEL = "claude-sonnet-4-5"


def moment(seconds):
    return (START + timedelta(seconds=seconds)).isoformat(timespec="milliseconds")


def claude_steps(steps, session="s", tag="a", parent=None, **fields):
    """A question and its reply for each number, ten seconds apart. The prompt grows by 120 tokens a step."""
    rows = []
    for step in steps:
        shared = {"sessionId": session, "cwd": "/home/ada/shop", **fields}
        usage = {"input_tokens": 3, "cache_creation_input_tokens": 120, "cache_read_input_tokens": 9000 + 120 * step}
        question = {"role": "user", "content": words(100, f"{tag}{step}")}
        reply = {"id": f"msg_{tag}{step}", "model": MODEL, "content": [{"type": "text", "text": "Ok"}], "usage": usage}
        for kind, message, at in (("user", question, 10 * step), ("assistant", reply, 10 * step + 5)):
            uuid = f"{tag}{step}{kind}"
            rows.append({**shared, "type": kind, "uuid": uuid, "parentUuid": parent, "timestamp": moment(at)})
            rows[-1]["message"], parent = message, uuid
    return rows


def codex_row(at, kind, **payload):
    return {"timestamp": moment(at), "type": kind, "payload": payload}


def codex_header(id, at=0, **fields):
    return codex_row(at, "session_meta", id=id, timestamp=moment(at), cwd="C:\\work\\shop", **fields)


def codex_steps(steps, tag="a", copied_at=None):
    rows = []
    for step in steps:
        at, usage = copied_at or 10 * step + 5, {"input_tokens": 9000 + 120 * step, "output_tokens": 9}
        info = {"total_token_usage": {"total_tokens": 1 + step}, "last_token_usage": usage}
        rows += [
            codex_row(at, "turn_context", model="gpt-5.5"),
            codex_row(at, "response_item", type="message", role="user", content=words(100, f"{tag}{step}")),
            codex_row(at, "response_item", type="message", role="assistant", content="Ok"),
            codex_row(at, "event_msg", type="token_count", info={**info, "model_context_window": 258_400}),
        ]
    return rows
