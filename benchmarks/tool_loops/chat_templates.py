"""Render requests with the makers' published chat templates, as Hugging Face's libraries do, and count the result."""

import json
import re
import sys
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from benchmarks.environments import llama_cpp_models, template_packages
from tokensvc.tokenizing import engines
from tokensvc.tokenizing.vocabularies import locate_override


class Published(NamedTuple):
    file: str  # without its ending, in trl's or llama.cpp's folder
    vocabulary: str
    reasons: bool = True
    shows_tools: bool = True


# No copy of MiniMax's vocabulary is at hand, so its rows check the markup alone.
TEMPLATES = {
    "qwen3-32b": Published("qwen3", "qwen"),
    "qwen3-coder-30b": Published("qwen3_coder", "qwen", reasons=False),
    "qwen3.5-27b": Published("qwen3_5_think", "qwen3.5"),
    "qwen3.6-27b": Published("qwen3_6", "qwen3.5"),
    "qwen3.8-27b": Published("qwen3_8", "qwen3.5"),
    "glm-4.5": Published("glm4moe", "glm"),
    "glm-4.7": Published("glm4_7", "glm"),
    "glm-5.1": Published("glm5_1", "glm"),
    "glm-5.2": Published("glm5_2", "glm"),
    "glm-5.3": Published("glm5_3", "glm"),
    "kimi-k2": Published("moonshotai-Kimi-K2", "kimi", reasons=False),
    "kimi-k3": Published("Kimi-K3", "kimi"),
    "minimax-m2": Published("MiniMax-M2", "o200k_base"),
    "minimax-m3": Published("MiniMax-M3", "o200k_base"),
    "deepseek-v3.1": Published("deepseek-ai-DeepSeek-V3.1", "deepseek-v3", reasons=False, shows_tools=False),
    "deepseek-v3.2": Published("deepseek-ai-DeepSeek-V3.2", "deepseek-v3", reasons=False),
    "gemma-4-31b-it": Published("google-gemma-4-31B-it", "gemma3"),
}
# Recorded calls disagree with these, so only the bound has to cover them. Llama 3 extends cl100k_base.
DISPUTED = {
    "gpt-oss-120b": Published("gptoss", "o200k_base"),
    "deepseek-v4-flash": Published("deepseek-ai-DeepSeek-V4", "deepseek-v3"),
    "llama-3.1-8b": Published("llama3_1", "cl100k_base", reasons=False),
}

_CONTROL_TOKEN = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<\uff5c[^\uff5c<>]+\uff5c>|\uff5cDSML\uff5c|<bos>|\[gMASK]|<sop>"
    r"|</?(?:(?:mm:)?think|(?:minimax:)?tool_call|tool_response|arg_key|arg_value)>"
    r"|]~!b\[|]~b]|\[e~\[|]<]minimax\[>\["
)


def count(published: Published, request: dict[str, Any]) -> int:
    messages = list(map(_with_parsed_arguments, request["messages"]))
    prompt = _template(published.file).render(
        messages=messages, tools=request.get("tools"), add_generation_prompt=True, bos_token="<bos>"
    )
    engine, texts = engines.load(locate_override(published.vocabulary)), _CONTROL_TOKEN.split(prompt)
    return len(texts) - 1 + sum(map(engine.count, texts))


def _with_parsed_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """As vLLM and llama.cpp hand a message to its template."""
    calls = [
        {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"])}}
        for call in message.get("tool_calls", ())
    ]
    return {**message, "content": message["content"] or "", **({"tool_calls": calls} if calls else {})}


@cache
def _template(name: str) -> Any:
    sys.path.append(str(template_packages()))
    sandbox = import_module("jinja2.sandbox").ImmutableSandboxedEnvironment
    environment = sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda _: "2026-01-15"}
    folders = (template_packages() / "trl" / "chat_templates", llama_cpp_models() / "templates")
    path = next(path for folder in folders if (path := folder / f"{name}.jinja").exists())
    return environment.from_string(path.read_text(encoding="utf-8"))


def _refuse(message: str) -> None:
    raise ValueError(message)
