"""Agents that summarize only when their counter says that the prompt does not fit, or the gateway refuses it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Protocol

from benchmarks.accuracy.rivals import AVERAGE_WEIGHT
from benchmarks.simulation.conversations import Conversation, Request
from benchmarks.simulation.gateway import Gateway, Reply
from tokensvc import TokenService

CONVERSATIONS_PER_ROUTE = 40
EARLY_BELOW = 0.95
_RESERVED_OUTPUT = 4096
_TURNS = 90
_count_o200k = Gateway("o200k_base").count_text


@dataclass(frozen=True)
class Setting:
    """`declared` is the limit that the agent is told of."""

    name: str
    limit: int
    wording: str
    declared: int = 200_000


SETTINGS = (
    Setting("stated size and limit", 200_000, "anthropic"),
    Setting("no numbers in the error", 200_000, "bedrock"),
    Setting("lower limit than declared", 168_000, "copilot"),
    Setting("window shared with output", 200_000, "openai"),
    Setting("smaller window, size as a lower bound", 131_072, "vllm"),
)
# Nothing says where this limit lies, so it can only be found by running into it.
BLIND_SETTING = Setting("lower limit than declared, no numbers", 131_072, "bedrock")


class Counter(Protocol):
    def fits(self, request: Request) -> bool: ...

    def hear(self, request: Request, reply: Reply) -> None: ...


class Uncorrected:
    """o200k over the text, the calls and the tool schemas, with 4 tokens a message."""

    def __init__(self, setting: Setting) -> None:
        self._room = setting.declared - _RESERVED_OUTPUT
        self.ratio = 1.0

    def count(self, request: Request) -> int:
        texts = [m["content"] + json.dumps(m.get("tool_calls", "")) for m in request["messages"]]
        return sum(_count_o200k(text) + 4 for text in [*texts, json.dumps(request["tools"])])

    def fits(self, request: Request) -> bool:
        return self.count(request) * self.ratio <= self._room

    def hear(self, request: Request, reply: Reply) -> None:
        """Learns nothing."""


class FixedAfterErrors(Uncorrected):
    def hear(self, request: Request, reply: Reply) -> None:
        if reply.error:
            self.ratio = 1.5


class MovingAverage(Uncorrected):
    def hear(self, request: Request, reply: Reply) -> None:
        if reply.usage:
            self.ratio += AVERAGE_WEIGHT * (reply.usage["prompt_tokens"] / self.count(request) - self.ratio)


class Calibrated:
    def __init__(self, service: TokenService, setting: Setting) -> None:
        self._service, self._gateway = service, setting.name
        service.override_model("house-model", self._gateway, max_input_tokens=setting.declared)

    def fits(self, request: Request) -> bool:
        return bool(self._service.count(model="house-model", gateway=self._gateway, request=request).fits)

    def hear(self, request: Request, reply: Reply) -> None:
        if reply.error:
            self._service.report_error(model="house-model", gateway=self._gateway, request=request, error=reply.error)
        else:
            self._service.report_usage(model="house-model", gateway=self._gateway, request=request, usage=reply.usage)


@dataclass
class Outcomes:
    refusals: int = 0
    summaries: int = 0
    early_summaries: int = 0


def counters(service: TokenService) -> dict[str, Callable[[Setting], Counter]]:
    return {
        "tokensvc": partial(Calibrated, service),
        "No correction": Uncorrected,
        "×1.5 after an error": FixedAfterErrors,
        "Moving-average ratio": MovingAverage,
    }


def play(counter: Counter, setting: Setting, tokenizer: str) -> Outcomes:
    gateway = Gateway(tokenizer, hidden_tokens=1500, limit=setting.limit, wording=setting.wording)
    tally = Outcomes()
    for number in range(CONVERSATIONS_PER_ROUTE):
        conversation = Conversation(Random(f"{setting.name} {number}").getrandbits(32), agent=number % 2)
        for _ in range(_TURNS):
            request = conversation.after(1) | {"max_tokens": _RESERVED_OUTPUT}
            if counter.fits(request):
                reply = gateway.send(request)
                counter.hear(request, reply)
                if reply.usage:
                    continue
                tally.refusals += 1
            tally.summaries += 1
            tally.early_summaries += gateway.size(request) < EARLY_BELOW * gateway.room(request)
            conversation.summarize()
    return tally
