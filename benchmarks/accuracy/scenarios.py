"""Conditions that no recording has, each played against the simulated gateway."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from statistics import fmean

from benchmarks.simulation import texts
from benchmarks.simulation.conversations import Conversation, Request, mixed_traffic
from benchmarks.simulation.gateway import Gateway
from tokensvc import TokenService

# The first is unknown to the catalog. The second misleads it: the service believes that it has the right tokenizer.
MODELS = ("house-model", "gpt-4o")
FULL_SIZE = 200_000
_REPEATS = 10

Row = tuple[str, str]  # what was measured, and the figure


class Route:
    """A model behind a simulated gateway, seen by a service with an empty database."""

    def __init__(self, service: TokenService, model: str, gateway: Gateway, label: str) -> None:
        self.service, self.model, self.gateway, self.label = service, model, gateway, label

    def error(self, request: Request) -> float:
        estimate = self.service.count(model=self.model, gateway=self.label, request=request).estimate
        return abs(estimate / self.gateway.size(request) - 1)

    def report(self, request: Request, size: int | None = None) -> None:
        size = self.gateway.size(request) if size is None else size
        self.service.report_usage(model=self.model, gateway=self.label, request=request, prompt_tokens=size)

    def call(self, request: Request) -> float:
        error = self.error(request)
        self.report(request)
        return error

    def train(self, reports: int, seed: int = 0) -> list[float]:
        return [self.call(request) for request in islice(mixed_traffic(seed), reports)]

    @property
    def drifted_at(self) -> int | None:
        drift = self.service.get_calibration(self.model, self.label).drift
        return drift.at if drift else None


class Scenarios:
    def __init__(self, service: TokenService, tokenizer: str) -> None:
        self._service = service
        self._gateway = Gateway(tokenizer, hidden_tokens=1500)
        self._routes = 0

    def run(self) -> Iterator[Row]:
        for scenario in (self.next_turn, self.unseen_prompt, self.steady):
            for model in MODELS:
                for name, figure in scenario(model):
                    yield f"{name} (`{model}`)", figure
        for on_right_tokenizer in (self.hidden_prompt, self.true_factor, self.tiny_reports, self.exact_route):
            yield from on_right_tokenizer()

    def next_turn(self, model: str) -> Iterator[Row]:
        for rewrites_system, name in ((False, "Next turn"), (True, "Next turn, system text rewritten every turn")):
            errors: list[float] = []
            for seed in range(_REPEATS):
                route, conversation = self._route(model), Conversation(seed, seed, rewrites_system=rewrites_system)
                route.report(conversation.request())
                while route.gateway.size(request := conversation.after(1)) <= FULL_SIZE:
                    errors.append(route.call(request))
            yield f"{name}: mean error", f"{fmean(errors):.2%}"

    def unseen_prompt(self, model: str) -> Iterator[Row]:
        errors = []
        for seed in range(_REPEATS):
            route = self._route(model)
            route.train(20, seed)
            errors += [route.error(request) for request in _long_prompts(seed, 4)]
        yield "Unseen long prompt after 20 reports: mean error", f"{fmean(errors):.2%}"

    def steady(self, model: str) -> Iterator[Row]:
        flags = 0
        for seed in range(3):
            route = self._route(model)
            for request in islice(mixed_traffic(seed), 1000):
                route.report(request)
            flags += route.drifted_at is not None
        yield "Steady gateway: runs of 1,000 reports with a flag", f"{flags} of 3"

    def hidden_prompt(self) -> Iterator[Row]:
        """The template has an overhead of its own, so compare with a gateway that hides nothing."""
        offsets = []
        for hidden_tokens in (0, 25_000):
            route = self._route("gpt-4o", Gateway("o200k_base", hidden_tokens))
            route.train(20)
            offsets.append(self._service.get_calibration(route.model, route.label).offset)
        yield "25,000 hidden tokens: learned offset", f"{offsets[1]:,}, against {offsets[0]:,} without them"
        words = texts.prose(Random(0), 20_000).split()
        total = self._service.count_batch(model=route.model, gateway=route.label, items=list(words)).total
        error = abs(total / sum(map(route.gateway.count_text, words)) - 1)
        yield "25,000 hidden tokens: error of a sum of one-word fragments", f"{error:.2%}"

    def true_factor(self) -> Iterator[Row]:
        route = self._route("gpt-4o", Gateway("o200k_base", factor=1.3))
        route.train(20)
        factor = self._service.get_calibration(route.model, route.label).factor
        yield "A true factor of 1.3: learned slope", f"{factor:.3f}"

    def tiny_reports(self) -> Iterator[Row]:
        """The gateway wraps each message in 12 more tokens, so the tiny prompts come back about twice as large."""
        errors = []
        for seed in range(_REPEATS):
            route, random = self._route("gpt-4o", Gateway("o200k_base")), Random(seed)
            for _ in range(50):
                messages = [{"role": "user", "content": texts.prose(random, random.randrange(5, 60))}]
                request = {"messages": messages * random.randrange(1, 4)}
                route.report(request, route.gateway.size(request) + 12 * len(request["messages"]))
            for request in _long_prompts(seed, 1):
                estimate = self._service.count(model=route.model, gateway=route.label, request=request).estimate
                errors.append(abs(estimate / (route.gateway.size(request) + 12 * len(request["messages"])) - 1))
        yield "A huge prompt after 50 tiny reports: worst error", f"{max(errors):.2%}"

    def exact_route(self) -> Iterator[Row]:
        """The gateway follows OpenAI's published rule for plain messages."""
        route, exact = self._route("gpt-4o", Gateway("o200k_base")), 0
        for agent_request in islice(mixed_traffic(0), 300):
            contents = [message["content"] for message in agent_request["messages"]]
            request = {
                "messages": [{"role": ("user", "assistant")[n % 2], "content": c} for n, c in enumerate(contents)]
            }
            size = 3 + sum(4 + route.gateway.count_text(content) for content in contents)
            exact += self._service.count(model=route.model, gateway=route.label, request=request).estimate == size
            route.report(request, size)
        yield "An exact route under correct reports: still exact", f"{exact} of 300"

    def _route(self, model: str, gateway: Gateway | None = None) -> Route:
        self._routes += 1
        return Route(self._service, model, gateway or self._gateway, f"simulated-{self._routes}")


def _long_prompts(seed: int, number: int) -> list[Request]:
    """Of 100,000 to 200,000 tokens, from agents that have never reported."""
    return [Conversation(-1 - 100 * seed - each, agent=-1 - each).after(55) for each in range(number)]
