"""LiteLLM's standard logging payloads."""

import json
from collections.abc import Iterator

from tokensvc.agents.log_reader import LogReader, Record, object_at
from tokensvc.errors import InvalidInputError

_CHAT_CALLS = ("completion", "responses", "anthropic_messages", "generate_content", "generate_content_stream")
_CUT_MARKS = ("redacted-by-litellm", "litellm_truncated", "truncated by litellm")


class LiteLLMReader(LogReader):
    def recognizes(self, line: Record) -> bool:
        return "call_type" in line and ("startTime" in line or "model_parameters" in line)

    def read(self, line: Record) -> Iterator[Record]:
        kind = next((kind for kind in _CHAT_CALLS if line["call_type"] in (kind, f"a{kind}")), None)
        if kind is None or line.get("cache_hit") in (True, "True"):
            return
        messages = line.get("messages")
        if not messages or any(mark in json.dumps(messages) for mark in _CUT_MARKS):
            raise InvalidInputError("messages", "LiteLLM left them out, redacted them or cut them short")
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        key = "input" if kind == "responses" else "contents" if kind.startswith("generate") else "messages"
        # The tools are among the parameters.
        request = {**object_at(line, "model_parameters"), key: messages}
        call = {
            "id": line.get("id"),
            "gateway": line.get("custom_llm_provider"),
            "model": line.get("model"),
            "request": request,
            "timestamp": line.get("startTime"),
            # Only for chat completions is the system text sure to be among the messages.
            "partial": "model_parameters" not in line or kind != "completion",
        }
        if line.get("status") == "failure":
            error = object_at(line, "error_information")
            text = line.get("error_str") or error.get("error_message") or "failure"
            yield {**call, "error": text, "status": error.get("error_code")}
        else:
            usage = object_at(line, "response", "usage") or object_at(line, "metadata", "usage_object")
            yield {**call, "usage": usage, "prompt_tokens": None if usage else line.get("prompt_tokens")}
