"""A simulated gateway. It renders OpenAI chat requests with a ChatML template, counts them with a real tokenizer,
adds hidden overhead, and refuses in the wordings of real providers. The service is told none of this."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from tokensvc.catalog import Catalog
from tokensvc.counting import measure_text

WORDINGS = {
    "anthropic": "prompt is too long: {size} tokens > {limit} maximum",
    "copilot": "prompt token count of {size} exceeds the limit of {limit}",
    "openai": "This model's maximum context length is {limit} tokens. However, you requested {total} tokens "
    "({size} in the messages, {output} in the completion).",
    "vllm": "This model's maximum context length is {limit} tokens. However, you requested {output} output tokens and "
    "your prompt contains at least {least} input tokens.",
    "bedrock": "Input is too long for requested model.",
}
_COUNT_OUTPUT = ("openai", "vllm")
_SPECIAL_TOKENS_PER_MESSAGE = 2
_CALL = '\n<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


@dataclass(frozen=True)
class Reply:
    """Either `usage` or `error`."""

    usage: dict[str, int] | None = None
    error: str | None = None


@dataclass
class Gateway:
    tokenizer: str = "cl100k_base"  # a name or a path, as in an override
    hidden_tokens: int = 0
    factor: float = 1.0
    limit: int = 200_000
    wording: str = "anthropic"

    def count_text(self, text: str) -> int:
        return _counter(self.tokenizer)(text)

    def size(self, request: dict[str, Any]) -> int:
        rendered = [_render(message) for message in request["messages"]]
        if tools := request.get("tools"):
            schemas = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
            rendered.append(f"system\nPut each call in <tool_call> tags.\n<tools>\n{schemas}\n</tools>")
        rendered.append("assistant\n")
        visible = sum(self.count_text(text) + _SPECIAL_TOKENS_PER_MESSAGE for text in rendered)
        return round(visible * self.factor) + self.hidden_tokens

    def room(self, request: dict[str, Any]) -> int:
        """The largest prompt that it accepts beside this request's reserved output."""
        return self.limit - int(request.get("max_tokens", 0) if self.wording in _COUNT_OUTPUT else 0)

    def send(self, request: dict[str, Any]) -> Reply:
        size, room = self.size(request), self.room(request)
        output = self.limit - room
        if size <= room:
            return Reply(usage={"prompt_tokens": size, "completion_tokens": 100, "total_tokens": size + 100})
        message = WORDINGS[self.wording].format(
            size=size, limit=self.limit, output=output, total=size + output, least=room + 1
        )
        return Reply(error=json.dumps({"error": {"type": "invalid_request_error", "message": message}}))


def _render(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "\n".join(block.get("text", "") for block in content)
    if message["role"] == "tool":
        return f"user\n<tool_response>\n{content}\n</tool_response>\n"
    calls = "".join(_CALL.format(**call["function"]) for call in message.get("tool_calls", ()))
    return f"{message['role']}\n{content}{calls}\n"


@cache
def _counter(tokenizer: str) -> Callable[[str], int]:
    profile = Catalog().profile("simulated", tokenizer=tokenizer)

    @lru_cache(maxsize=4096)
    def count(text: str) -> int:
        return round(measure_text(text, profile).counts.get("text", 0))

    return count
