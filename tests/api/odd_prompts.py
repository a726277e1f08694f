"""Well-formed requests in the five formats, with every kind of part, to be damaged."""

import base64
import io
import json
from functools import cache

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import ContentStream

from tests.api.odd_json import TEXTS, damaged

_FILE = "def add(a, b):\n    return a + 12345  # 合計\n"
_SCHEMA = {
    "type": "object",
    "description": "Arguments",
    "properties": {
        "path": {"type": "string", "description": "Where.\nIn full.", "default": "a.py", "title": "Path"},
        "mode": {"type": ["string", "null"], "enum": ["r", 1, None], "nullable": True, "examples": ["r"]},
        "lines": {"type": "array", "items": {"anyOf": [{"type": "integer", "minimum": 0}, {"$ref": "#"}]}},
        "tree": {"oneOf": [{"$ref": "#/$defs/node"}, {"const": 1}]},
    },
    "required": ["path"],
    "additionalProperties": False,
    "$defs": {"node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}},
}


@cache
def _files():
    def written(write, *arguments):
        write(content := io.BytesIO(), *arguments)
        return content.getvalue()

    image, pdf = Image.new("RGB", (900, 3)), PdfWriter()
    drawing = ContentStream(None, pdf)
    drawing.set_data(b"BT (Hello) Tj ET")
    pdf.add_blank_page(100, 100).replace_contents(drawing)
    return [
        *((f"image/{kind}", written(image.save, kind)) for kind in ("png", "jpeg", "gif", "webp", "tiff", "bmp")),
        ("image/svg+xml", b'<?xml version="1.0"?><svg width="1e9" height="20cm"></svg>'),
        ("application/pdf", written(pdf.write)),
        ("text/plain", _FILE.encode()),
        ("audio/wav", b"RIFF\0\0\0\0WAVEfmt "),
        ("video/mp4", b"\0\0\0\x18ftypavif"),
    ]


class _Turn:
    """What one exchange is made of, in whichever format."""

    def __init__(self, random):
        self.text = random.choice(["Why is the sky blue? " * random.choice([1, 9, 200]), random.choice(TEXTS)])
        self.file = _FILE * random.choice([1, 10, 100])
        self.id = f"call_{random.randrange(9)}"
        self.arguments = damaged(random, {"path": "a.py", "lines": [1, 2]}, [])
        self.mime, content = random.choice(_files())
        content = bytearray(content)
        for _ in range(random.choice([0, 1, 5])):
            content[random.randrange(len(content)) % random.choice([40, 1000])] = random.choice([0, 57, 255])
        self.data = base64.b64encode(content[: random.choice([None, None, random.randrange(40)])]).decode()
        self.url = random.choice([f"data:{self.mime};base64,{self.data}"] * 3 + ["picture.png"])
        self.detail = random.choice(["low", "high", "auto", "original"])
        tool = random.choice(["read_file", "write_to_file"])
        self.cline_read = [
            {"type": "text", "text": f"[{tool} for 'a.py'] Result:"},
            {"type": "text", "text": f'<final_file_content path="a.py">{self.file}</final_file_content>'},
        ]


def _chat(turn):
    call = {"id": turn.id, "function": {"name": "read_file", "arguments": json.dumps(turn.arguments)}}
    attachments = [
        {"type": "image_url", "image_url": {"url": turn.url, "detail": turn.detail}},
        {"type": "file", "file": {"file_data": turn.url}},
        {"type": "input_audio", "input_audio": {"data": turn.data}},
    ]
    return [
        {"role": "user", "content": turn.text, "name": "ann"},
        {"role": "assistant", "content": None, "reasoning_content": turn.text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": turn.id, "content": turn.file},
        {"role": "assistant", "content": turn.text, "reasoning_details": [{"data": turn.data}]},
        {"role": "user", "content": turn.cline_read + attachments},
        {"role": "assistant", "content": turn.text},
    ]


def _responses(turn):
    attachments = [
        {"type": "input_image", "image_url": turn.url, "detail": turn.detail},
        {"type": "input_file", "file_data": turn.url},
    ]
    return [
        {"role": "user", "content": [{"type": "input_text", "text": turn.text}, *attachments]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}], "encrypted_content": turn.data},
        {"type": "function_call", "call_id": turn.id, "name": "read_file", "arguments": json.dumps(turn.arguments)},
        {"type": "function_call_output", "call_id": turn.id, "output": turn.file},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn.text}]},
    ]


