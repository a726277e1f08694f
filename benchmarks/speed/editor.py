"""An editor's first render, through the TypeScript client. It needs Node."""

import subprocess
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from benchmarks.speed.ratios import Ratio, in_turns, ratio
from benchmarks.speed.servers import CLAUDE, GPT, Running
from benchmarks.speed.workloads import distinct_words

_WORDS = 400
_SCRIPT = Path(__file__).with_name("first_render.mjs")


async def first_render(ours: Running, bare: Running) -> AsyncIterator[Ratio]:
    """Each render is a new process, so the client has nothing cached."""
    subprocess.run(["make", "--silent", "client"], cwd=Path(__file__).parents[2], check=True)

    async def milliseconds(server: Running, model: str, round: int) -> float:
        command = ["node", str(_SCRIPT), f"http://127.0.0.1:{server.port}", model, *distinct_words(round, _WORDS)]
        return float(subprocess.check_output(command))

    for model in (GPT, CLAUDE):
        mine, floor = await in_turns(partial(milliseconds, ours, model), partial(milliseconds, bare, model))
        name = f"An editor's first render, {_WORDS} one-word counts, {model}: our time ÷ the bare endpoint's"
        yield ratio(name, mine, floor, "ms")
