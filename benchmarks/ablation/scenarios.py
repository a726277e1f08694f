"""Simulated conditions that no recording has. Each is played on several routes, with a seed for each."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from random import Random
from typing import Any

from benchmarks.ablation.calls import Call, Sampler
from benchmarks.simulation import texts
from benchmarks.simulation.conversations import Conversation, Request, mixed_traffic
from benchmarks.simulation.gateway import Gateway
from tokensvc.calibration.observations import Report
from tokensvc.storage.routes import RouteKey

SEEDS = 8
Fault = Callable[[list[int]], float]  # what a caller reports, given its conversation's true sizes so far
_FAULTS: tuple[Fault, ...] = (
    sum,
    lambda sizes: sizes[-1] - (sizes[-2] if len(sizes) > 1 else 1000),  # only the uncached tokens
    lambda sizes: 1.35 * sizes[-1] + 900,
    lambda sizes: 0.8 * sizes[-1] - 400,
)


class Play:
    """One route behind a simulated gateway, and the calls that it has had."""

    def __init__(self, seed: int, model: str, gateway: Gateway, label: str = "simulated") -> None:
        self.seed, self.gateway, self.random = seed, gateway, Random(seed)
        self.calls: list[Call] = []
        self._route, self._sampler = RouteKey(f"{label}-{seed}", model), Sampler()

    def call(self, request: Request, client: str = "", reported: float | None = None, scored: bool = True) -> None:
        size = self.gateway.size(request)
        self._add(request, client, size if reported is None else round(reported), size if scored else None)

    def count(self, request: Request, client: str = "") -> None:
        self._add(request, client, None, self.gateway.size(request))

    def unseen(self, turns: int) -> Request:
        return Conversation(self.random.getrandbits(32)).after(turns)

    def agent(self, client: str, fault: Fault | None = None, turns: range = range(4, 14)) -> Iterator[None]:
        """Makes one unscored call at each step, in one conversation after another."""
        while True:
            sizes = []
            conversation = Conversation(self.random.getrandbits(32), turn_characters=5000)
            for request in conversation.requests(self.random.choice(turns)):
                sizes.append(self.gateway.size(request))
                self.call(request, client, fault(sizes) if fault else None, scored=False)
                yield

    def _add(self, request: Request, client: str, reported: int | None, true_size: int | None) -> None:
        sample, _ = self._sampler.sample(self._route, {"request": request})
        self.calls.append(Call(self._route, Report(0, sample, client, None, reported), true_size))


def _run(agent: Iterator[None], calls: int) -> None:
    for _ in range(calls):
        next(agent)


def _steady(play: Play, garbage_share: float = 0.0) -> None:
    for number, request in enumerate(islice(mixed_traffic(play.seed), 120)):
        spoiler = play.random.choice([2.0, play.random.uniform(0.1, 0.8)])
        is_garbage = play.random.random() < garbage_share
        play.call(request, reported=spoiler * play.gateway.size(request) if is_garbage else None, scored=False)
        if number >= 20 and number % 10 == 0:
            play.count(play.unseen(play.random.choice([1, 30])))


def _drift(play: Play, changed: Gateway) -> None:
    traffic = mixed_traffic(play.seed)
    old = list(islice(traffic, 60))
    for request in old:
        play.call(request, scored=False)
    play.gateway = changed
    for request in islice(traffic, 8):
        play.call(request, scored=False)
    for request in old[::6]:
        play.count(request)
    for request in islice(traffic, 10):
        play.call(request)


def _drift_between_conversations(play: Play) -> None:
    agent = play.agent("", turns=range(1, 5))
    _run(agent, 40)
    play.gateway = replace(play.gateway, hidden_tokens=play.gateway.hidden_tokens + 2500)
    _run(agent, 12)
    for _ in range(28):
        next(agent)
        play.count(play.unseen(0))


def _faulty_caller(play: Play, named: bool) -> None:
    good = [play.agent(f"good {number}" * named) for number in range(4)]
    bad = play.agent("bad" * named, _FAULTS[play.seed % len(_FAULTS)])
    for agent in good * 6:
        next(agent)
    burst = 12 if play.seed // len(_FAULTS) % 2 else 1
    for number in range(96 // burst):
        _run(bad if play.random.random() < 1 / 3 else play.random.choice(good), burst)
        if burst > 1 or number % 6 == 0:
            for turns in (0, 15):
                play.count(play.unseen(turns), "newcomer" * named)


def _faulty_single_calls(play: Play) -> None:
    """No conversation has a second turn, so nothing tells one unnamed caller from another."""
    for number in range(90):
        request = _question(texts.prose(play.random, play.random.randrange(2000, 35_000)))
        times = play.random.uniform(1.8, 3) if number % 3 == 2 else 1
        play.call(request, reported=times * play.gateway.size(request), scored=False)
        if number >= 20 and number % 10 == 0:
            play.count(_question(texts.prose(play.random, play.random.choice([5000, 200_000]))))


def _long_prompt_after_few_reports(play: Play) -> None:
    for request in islice(mixed_traffic(play.seed), 20):
        play.call(request, scored=False)
    for _ in range(3):
        play.count(play.unseen(30))


def _mended_caller(play: Play) -> None:
    _run(play.agent("only", _FAULTS[play.seed % len(_FAULTS)]), 60 if play.seed // len(_FAULTS) % 2 else 8)
    _run(play.agent("only"), 10)
    for turns in (0, 15):
        play.count(play.unseen(turns), "only")


def _two_backends(play: Play) -> None:
    first = play.gateway
    second = replace(first, hidden_tokens=3300) if play.seed % 2 else replace(first, factor=1.15 * first.factor)
    share = 0.5 if play.seed // 2 % 2 else 0.1
    for request in islice(mixed_traffic(play.seed), 200):
        play.gateway = second if play.random.random() < share else first
        play.call(request)


def _own_prompts(play: Play) -> None:
    """Each client's calls pass through a proxy of its own, which adds its own prompt."""
    for number in range(30):
        play.gateway = replace(play.gateway, hidden_tokens=1000 * (number % 3))
        play.call(play.unseen(0), f"client {number % 3}", scored=number >= 3)


