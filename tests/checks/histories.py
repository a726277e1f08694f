"""Conversations in each provider's format, and that provider's rules for a valid one."""

import json
from itertools import pairwise

FORMATS = ("anthropic", "openai-chat", "openai-responses", "gemini")
LIST_KEYS = {"anthropic": "messages", "openai-chat": "messages", "openai-responses": "input", "gemini": "contents"}


def words(count, seed="word"):
    return " ".join([seed] * count)


def chat(length, size=5):
    return [{"role": ("user", "assistant")[i % 2], "content": f"{i} {words(size)}"} for i in range(length)]


def say(format, role, text):
    if format == "gemini":
        return [{"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}]
    return [{"role": role, "content": text}]


def use_tools(format, turn, calls):
    """One reply that makes `calls`, each a name, arguments and output, followed by the results."""
    calls = [(f"call_{turn}_{position}", *call) for position, call in enumerate(calls)]
    if format == "anthropic":
        thinking = {"type": "thinking", "thinking": "Look first.", "signature": "c2ln"}
        uses = [{"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args, _ in calls]
        results = [{"type": "tool_result", "tool_use_id": id, "content": output} for id, *_, output in calls]
        return [{"role": "assistant", "content": [thinking, *uses]}, {"role": "user", "content": results}]
    if format == "openai-chat":
        uses = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for id, name, args, _ in calls
        ]
        results = [{"role": "tool", "tool_call_id": id, "content": output} for id, *_, output in calls]
        return [{"role": "assistant", "content": None, "tool_calls": uses}, *results]
    if format == "openai-responses":
        uses = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
            for id, name, args, _ in calls
        ]
        results = [{"type": "function_call_output", "call_id": id, "output": output} for id, *_, output in calls]
        return [{"type": "reasoning", "id": f"rs_{turn}_0", "summary": []}, *uses, *results]
    uses = [{"functionCall": {"name": name, "args": args}} for _, name, args, _ in calls]
    results = [{"functionResponse": {"name": name, "response": {"output": output}}} for _, name, _, output in calls]
    return [{"role": "model", "parts": uses}, {"role": "user", "parts": results}]


def request_of(format, messages):
    body = {"temperature": 0.25, "metadata": {"trace": [1, None]}, LIST_KEYS[format]: messages}
    if format == "openai-chat":
        return body | {"messages": [{"role": "system", "content": "Be brief."}, *messages]}
    system = {"anthropic": "system", "openai-responses": "instructions", "gemini": "systemInstruction"}[format]
    return body | {system: "Be brief."}


def assert_valid(format, messages):
    if format == "anthropic":
        for before, after in pairwise([{"content": ""}, *messages, {"content": ""}]):
            assert _values(before, "content", "id") == _values(after, "content", "tool_use_id")
    elif format == "gemini":
        for before, after in pairwise([{"parts": []}, *messages, {"parts": []}]):
            calls, results = _values(before, "parts", "functionCall"), _values(after, "parts", "functionResponse")
            assert [call["name"] for call in calls] == [result["name"] for result in results]
            assert before.get("role") == "user" or not _values(after, "parts", "functionCall")
    elif format == "openai-chat":
        waiting = []
        for message in messages:
            if message["role"] == "tool":
                assert message["tool_call_id"] == waiting.pop(0)
            else:
                assert not waiting
                waiting = [call["id"] for call in message.get("tool_calls", ())]
        assert not waiting
    else:
        calls = [item["call_id"] for item in messages if item.get("type") == "function_call"]
        assert calls == [item["call_id"] for item in messages if item.get("type") == "function_call_output"]
        reasoning = [item["id"].replace("rs", "call") for item in messages if item.get("type") == "reasoning"]
        assert reasoning == [call for call in calls if call.endswith("_0")]


def _values(message, key, field):
    return [block[field] for block in message[key] if isinstance(block, dict) and field in block]
