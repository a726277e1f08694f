"""Simulated agent conversations, as OpenAI chat requests."""

import json
from collections.abc import Iterator
from random import Random
from typing import Any

from benchmarks.simulation import texts

Request = dict[str, Any]

_TOOL_NAMES = ("read_file", "run_command", "search", "edit_file", "list_files", "fetch_page", "query", "run_tests")
USUAL_MIX = (4.0, 1.5, 1.5, 2.0, 1.0)  # in the order of texts.KINDS


def agent_tools(random: Random) -> list[dict[str, Any]]:
    def tool(name: str) -> dict[str, Any]:
        properties = {
            argument: {"type": kind, "description": texts.prose(random, 80)}
            for argument, kind in (("target", "string"), ("limit", "integer"), ("verbose", "boolean"))
        }
        parameters = {"type": "object", "properties": properties, "required": ["target"]}
        function = {"name": name, "description": texts.prose(random, 300), "parameters": parameters}
        return {"type": "function", "function": function}

    return [tool(name) for name in _TOOL_NAMES]


class Conversation:
    """Each has its own mix of text. Those of one `agent` share their tools and system text."""

    def __init__(self, seed: int, agent: int = 0, turn_characters: int = 8000, rewrites_system: bool = False) -> None:
        self._random = Random(seed)
        self._mix = [self._random.gammavariate(share, 1.0) for share in USUAL_MIX]
        self._turn_characters = turn_characters
        self._rewrites_system = rewrites_system
        setup = Random(f"agent {agent}")
        self._tools = agent_tools(setup)
        self._instructions = texts.prose(setup, 6000)
        self._turns = 0
        self.messages: list[dict[str, Any]] = [{"role": "user", "content": texts.prose(self._random, 600)}]

    def request(self) -> Request:
        system = self._instructions
        if self._rewrites_system:
            system = f"Turn {self._turns}. Open files:\n{texts.logs(Random(self._turns), 400)}\n{system}"
        return {"messages": [{"role": "system", "content": system}, *self.messages], "tools": self._tools}

    def take_turn(self) -> None:
        """Add one tool call and its result."""
        random = self._random
        self._turns += 1
        call_id = f"call_{random.getrandbits(64):016x}"
        arguments = json.dumps({"target": f"src/module_{random.randrange(200)}.py", "limit": random.randrange(500)})
        call = {
            "id": call_id,
            "type": "function",
            "function": {"name": random.choice(_TOOL_NAMES), "arguments": arguments},
        }
        size = int(min(random.expovariate(1.0), 4.0) * self._turn_characters) + 40
        self.messages += [
            {"role": "assistant", "content": texts.prose(random, random.randrange(40, 400)), "tool_calls": [call]},
            {
                "role": "tool",
                "tool_call_id": call_id,
                "content": random.choices(texts.KINDS, self._mix)[0](random, size),
            },
        ]

    def summarize(self) -> None:
        self.messages = [{"role": "user", "content": texts.prose(Random(self._turns), 4000)}]

    def requests(self, turns: int) -> Iterator[Request]:
        for _ in range(turns):
            yield self.request()
            self.take_turn()

    def after(self, turns: int) -> Request:
        for _ in range(turns):
            self.take_turn()
        return self.request()


def mixed_traffic(seed: int) -> Iterator[Request]:
    """Endless requests from three conversations at a time, each of 5 to 40 turns, run by two agents."""
    random = Random(f"traffic {seed}")

    def begin() -> Iterator[Request]:
        return Conversation(random.getrandbits(32), agent=random.randrange(2)).requests(random.randrange(5, 41))

    running = [begin() for _ in range(3)]
    while True:
        which = random.randrange(len(running))
        if (request := next(running[which], None)) is None:
            running[which] = begin()
        else:
            yield request
