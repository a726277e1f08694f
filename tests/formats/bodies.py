"""One conversation in every format: system text, a tool, and turns that each read a file."""

import base64
import io
import json

from PIL import Image

SYSTEM, TASK = "Be brief.", "Find the bug."
TOOL = {"name": "read_file", "description": "Reads a file."}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "Where it is."}}}
ARGS = {"path": "a.py"}


def words(count):
    return " ".join(["word"] * count)


def picture(width=1000, height=1000):
    file = io.BytesIO()
    Image.effect_noise((width, height), 8).save(file, "JPEG", quality=20)
    return base64.b64encode(file.getvalue()).decode()


def _chat(id, args, output):
    function = {"name": "read_file", "arguments": json.dumps(args)}
    return [
        {
            "role": "assistant",
            "content": "Looking.",
            "tool_calls": [{"id": id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": id, "content": output},
    ]


def _responses(id, args, output):
    return [
        {"type": "function_call", "call_id": id, "name": "read_file", "arguments": json.dumps(args)},
        {"type": "function_call_output", "call_id": id, "output": output},
    ]


def _anthropic(id, args, output):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "read_file", "input": args}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]},
    ]


def _gemini(id, args, output):
    result = {"id": id, "name": "read_file", "response": {"output": output}}
    return [
        {"role": "model", "parts": [{"functionCall": {"id": id, "name": "read_file", "args": args}}]},
        {"role": "user", "parts": [{"functionResponse": result}]},
    ]


def _interactions(id, args, output):
    return [
        {"type": "function_call", "id": id, "name": "read_file", "arguments": args},
        {"type": "function_result", "call_id": id, "name": "read_file", "result": [{"type": "text", "text": output}]},
    ]


def _vscode(id, args, output):
    result = {"type": "tool_result", "callId": id, "content": [{"type": "text", "value": output}]}
    return [
        {"role": 2, "content": [{"type": "tool_call", "callId": id, "name": "read_file", "input": args}]},
        {"role": 1, "content": [result]},
    ]


def _bedrock(id, args, output):
    return [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": id, "name": "read_file", "input": args}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": output}]}}]},
    ]


def _ollama(_, args, output):
    return [
        {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "read_file", "arguments": args}}]},
        {"role": "tool", "tool_name": "read_file", "content": output},
    ]


def _ai_sdk(id, args, output):
    link = {"toolCallId": id, "toolName": "read_file"}
    return [
        {"role": "assistant", "content": [{"type": "tool-call", **link, "input": args}]},
        {"role": "tool", "content": [{"type": "tool-result", **link, "output": {"type": "text", "value": output}}]},
    ]


def _ai_sdk_ui(id, args, output):
    use = {"type": "tool-read_file", "toolCallId": id, "state": "output-available", "input": args, "output": output}
    return [
        {"id": id, "role": "assistant", "parts": [{"type": "step-start"}, use]},
        {"id": f"{id}u", "role": "user", "parts": [{"type": "text", "text": "Go on."}]},
    ]


def _opentelemetry(id, args, output):
    return [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": id, "name": "read_file", "arguments": args}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": output}]},
    ]


_PLAIN = {"role": "user", "content": TASK}
_FUNCTION = {**TOOL, "parameters": SCHEMA}
_CHAT_TOOLS = [{"type": "function", "function": _FUNCTION}]
_GEMINI_TASK = {"role": "user", "parts": [{"text": TASK}]}
_GEMINI_TOOLS = [{"functionDeclarations": [_FUNCTION]}]
_AI_SDK = {"system": SYSTEM, "tools": {"read_file": {"description": TOOL["description"], "inputSchema": SCHEMA}}}
# For each shape: its format, the key of its list, the rest of its body, its first messages, and one turn.
SHAPES = {
    "openai-chat": (
        "openai-chat",
        "messages",
        {"tools": _CHAT_TOOLS},
        [{"role": "system", "content": SYSTEM}, _PLAIN],
        _chat,
    ),
    "openai-responses": (
        "openai-responses",
        "input",
        {"instructions": SYSTEM, "tools": [{"type": "function", **_FUNCTION}]},
        [_PLAIN],
        _responses,
    ),
    "anthropic": (
        "anthropic",
        "messages",
        {"system": SYSTEM, "tools": [{**TOOL, "input_schema": SCHEMA}]},
        [_PLAIN],
        _anthropic,
    ),
    "gemini": (
        "gemini",
        "contents",
        {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "tools": _GEMINI_TOOLS},
        [_GEMINI_TASK],
        _gemini,
    ),
    "google-genai": (
        "gemini",
        "contents",
        {"config": {"system_instruction": [SYSTEM], "tools": _GEMINI_TOOLS}},
        [_GEMINI_TASK],
        _gemini,
    ),
    "gemini-interactions": (
        "gemini-interactions",
        "input",
        {"system_instruction": SYSTEM, "tools": [{"type": "function", **_FUNCTION}]},
        [{"type": "user_input", "content": [{"type": "text", "text": TASK}]}],
        _interactions,
    ),
    "vscode": (
        "vscode",
        "messages",
        {"tools": [{**TOOL, "inputSchema": SCHEMA}]},
        [{"role": 3, "content": SYSTEM}, {"role": 1, "content": TASK}],
        _vscode,
    ),
    "bedrock-converse": (
        "bedrock-converse",
        "messages",
        {
            "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
            "toolConfig": {"tools": [{"toolSpec": {**TOOL, "inputSchema": {"json": SCHEMA}}}]},
        },
        [{"role": "user", "content": [{"text": TASK}]}],
        _bedrock,
    ),
    "ollama": (
        "ollama",
        "messages",
        {"tools": _CHAT_TOOLS, "options": {"seed": 1}},
        [{"role": "system", "content": SYSTEM}, _PLAIN],
        _ollama,
    ),
    "ai-sdk": ("ai-sdk", "messages", _AI_SDK, [_PLAIN], _ai_sdk),
    "ai-sdk prompt": ("ai-sdk", "prompt", _AI_SDK, [_PLAIN], _ai_sdk),
    "ai-sdk ui": (
        "ai-sdk",
        "messages",
        _AI_SDK,
        [{"id": "a", "role": "user", "parts": [{"type": "text", "text": TASK}]}],
        _ai_sdk_ui,
    ),
    "opentelemetry": (
        "opentelemetry",
        "gen_ai.input.messages",
        {
            "gen_ai.system_instructions": [{"type": "text", "content": SYSTEM}],
            "gen_ai.tool.definitions": [{"type": "function", **_FUNCTION}],
        },
        [{"role": "user", "parts": [{"type": "text", "content": TASK}]}],
        _opentelemetry,
    ),
}


def body_of(shape, outputs=("print(1)",), same_file=False):
    _, key, rest, opening, turn = SHAPES[shape]
    turns = (turn(f"c{n}", ARGS if same_file else {"path": f"{n}.py"}, output) for n, output in enumerate(outputs))
    return json.loads(json.dumps({**rest, key: [*opening, *(message for each in turns for message in each)]}))


def messages_of(shape, body):
    return body[SHAPES[shape][1]]
