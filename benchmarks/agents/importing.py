"""How the CPU time of an import grows with a session's length: `python -m benchmarks.agents.importing`."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from click.testing import CliRunner

from benchmarks.simulation.texts import prose
from benchmarks.tables import table
from tokensvc.cli import main as tokensvc

Rows = Iterator[dict[str, Any]]

_SHORT, _LONG = 200, 2_000


def _steps(turns: int) -> Iterator[tuple[int, int, str, int]]:
    """Each step's number, its time, its tool's output and its prompt's size."""
    return ((n, 1_790_000_000 + n, prose(Random(f"{turns} {n}"), 400), 9000 + 120 * n) for n in range(turns))


def _claude_code(turns: int) -> Rows:
    for n, at, text, size in _steps(turns):
        asked = [{"type": "tool_result", "tool_use_id": f"t{n - 1}", "content": text}] if n else text
        reply: dict[str, Any] = {"id": f"m{n}", "model": "claude-sonnet-4-5", "usage": {"input_tokens": size}}
        reply["content"] = [{"type": "tool_use", "id": f"t{n}", "name": "Read", "input": {}}]
        row = {"sessionId": "s", "timestamp": at}
        yield {**row, "type": "user", "uuid": f"q{n}", "parentUuid": f"a{n - 1}", "message": {"content": asked}}
        yield {**row, "type": "assistant", "uuid": f"a{n}", "parentUuid": f"q{n}", "message": reply}


def _codex(turns: int) -> Rows:
    yield {"type": "session_meta", "payload": {"id": "s"}}
    for _, at, text, size in _steps(turns):
        yield {"type": "response_item", "payload": {"role": "user", "content": text}}
        yield {"type": "response_item", "payload": {"role": "assistant", "content": "Done."}}
        usage = {"model": "gpt-5.5", "usage": {"input_tokens": size}}
        yield {"type": "token_usage_record", "timestamp": at, "payload": usage}


def _gemini_cli(turns: int) -> Rows:
    yield {"sessionId": "s", "projectHash": "p"}
    for n, at, text, size in _steps(turns):
        yield {"id": f"q{n}", "type": "user", "content": text}
        reply = {"model": "gemini-2.5-pro", "tokens": {"input": size}, "timestamp": at}
        yield {"id": f"a{n}", "type": "gemini", "content": "Done.", **reply}


def _seconds(session: Callable[[int], Rows], turns: int) -> list[float]:
    """Of the first import, and of a second."""
    seconds = []
    with TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        log.write_text("\n".join(map(json.dumps, session(turns))), "utf-8")
        for _ in range(2):
            started = time.process_time()
            result = CliRunner().invoke(tokensvc, ["import", "--database", f"{folder}/db", str(log)])
            seconds.append(time.process_time() - started)
            if result.exit_code or f"Read {turns:,} calls" not in result.output:
                raise RuntimeError(result.output) from result.exception
    return seconds


def main() -> None:
    rows = []
    for name, session in {"Claude Code": _claude_code, "Codex": _codex, "Gemini CLI": _gemini_cli}.items():
        _seconds(session, 2)  # loads the tokenizer
        (short, _), (long, again) = _seconds(session, _SHORT), _seconds(session, _LONG)
        rows.append((name, f"{long:.1f} s", f"{long / short:.1f}", f"{again / long:.2f}"))
    print(table(("Session", f"{_LONG:,} turns", f"÷ {_SHORT} turns", "Again ÷ first"), rows))


if __name__ == "__main__":
    main()
