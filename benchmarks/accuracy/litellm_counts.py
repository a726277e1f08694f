"""Runs in LiteLLM's environment: a JSON list of records in, a JSON list of its counts out, null where it fails."""

import json
import sys
from importlib import import_module
from typing import Any


def count(record: dict[str, Any]) -> int | None:
    request = record["request"]
    system = [{"role": "system", "content": request["system"]}] if request.get("system") else []
    try:
        tokens = import_module("litellm").token_counter(
            model=record["model"],
            messages=[*system, *request["messages"]],
            tools=request.get("tools"),
            tool_choice=request.get("tool_choice"),
        )
    except Exception:
        return None
    return int(tokens)


if __name__ == "__main__":
    print(json.dumps([count(record) for record in json.load(sys.stdin)]))
