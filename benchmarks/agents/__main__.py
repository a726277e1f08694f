"""Tasks finished, refusals and cache breaks of real agents. Start it with `.ci/agents benchmark`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, get_args

from benchmarks.agents.gateway import Gateway, Task, Wording
from benchmarks.agents.programs import PROGRAMS, Home, Program
from benchmarks.tables import DOCS, fill_in, table

_WAYS = {"Without tokensvc": None, "First run": (), "Second run": ()}


class Run(NamedTuple):
    finished: bool
    refusals: int
    cache_breaks: int


def _runs(program: Program, wording: Wording) -> list[Run]:
    """One for each way, in order, on one machine."""
    runs = []
    with TemporaryDirectory() as folder, Gateway(Task(wording=wording)) as gateway:
        home = Home(Path(folder), gateway)
        home.write(program.files(gateway.url))
        for options in _WAYS.values():
            runs.append(Run(home.run(program.command, options).finished, gateway.refusals, gateway.cache_breaks))
    return runs


def main() -> None:
    rows = []
    for name, program in PROGRAMS.items():
        by_wording = [_runs(program, wording) for wording in get_args(Wording)]
        for index, way in enumerate(_WAYS):
            runs = [each[index] for each in by_wording]
            finished = f"{sum(run.finished for run in runs)} of {len(runs)}"
            refusals, breaks = (", ".join(str(run[field]) for run in runs) for field in (1, 2))
            rows.append(("" if index else name, way, finished, refusals, breaks))
    packages = json.loads((DOCS.parent / "tests/agents/package.json").read_text("utf-8"))["dependencies"]
    versions = ", ".join(f"`{name}` {version}" for name, version in packages.items())
    text = table(("Agent", "Run", "Tasks finished", "Refusals", "Cache breaks"), rows)
    print(text)
    fill_in(DOCS / "agents.md", {"agents": f"{text}\n\nThe agents were {versions}."})


if __name__ == "__main__":
    main()
