import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokensvc.formats import FORMATS
from tokensvc.formats.registry import read_call_path
from tokensvc.formats.streams import EventSplitter, ReplyReader
from tokensvc.formats.usage import read_usage

EVENTS = [{"text": "a\u2028b}\n"}, {"inner": {"deep": {}}, "list": [{}, {}]}, {"usage": {"prompt_tokens": 7}}]


def data_lines(text):
    return "".join(f"data: {line}\n" for line in text.split("\n"))


ONE_LINE = [json.dumps(event, ensure_ascii=False) for event in EVENTS]
STREAMS = {
    "sse": "".join(f"event: chunk\nid: 1\ndata: {event}\n\n: ping\n\n" for event in ONE_LINE),
    "sse with no blank lines": "".join(f"data:{event}\n" for event in ONE_LINE),
    "sse over several lines": "".join(data_lines(json.dumps(event, indent=1)) + "\n" for event in EVENTS),
    "json lines": "\n".join(ONE_LINE),
    "indented documents": "\n".join(json.dumps(event, indent=1) for event in EVENTS),
}


@pytest.mark.parametrize("kind", STREAMS)
@given(line_end=st.sampled_from(["\n", "\r\n", "\r"]), mark=st.sampled_from(["", "\ufeff"]), size=st.integers(1, 40))
def test_events_are_the_same_however_the_bytes_arrive(kind, line_end, mark, size):
    text, splitter = mark + STREAMS[kind].replace("\n", line_end), EventSplitter()
    sent = text.encode()
    events = [event for start in range(0, len(sent), size) for event in splitter.feed(sent[start : start + size])]

    assert list(map(json.loads, [*events, *splitter.close()])) == EVENTS
    assert read_usage(text).prompt_tokens == 7


SAID = "the model's own words"
REPLIES = {
    "/v1/chat/completions": [{"choices": [{"delta": {"content": SAID}, "usage": {"prompt_tokens": 7}}]}],
    "/v1/responses": [{"response": {"output": SAID, "usage": {"input_tokens": 7}}}],
    "/v1/messages": [{"message": {"content": SAID, "usage": {"input_tokens": 7}}}, {"usage": {"output_tokens": 1}}],
    "/v1beta/models/m:streamGenerateContent": [[{"candidates": SAID, "usageMetadata": {"promptTokenCount": 7}}]],
    "/model/m/converse": [{"output": SAID, "usage": {"inputTokens": 7}}],
    "/api/chat": [{"message": {"content": SAID}}, {"message": {"content": SAID}, "prompt_eval_count": 7}],
}


def outcome_of(path, events):
    reader = ReplyReader(FORMATS[read_call_path(path).format], 200)
    for event in events:
        reader.feed(json.dumps(event).encode() + b"\n")
    return reader.outcome()


@pytest.mark.parametrize("path", REPLIES)
def test_a_reply_gives_its_usage_and_none_of_its_text(path):
    outcome = outcome_of(path, REPLIES[path])
    assert read_usage(outcome["usage"]).prompt_tokens == 7
    assert SAID not in str(outcome)


def test_a_stream_that_stops_for_lack_of_context_is_a_refusal():
    outcome = outcome_of("/chat/completions", [{"choices": [{"finish_reason": "model_context_window_exceeded"}]}])
    assert read_usage(outcome["usage"]).is_refusal


def test_a_long_stream_is_read_in_flat_memory():
    reader = ReplyReader(FORMATS["gemini"], 200)
    for size in range(5000):
        reader.feed(b'data: {"usageMetadata": {"promptTokenCount": %d}}\n\n' % size)
    assert reader.size < 500
    assert read_usage(reader.outcome()["usage"]).prompt_tokens == 4999


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/v1/messages/", ("anthropic", None, False)),
        ("/v1/messages/count_tokens", ("anthropic", None, True)),
        ("/v1beta/models/gemini-3-pro:countTokens", ("gemini", "gemini-3-pro", True)),
        ("/model/nova-pro-v1%3A0/converse-stream", ("bedrock-converse", "nova-pro-v1:0", False)),
        ("/v1/embeddings", None),
    ],
)
def test_a_path_tells_the_format(path, expected):
    assert read_call_path(path) == expected


def test_the_providers_reason_for_a_cache_miss_reaches_the_report():
    reply = ReplyReader(FORMATS["anthropic"], 200)
    message = {"usage": {"input_tokens": 9}, "diagnostics": {"cache_miss_reason": {"type": "tools_changed"}}}

    reply.feed(f"data: {json.dumps({'type': 'message_start', 'message': message})}\n\n".encode())

    usage = read_usage(reply.outcome()["usage"])
    assert (usage.prompt_tokens, usage.miss_reason) == (9, "tools_changed")
