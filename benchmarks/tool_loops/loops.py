"""Simulated tool loops, in OpenAI's chat format."""

import json
from random import Random
from string import ascii_letters, digits
from typing import Any

_WORDS = ["order", "river", "status", "cache", "window", "report", "green", "paper", "index", "north", "build", "user"]
_TOOLS = {"read_file": "path", "search_the_issue_tracker": "query", "run": "command"}


def tool_loop(calls: int, *, parallel: int = 1, result: str = "short", talks: bool = False) -> dict[str, Any]:
    """`result` is "short", "json" or "code". With `talks`, calls come with a remark and the user joins in."""
    random = Random(calls)
    separators = (",", ":") if calls % 2 else (", ", ": ")  # models write arguments both ways

    def words(count: int) -> str:
        return " ".join(random.choices(_WORDS, k=count))

    def output() -> str:
        if result == "json":
            rows = [{"id": random.randrange(9999), "title": words(3), "open": True} for _ in range(3)]
            return json.dumps({"rows": rows}, separators=(",", ":"))
        if result == "code":
            return "".join(f'    {words(1)} = find("{words(2)}", {line})\n' for line in range(12))
        return words(2)

    def call() -> dict[str, Any]:
        name, parameter = random.choice(list(_TOOLS.items()))
        arguments = json.dumps({parameter: words(2), "limit": random.randrange(99)}, separators=separators)
        id = "".join(random.choices(ascii_letters + digits, k=9))
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    messages: list[dict[str, Any]] = [{"role": "system", "content": words(30)}, {"role": "user", "content": words(15)}]
    for step in range(calls // parallel):
        if talks and step % 5 == 4:
            messages += [{"role": "assistant", "content": words(12)}, {"role": "user", "content": words(8)}]
        made = [call() for _ in range(parallel)]
        messages.append({"role": "assistant", "content": words(6) if talks else None, "tool_calls": made})
        messages += [{"role": "tool", "tool_call_id": each["id"], "content": output()} for each in made]
    return {"messages": messages, "tools": [_tool(name, parameter) for name, parameter in _TOOLS.items()]}


def _tool(name: str, parameter: str) -> dict[str, Any]:
    properties = {parameter: {"type": "string", "description": f"The {parameter}."}, "limit": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": [parameter]}
    return {"type": "function", "function": {"name": name, "description": "Does as named.", "parameters": schema}}


LOOPS = {
    "63 short calls": tool_loop(63),
    "4 at a time": tool_loop(80, parallel=4),
    "JSON results": tool_loop(50, result="json"),
    "Code results": tool_loop(40, result="code"),
    "With talk between": tool_loop(60, parallel=2, talks=True),
}

# One model for each renderer.
RENDERERS = {
    "open-mistral-nemo": "mistral v3",
    "mistral-small-2503": "mistral v7",
    "mistral-small-2506": "mistral v11",
    "mistral-large-2512": "mistral v13",
    "deepseek-v4-pro": "deepseek v4",
    "deepseek-v4.1-flash": "deepseek v4.1",
    "gpt-oss-120b": "harmony",
}


def can_render(model: str, loop: str) -> bool:
    """Mistral's v3 refuses a message that holds both text and calls."""
    return (RENDERERS[model], loop) != ("mistral v3", "With talk between")
