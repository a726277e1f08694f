"""Paths, bodies and usage reports that only some servers have."""

import base64
import json

import pytest

from tests.formats.bodies import body_of
from tokensvc.formats import FORMATS, parse_request
from tokensvc.formats.registry import read_call_path
from tokensvc.formats.streams import ReplyReader
from tokensvc.formats.usage import read_cache_reads, read_usage

INTERACTION = {"total_input_tokens": 531, "total_cached_tokens": 24, "total_output_tokens": 1, "total_tokens": 532}
STREAMS = {
    "gemini-interactions": [
        {"event_type": "step.delta", "delta": {"type": "text", "text": "a"}},
        {"event_type": "interaction.completed", "interaction": {"usage": INTERACTION}},
    ],
    "openai-chat": [
        {"choices": [{"delta": {"content": "a"}}]},
        {"choices": [{"delta": {}}], "timings": {"cache_n": 24, "prompt_n": 507, "predicted_n": 1}},
    ],
}


@pytest.mark.parametrize(
    ("path", "read"),
    [
        ("/v1beta/interactions", ("gemini-interactions", None, False)),
        ("/v1/responses/compact", ("openai-responses", None, False)),
        ("/v1/chat/completions/input_tokens", ("openai-chat", None, True)),
        ("/model/anthropic.claude-opus-5/count-tokens", ("bedrock-converse", "anthropic.claude-opus-5", True)),
    ],
)
def test_paths(path, read):
    assert read_call_path(path) == read


@pytest.mark.parametrize("format", STREAMS)
def test_a_stream_gives_its_size_to_the_proxy_and_as_a_report(format):
    reader = ReplyReader(FORMATS[format], 200)
    reader.feed("".join(f"data: {json.dumps(event)}\n\n" for event in STREAMS[format]).encode())
    for usage in map(read_usage, (reader.outcome()["usage"], STREAMS[format])):
        assert (usage.prompt_tokens, usage.cache_read_tokens, usage.output_tokens) == (531, 24, 1)


def test_an_agents_running_total_is_no_interaction():
    assert read_usage({"total_input_tokens": 900_000, "total_output_tokens": 40}).prompt_tokens is None


@pytest.mark.parametrize("real", ["prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens"])
def test_a_constant_zero_hides_no_cache_figure(real):
    usage = {"prompt_tokens": 9000, "prompt_tokens_details": {"cached_tokens": 0}, real: 8192}
    assert read_cache_reads(usage) == read_usage(usage).cache_read_tokens == 8192
    assert read_usage(usage).prompt_tokens == 9000


def test_bedrocks_count_body_is_the_request_that_it_wraps():
    converse, invoked = body_of("bedrock-converse"), body_of("anthropic")
    assert parse_request({"input": {"converse": converse}}) == parse_request(converse)
    for body in (json.dumps(invoked), base64.b64encode(json.dumps(invoked).encode()).decode()):
        assert parse_request({"input": {"invokeModel": {"body": body}}}) == parse_request(invoked)
