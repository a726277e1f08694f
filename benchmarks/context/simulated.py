"""A simulated coding conversation, run through a context policy against a simulated gateway."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from benchmarks.simulation import texts
from benchmarks.simulation.conversations import agent_tools
from benchmarks.simulation.gateway import Gateway
from tokensvc import TokenService
from tokensvc.schemas.fields import Policy

Message = dict[str, Any]

_MODEL = "gpt-4o"
_RESERVED_OUTPUT = 4096
_FILES = 60
_ATTEMPTS = 4


@dataclass(frozen=True)
class Scene:
    name: str
    gateway: Gateway
    native_tools: bool  # otherwise tools are called in text, as Cline does


SCENES = (
    Scene("200k, text tools", Gateway("o200k_base", limit=200_000), native_tools=False),
    Scene("128k, 25k hidden", Gateway("o200k_base", hidden_tokens=25_000, limit=128_000, wording="openai"), True),
    Scene("64k, counts x1.3", Gateway("cl100k_base", factor=1.3, limit=64_000, wording="bedrock"), True),
)


@dataclass
class Run:
    refusals: int = 0
    dedupes: int = 0
    cuts: int = 0
    cache_breaks: int = 0
    # One entry for each call that succeeded.
    window_used: list[float] = field(default_factory=list)
    messages_kept: list[int] = field(default_factory=list)


def exchanges(random: Random, native_tools: bool) -> Iterator[list[Message]]:
    """Half the turns read a file, some files far more often than others. The rest run a command."""
    sizes = [min(int(random.lognormvariate(8.7, 0.9)), 60_000) for _ in range(_FILES)]
    while True:
        if random.random() < 0.5:
            [number] = random.choices(range(_FILES), [1 / (rank + 3) for rank in range(_FILES)])
            tool, argument, target = "read_file", "path", f"src/module_{number}.py"
            output = texts.code(Random(number), sizes[number])
        else:
            tool, argument, target = "run_command", "command", f"pytest -k case_{random.randrange(1000)}"
            output = random.choice([texts.logs, texts.json_records])(random, int(random.expovariate(1 / 2500)) + 40)
        remark = texts.prose(random, random.randrange(80, 600))
        if native_tools:
            function = {"name": tool, "arguments": json.dumps({argument: target})}
            call = {"id": f"call_{random.getrandbits(64):016x}", "type": "function", "function": function}
            yield [
                {"role": "assistant", "content": remark, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": call["id"], "content": output},
            ]
        else:
            blocks = [{"type": "text", "text": text} for text in (f"[{tool} for '{target}'] Result:", output)]
            yield [
                {"role": "assistant", "content": f"{remark}\n<{tool}><{argument}>{target}</{argument}></{tool}>"},
                {"role": "user", "content": blocks},
            ]


def run(scene: Scene, policy: Policy, turns: int, seed: int) -> Run:
    """Each turn: ask for the context, send it, and report the usage or the error. A refused turn is tried again."""
    random, gateway, result = Random(seed), scene.gateway, Run()
    settings = {"model": _MODEL, "max_tokens": _RESERVED_OUTPUT, "tools": agent_tools(random)}
    history: list[Message] = [
        {"role": "system", "content": texts.prose(random, 6000)},
        {"role": "user", "content": texts.prose(random, 600)},
    ]
    usage: object = None
    cached: list[Message] = []
    with TokenService(":memory:") as service:
        for _, exchange in zip(range(turns), exchanges(random, scene.native_tools), strict=False):
            for _ in range(_ATTEMPTS):
                whole = {**settings, "messages": history}
                plan = service.plan_context(
                    "c", policy=policy, request=whole, usage=usage, context_window=gateway.limit
                )
                result.dedupes += plan.action == "dedupe"
                result.cuts += plan.action == "truncate"
                assert isinstance(plan.request, dict)
                reply = gateway.send(plan.request)
                if reply.usage is None:
                    result.refusals += 1
                    service.report_error(request=plan.request, error=reply.error)
                    continue
                usage, sent = reply.usage, plan.request["messages"]
                service.report_usage(request=plan.request, usage=usage)
                result.cache_breaks += sent[: len(cached)] != cached
                cached = sent
                result.window_used.append(reply.usage["prompt_tokens"] / gateway.limit)
                result.messages_kept.append(len(sent) - 1)
                break
            history = history + exchange
    return result
