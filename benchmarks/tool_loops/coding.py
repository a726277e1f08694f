"""Simulated sessions of a coding agent, in OpenAI's chat format. Code and English are from Python's own library."""

import json
import sysconfig
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from random import Random
from typing import Any

_FILES = ("argparse", "shutil", "tarfile", "smtplib", "ipaddress", "difflib", "configparser", "dataclasses")
_SENTENCES = [
    sentence
    for text in topics.values()
    for paragraph in text.split("\n\n")
    if paragraph[:1].isalpha() and len(sentence := " ".join(paragraph.split())) > 80 and "==" not in sentence
]

Step = tuple[str, dict[str, Any], str]  # a tool's name, its arguments and its result


def _excerpt(random: Random, length: int) -> tuple[str, int, list[str]]:
    name = f"{random.choice(_FILES)}.py"
    lines = Path(sysconfig.get_path("stdlib"), name).read_text(encoding="utf-8").splitlines()
    start = random.randrange(len(lines) - length)
    return f"/home/dev/project/src/{name}", start + 1, lines[start : start + length]


def _read(random: Random) -> Step:
    path, first, lines = _excerpt(random, 80)
    numbered = "".join(f"{number}\t{line}\n" for number, line in enumerate(lines, first))
    return "read_file", {"file_path": path, "offset": first, "limit": len(lines)}, numbered


def _edit(random: Random) -> Step:
    path, _, lines = _excerpt(random, 14)
    texts = {"old_string": "\n".join(lines[:8]), "new_string": "\n".join(lines[4:])}
    return "edit_file", {"file_path": path, **texts, "replace_all": False}, f"The file {path} has been updated."


def _plan(random: Random) -> Step:
    todos = [{"content": random.choice(_SENTENCES)[:60], "status": "pending"} for _ in range(3)]
    return "write_todos", {"todos": todos}, "The list was saved."


def _session(steps: list[Callable[[Random], Step]], reasons: bool = False) -> dict[str, Any]:
    """With `reasons`, each reply has its reasoning, and the user speaks again half way."""
    random = Random(len(steps))

    def english(paragraphs: int) -> str:
        return "\n\n".join(random.choices(_SENTENCES, k=paragraphs))

    def reply(**fields: Any) -> dict[str, Any]:
        return {"role": "assistant", **fields, **({"reasoning_content": english(2)} if reasons else {})}

    messages = [{"role": "system", "content": english(12)}, {"role": "user", "content": english(1)}]
    for place, step in enumerate(steps):
        if reasons and place == len(steps) // 2:
            messages += [reply(content=english(1)), {"role": "user", "content": english(1)}]
        name, arguments, result = step(random)
        id, function = f"call_{random.getrandbits(64):x}", {"name": name, "arguments": json.dumps(arguments)}
        messages.append(reply(content=None, tool_calls=[{"id": id, "type": "function", "function": function}]))
        messages.append({"role": "tool", "tool_call_id": id, "content": result})

    def field(kind: str, **more: Any) -> dict[str, Any]:
        return {"type": kind, "description": english(1)[:70], **more}

    def record(**fields: Any) -> dict[str, Any]:
        return {"type": "object", "properties": fields, "required": list(fields)[:1], "additionalProperties": False}

    text, todo = field("string"), record(content=field("string"), status=field("string", enum=["pending", "done"]))
    schemas = {
        "read_file": record(file_path=text, offset=field("integer", minimum=1), limit=field("integer", default=2000)),
        "edit_file": record(file_path=text, old_string=text, new_string=text, replace_all=field("boolean")),
        "write_todos": record(todos=field("array", items=todo)),
        "run_command": record(command=text, timeout=field("number")),
    }
    functions = [{"name": name, "description": english(2), "parameters": each} for name, each in schemas.items()]
    return {"messages": messages, "tools": [{"type": "function", "function": each} for each in functions]}


SESSIONS = {
    "30 file reads": _session([_read] * 30),
    "Edits": _session([_plan, _edit, _edit, _edit] * 6),
    "Reasoning": _session([_read, _edit, _plan, _edit] * 4, reasons=True),
}
