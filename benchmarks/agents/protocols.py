"""The four protocols, as far as real agents need them to run a tool loop."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

Json = dict[str, Any]


class Answer(NamedTuple):
    """What the stand-in model says, and the sizes that its gateway reports."""

    id: str
    text: str
    call: tuple[str, Json] | None  # a tool's name and its arguments
    prompt_tokens: int
    cached_tokens: int

    @property
    def output_tokens(self) -> int:
        return 20 + len(self.text) // 4


class Reply(NamedTuple):
    whole: Json
    events: list[Json | str]


class Protocol(NamedTuple):
    path: str
    list_key: str
    reply: Callable[[Answer, str], Reply]
    opening_events: int  # those that a gateway sends before it hears from the model
    error_event: Callable[[str], Json]


def _anthropic(answer: Answer, model: str) -> Reply:
    usage = {
        "input_tokens": answer.prompt_tokens - answer.cached_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "output_tokens": answer.output_tokens,
    }
    begun = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant", "model": model, "usage": usage}
    blocks: list[Json] = [{"type": "text", "text": answer.text}]
    events: list[Json | str] = [
        {"type": "message_start", "message": {**begun, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": answer.text}},
        {"type": "content_block_stop", "index": 0},
    ]
    if answer.call:
        blocks.append({"type": "tool_use", "id": f"toolu_{answer.id}", "name": answer.call[0], "input": answer.call[1]})
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.call[1])}
        events += [
            {"type": "content_block_start", "index": 1, "content_block": {**blocks[1], "input": {}}},
            {"type": "content_block_delta", "index": 1, "delta": delta},
            {"type": "content_block_stop", "index": 1},
        ]
    stop = {"stop_reason": "tool_use" if answer.call else "end_turn"}
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return Reply({**begun, "content": blocks, **stop}, events)


def _chat(answer: Answer, model: str) -> Reply:
    usage = {
        "prompt_tokens": answer.prompt_tokens,
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        "completion_tokens": answer.output_tokens,
        "total_tokens": answer.prompt_tokens + answer.output_tokens,
    }
    named, message = {"id": f"chat_{answer.id}", "model": model}, Json(role="assistant", content=answer.text)
    if answer.call:
        function = {"name": answer.call[0], "arguments": json.dumps(answer.call[1])}
        message["tool_calls"] = [{"index": 0, "id": f"call_{answer.id}", "type": "function", "function": function}]
    end = {"index": 0, "finish_reason": "tool_calls" if answer.call else "stop"}
    return Reply(
        {**named, "choices": [{**end, "message": message}], "usage": usage},
        [
            {**named, "choices": [{"index": 0, "delta": {"role": "assistant", "content": ""}}]},
            {**named, "choices": [{"index": 0, "delta": message}]},
            {**named, "choices": [{**end, "delta": {}}]},
            {**named, "choices": [], "usage": usage},
            "[DONE]",
        ],
    )


def _responses(answer: Answer, model: str) -> Reply:
    usage = {
        "input_tokens": answer.prompt_tokens,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens},
        "output_tokens": answer.output_tokens,
        "total_tokens": answer.prompt_tokens + answer.output_tokens,
    }
    begun = {"id": f"resp_{answer.id}", "created_at": 1, "model": model, "output": []}
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    items: list[Json] = [{"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": content}]
    if answer.call:
        namespace, _, name = answer.call[0].rpartition(".")
        call = {"call_id": f"call_{answer.id}", "name": name, "arguments": json.dumps(answer.call[1])}
        call |= {"namespace": namespace} if namespace else {}
        items.append({"type": "function_call", "id": f"fc_{answer.id}", **call})
    whole = {**begun, "output": items, "usage": usage}
    done = [{"type": "response.output_item.done", "output_index": i, "item": item} for i, item in enumerate(items)]
    return Reply(
        whole,
        [{"type": "response.created", "response": begun}, *done, {"type": "response.completed", "response": whole}],
    )


def _gemini(answer: Answer, _: str) -> Reply:
    parts: list[Json] = [{"text": answer.text}]
    if answer.call:
        parts.append({"functionCall": {"name": answer.call[0], "args": answer.call[1]}})
    usage = {
        "promptTokenCount": answer.prompt_tokens,
        "cachedContentTokenCount": answer.cached_tokens,
        "candidatesTokenCount": answer.output_tokens,
        "totalTokenCount": answer.prompt_tokens + answer.output_tokens,
    }
    whole = {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    return Reply({**whole, "usageMetadata": usage}, [{**whole, "usageMetadata": usage}])


def _plain_error(message: str) -> Json:
    return {"error": {"code": 400, "message": message}}


PROTOCOLS = (
    Protocol("/messages", "messages", _anthropic, 1, lambda message: {"type": "error", **_plain_error(message)}),
    Protocol("/chat/completions", "messages", _chat, 1, _plain_error),
    Protocol(
        "/responses",
        "input",
        _responses,
        1,
        lambda message: {"type": "response.failed", "response": {"status": "failed", **_plain_error(message)}},
    ),
    Protocol("enerateContent", "contents", _gemini, 0, _plain_error),
)
