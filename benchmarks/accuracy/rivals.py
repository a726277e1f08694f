"""What people use instead: characters ÷ 4, LiteLLM, and LiteLLM times a moving-average ratio."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.environments import LITELLM_OFFLINE, litellm_programs
from benchmarks.recordings import Record, is_scored

RIVALS = ("Characters ÷ 4", "LiteLLM", "LiteLLM × moving average")
AVERAGE_WEIGHT = 0.2
_FORMATS = ("openai-chat", "anthropic")

# Each record's id gives one estimate for each rival.
RivalEstimates = dict[str, tuple[float, float, float]]


def rival_estimates(records: list[Record]) -> RivalEstimates:
    """For the scored records that LiteLLM can count. The ratio is kept per route, and learns from scored records
    alone, because tiny and uncountable ones would spoil it."""
    records = [record for record in records if is_scored(record) and record["format"] in _FORMATS]
    run = subprocess.run(
        [litellm_programs() / "python", "-P", Path(__file__).with_name("litellm_counts.py")],
        input=json.dumps(records),
        env=os.environ | LITELLM_OFFLINE,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    estimates: RivalEstimates = {}
    ratios: dict[tuple[str, str], float] = {}
    for record, count in zip(records, json.loads(run.stdout.splitlines()[-1]), strict=True):
        if count:
            route = record["provider"], record["model"]
            characters = sum(map(len, _texts([record["request"].get(key) for key in ("system", "messages")])))
            characters += len(json.dumps(tools)) if (tools := record["request"].get("tools")) else 0
            estimates[record["id"]] = characters / 4, count, count * ratios.get(route, 1.0)
            seen = record["prompt_tokens"] / count
            ratios[route] = ratios.get(route, seen) * (1 - AVERAGE_WEIGHT) + seen * AVERAGE_WEIGHT
    return estimates


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _texts(child)
