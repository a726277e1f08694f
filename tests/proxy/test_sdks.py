"""`wrap` reads replies with the proxy's code, so it learns from these SDKs too."""

import base64
import json
import struct
import zlib

import anthropic
import httpx
import ollama
import pytest
from google import genai

from tests.proxy.upstream import size_of

MESSAGES = [{"role": "user", "content": "Name three rivers."}]
BEDROCK_MODEL = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


def reported(tokens, model):
    assert tokens.flush(60)
    return [each.reported for each in tokens.get_calibration(model).observations]


def sizes(upstream):
    return [size_of(seen.body) for seen in upstream.seen]


def frame(kind, name, payload):
    headers = struct.pack(">B", len(kind)) + kind + struct.pack(">BH", 7, len(name)) + name
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    whole = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + body
    return whole + struct.pack(">I", zlib.crc32(whole))


def test_google_genai(tokens, upstream):
    options = {"base_url": upstream.url, "httpx_client": tokens.wrap(httpx.Client())}
    with genai.Client(api_key="none", http_options=options) as gemini:
        gemini.models.generate_content(model="gemini-2.5-flash", contents="Name three rivers.")
        list(gemini.models.generate_content_stream(model="gemini-2.5-flash", contents="Name four."))

    assert reported(tokens, "gemini-2.5-flash") == sizes(upstream)


def test_ollama(tokens, upstream):
    list(tokens.wrap(ollama.Client(upstream.url)).chat("llama3.2", MESSAGES, stream=True))

    assert reported(tokens, "llama3.2") == sizes(upstream)


def test_anthropic_on_vertex(tokens, upstream):
    http_client = tokens.wrap(anthropic.DefaultHttpxClient())
    claude = anthropic.AnthropicVertex(
        region="global", project_id="p", access_token="none", base_url=upstream.url, http_client=http_client
    )
    claude.messages.create(model="claude-haiku-4-5@20251001", max_tokens=9, messages=MESSAGES)
    list(claude.messages.create(model="claude-haiku-4-5@20251001", max_tokens=9, messages=MESSAGES, stream=True))

    assert reported(tokens, "claude-haiku-4-5@20251001") == sizes(upstream)


def test_anthropic_on_bedrock(tokens, upstream):
    http_client = tokens.wrap(anthropic.DefaultHttpxClient())
    claude = anthropic.AnthropicBedrock(
        api_key="none", aws_region="us-east-1", base_url=upstream.url, http_client=http_client
    )
    claude.messages.create(model=BEDROCK_MODEL, max_tokens=9, messages=MESSAGES)

    assert reported(tokens, BEDROCK_MODEL) == sizes(upstream)


@pytest.mark.parametrize("action", ["invoke-with-response-stream", "converse-stream", "refusal"])
def test_bedrocks_binary_streams(tokens, upstream, action):
    start = json.dumps({"type": "message_start", "message": {"usage": {"input_tokens": 321}}}).encode()
    body = {
        "invoke-with-response-stream": frame(b":event-type", b"chunk", {"bytes": base64.b64encode(start).decode()}),
        "converse-stream": frame(b":event-type", b"messageStart", {"role": "assistant"})
        + frame(b":event-type", b"metadata", {"usage": {"inputTokens": 321, "outputTokens": 1}}),
        "refusal": frame(
            b":exception-type", b"validationException", {"message": "prompt is too long: 321 tokens > 300"}
        ),
    }[action]
    upstream.script = lambda handler, _: handler.reply(200, (body[at : at + 7] for at in range(0, len(body), 7)))
    request = {"messages": MESSAGES if "invoke" in action else [{"role": "user", "content": [{"text": "Hello"}]}]}

    with tokens.wrap(httpx.Client()) as http:
        http.post(f"{upstream.url}/model/{BEDROCK_MODEL}/{action.replace('refusal', 'converse-stream')}", json=request)

    assert reported(tokens, BEDROCK_MODEL) == [321]
