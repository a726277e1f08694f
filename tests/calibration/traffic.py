"""Simulated agents, whose conversations a simulated gateway sizes from their `raw` counts."""

from random import Random

from tests.prompts import words

MODEL = "gpt-4o"
SYSTEM = {"role": "system", "content": words(1500, "system")}


def conversation(random, turns=None):
    messages = [SYSTEM, {"role": "user", "content": words(random.randrange(30, 400), random.random())}]
    for _ in range(turns or random.randrange(4, 14)):
        yield {"messages": list(messages)}
        messages.append({"role": "assistant", "content": words(random.randrange(20, 200), random.random())})
        messages.append({"role": "user", "content": words(random.randrange(100, 3000), random.random())})


class Agent:
    """Runs one conversation after another. `misreport` makes a wrong figure of its sizes so far."""

    def __init__(self, service, name, seed, size_of, misreport=None):
        self.service, self.name, self.size_of, self.misreport = service, name, size_of, misreport
        self._random = Random(f"{name} {seed}")
        self._requests = iter(())

    def call(self):
        """Gives the count before the call, and the call's true size."""
        if (request := next(self._requests, None)) is None:
            self._requests, self._sizes = conversation(self._random), []
            request = next(self._requests)
        fields = {"model": MODEL, "client": self.name, "request": request}
        count = self.service.count(**fields)
        self._sizes.append(round(self.size_of(count.raw)))
        reported = self.misreport(self._sizes) if self.misreport else self._sizes[-1]
        self.service.report_usage(**fields, prompt_tokens=round(reported))
        return count, self._sizes[-1]