def _rewritten_reminder(play: Play) -> None:
    for hidden_tokens in (3000, 9000, 6000):
        play.gateway = replace(play.gateway, hidden_tokens=hidden_tokens)
        conversation = Conversation(play.random.getrandbits(32))
        opening = conversation.messages[0]["content"]
        for turn in range(8):
            conversation.messages[0] = {"role": "user", "content": f"{opening} It is {turn} o'clock."}
            play.call(conversation.after(1), scored=turn > 0)


def _cut_prompts(play: Play) -> None:
    """The server keeps the last 4,096 tokens."""
    for number in range(16):
        request = _question(texts.prose(play.random, play.random.randrange(2000, 30_000)))
        play.call(request, reported=min(play.gateway.size(request), 4096), scored=False)
        if number >= 4:
            play.count(request)


def _other_scripts(play: Play) -> None:
    writers: list[Callable[[Random, int], str]] = [texts.prose]
    writers += (partial(texts.in_language, language) for language in ("ru_RU", "zh_CN"))
    for write in play.random.sample(writers * 4, 12):
        play.call(_question(write(play.random, play.random.randrange(300, 6000))), scored=False)
    for write in writers * 3:
        play.count(_question(write(play.random, play.random.randrange(1000, 15_000))))


def _question(text: str) -> Request:
    return {"messages": [{"role": "user", "content": text}]}


def simulated_calls(tokenizer: str, other_tokenizer: str, small_tokenizer: str) -> dict[str, list[Call]]:
    """The service is told of none of the three tokenizers."""
    unknown = partial(Play, model="house-model")
    stand_in = partial(unknown, gateway=Gateway(tokenizer, hidden_tokens=1500))
    known = partial(Play, model="gpt-4o", gateway=Gateway("o200k_base", hidden_tokens=800, factor=1.1))

    def drift(**changes: Any) -> Callable[[Play], None]:
        return partial(_drift, changed=replace(Gateway(tokenizer, hidden_tokens=1500), **changes))

    scenarios: dict[str, tuple[Callable[[int], Play], Callable[[Play], None]]] = {
        "Steady": (stand_in, _steady),
        "One report in ten is garbage": (stand_in, partial(_steady, garbage_share=0.1)),
        "Thrifty tokenizer": (partial(Play, model="gpt-4o", gateway=Gateway("o200k_base", factor=0.6)), _steady),
        "A misleading name": (partial(stand_in, model="gpt-4o"), _long_prompt_after_few_reports),
        "Other scripts": (partial(unknown, gateway=Gateway(small_tokenizer, hidden_tokens=20)), _other_scripts),
        "Ollama cuts prompts": (partial(unknown, gateway=Gateway(tokenizer), label="ollama"), _cut_prompts),
        "Drift: a longer prompt": (stand_in, drift(hidden_tokens=4500)),
        "Drift: no more prompt": (stand_in, drift(hidden_tokens=0)),
        "Drift: a tenth more": (stand_in, drift(factor=1.1)),
        "Drift: another tokenizer": (stand_in, drift(tokenizer=other_tokenizer)),
        "Drift between short conversations": (stand_in, _drift_between_conversations),
        "Faulty client": (known, partial(_faulty_caller, named=True)),
        "Faulty unnamed caller": (known, partial(_faulty_caller, named=False)),
        "Faulty unnamed caller, single calls": (known, _faulty_single_calls),
        "Mended client": (known, _mended_caller),
        "Two backends": (known, _two_backends),
        "A prompt for each client": (known, _own_prompts),
        "Rewritten reminder": (known, _rewritten_reminder),
    }
    calls: dict[str, list[Call]] = {name: [] for name in scenarios}
    for name, (begin, script) in scenarios.items():
        for play in map(begin, range(SEEDS)):
            script(play)
            calls[name] += play.calls
    return calls
