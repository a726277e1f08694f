"""The three servers, each with one worker on loopback."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import psutil

from benchmarks.environments import LITELLM_OFFLINE, litellm_programs
from benchmarks.ports import free_port
from benchmarks.speed.load import KEY, http_post, seconds_for

GPT, CLAUDE, OPEN_MODEL = "gpt-4o", "claude-sonnet-4-5", "glm-4.7"
LITELLM_PATH = "/utils/token_counter"
_FIRST_COUNT = http_post("/count", {"model": GPT, "text": "hello"})
_MAX_START_LENGTH = 180


@dataclass(frozen=True)
class Running:
    port: int
    seconds_to_first_count: float
    process: psutil.Process

    @property
    def megabytes(self) -> float:
        return float(sum(each.memory_info().rss for each in [self.process, *self.process.children(True)]) / 1e6)


def tokensvc(database: Path | str, *options: str) -> AbstractAsyncContextManager[Running]:
    command = [sys.executable, "-m", "tokensvc", "serve", "--database", str(database), *options, "--port"]
    return _running(command, _FIRST_COUNT)


def bare() -> AbstractAsyncContextManager[Running]:
    return _running([sys.executable, "-m", "benchmarks.speed.bare"], _FIRST_COUNT)


def litellm(folder: Path, upstream_port: int | None = None) -> AbstractAsyncContextManager[Running]:
    upstream = {"api_key": "unused", "api_base": f"http://127.0.0.1:{upstream_port or free_port()}"}
    models = [
        {"model_name": model, "litellm_params": {"model": f"{provider}/{model}", **upstream}}
        for provider, model in (("openai", GPT), ("anthropic", CLAUDE), ("openai", OPEN_MODEL))
    ]
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": KEY}}))
    command = [str(litellm_programs() / "litellm"), "--config", str(config), "--host", "127.0.0.1", "--port"]
    return _running(command, http_post(LITELLM_PATH, {"model": GPT, "prompt": "hello"}))


def environment() -> dict[str, str]:
    """Python must be free to keep its compiled modules, as it is on a user's machine."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("TOKENSVC_", "PYTHONDONTWRITE"))}


@asynccontextmanager
async def _running(command: Sequence[str], first_count: bytes) -> AsyncIterator[Running]:
    """`command` lacks only its port number."""
    port, started = free_port(), perf_counter()
    process = subprocess.Popen(
        [*command, str(port)], env=environment() | LITELLM_OFFLINE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        while True:
            try:
                await seconds_for(port, first_count)
                break
            except ConnectionError:
                if process.poll() is not None or perf_counter() > started + _MAX_START_LENGTH:
                    raise RuntimeError(f"{command} did not start") from None
                await asyncio.sleep(0.01)
        yield Running(port, perf_counter() - started, psutil.Process(process.pid))
    finally:
        process.terminate()
        process.wait()