def _anthropic(turn):
    source = {"type": "base64", "media_type": turn.mime, "data": turn.data}
    call = {"type": "tool_use", "id": turn.id, "name": "read_file", "input": turn.arguments}
    output = [{"type": "text", "text": turn.file}, {"type": "image", "source": source}]
    output += [
        {"type": "search_result", "source": "notes", "title": "A", "content": [{"type": "text", "text": "Found"}]},
        {"type": "document", "source": {"type": "content", "content": turn.text}},
    ]
    return [
        {"role": "user", "content": [*turn.cline_read, {"type": "document", "source": source, "title": "A"}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": turn.text, "signature": "c2ln"}, call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": turn.id, "content": output}]},
        {"role": "assistant", "content": [{"type": "text", "text": turn.text, "cache_control": {"type": "ephemeral"}}]},
    ]


def _gemini(turn):
    blob = {"inlineData": {"mimeType": turn.mime, "data": turn.data}, "mediaResolution": {"level": turn.detail}}
    call = {"functionCall": {"name": "read_file", "args": turn.arguments}, "thoughtSignature": turn.data}
    return [
        {
            "role": "user",
            "parts": [{"text": turn.text}, blob, {"file_data": {"file_uri": "f", "mime_type": turn.mime}}],
        },
        {"role": "model", "parts": [{"text": turn.text, "thought": True}, call]},
        {"role": "user", "parts": [{"functionResponse": {"name": "read_file", "response": {"output": turn.file}}}]},
        {"role": "model", "parts": {"text": turn.text}},
    ]


def _vscode(turn):
    text = {"type": "text", "value": turn.text}
    call = {"type": "tool_call", "callId": turn.id, "name": "read_file", "input": turn.arguments}
    output = [{"type": "prompt_tsx", "value": {"node": {"children": [{"text": turn.file}]}}}]
    return [
        {"role": 1, "content": [text, {"type": "data", "mimeType": turn.mime, "data": turn.data}]},
        {"role": 2, "content": [{"type": "thinking", "value": turn.text}, call]},
        {"role": 1, "content": [{"type": "tool_result", "callId": turn.id, "content": output}]},
        {"role": 2, "content": [text]},
    ]


_FORMATS = {
    "openai-chat": ("messages", _chat),
    "openai-responses": ("input", _responses),
    "anthropic": ("messages", _anthropic),
    "gemini": ("contents", _gemini),
    "vscode": ("messages", _vscode),
}
FORMATS = list(_FORMATS)


def history(random, format):
    """The field that holds the messages, and the messages."""
    field, exchange = _FORMATS[format]
    opening = [{"role": "system", "content": "Be brief."}] if format == "openai-chat" else []
    return field, opening + [message for _ in range(4) for message in exchange(_Turn(random))]


def settings(random, format):
    """Some of a request's other fields."""
    schema, output = damaged(random, _SCHEMA, []), random.choice([1, 4096, 64_000, 2**31 - 1])
    tool = {"name": "read_file", "description": "Reads a file."}
    fields = {
        "openai-chat": {
            "tools": [{"type": "function", "function": {**tool, "parameters": schema}}],
            "tool_choice": random.choice(["none", "required", {"function": {"name": "read_file"}}]),
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
            "reasoning_effort": "low",
            "max_tokens": output,
        },
        "openai-responses": {
            "tools": [
                {"type": "function", **tool, "parameters": schema},
                {"type": "web_search"},
                {"type": "namespace", "tools": [tool]},
            ],
            "instructions": "Be brief.",
            "text": {"format": {"name": "reply", "schema": schema}},
            "reasoning": {"effort": "high"},
            "max_output_tokens": output,
        },
        "anthropic": {
            "tools": [{**tool, "input_schema": schema}, {"type": "bash_20250124", "name": "bash"}],
            "tool_choice": {"type": "tool", "name": "read_file"},
            "system": [{"type": "text", "text": "Be brief."}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
            "max_tokens": output,
        },
        "gemini": {
            "tools": [{"functionDeclarations": [{**tool, "parameters": schema, "response": schema}]}],
            "toolConfig": {"functionCallingConfig": {"mode": "ANY"}},
            "systemInstruction": {"parts": [{"text": "Be brief."}]},
            "generationConfig": {"maxOutputTokens": output, "responseSchema": schema},
        },
        "vscode": {"tools": [{**tool, "inputSchema": schema}], "toolMode": 2},
    }[format]
    return {name: value for name, value in fields.items() if random.random() < 0.5}
