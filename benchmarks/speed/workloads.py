"""The simulated requests that are timed."""

import base64
import io
import re
from collections.abc import Callable, Iterator
from itertools import count, cycle
from random import Random

from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from benchmarks.simulation import texts
from benchmarks.simulation.conversations import USUAL_MIX
from benchmarks.simulation.gateway import Gateway
from benchmarks.speed.load import http_post
from benchmarks.speed.servers import GPT

Messages = list[dict[str, str]]

_SERIAL = "########"
_serials = count()


def conversation(seed: int, messages: int = 200, characters: int = 2000) -> Messages:
    """Code, JSON, logs, prose and other languages. No two messages are the same, even across seeds."""
    random = Random(seed)
    return [
        {
            "role": "assistant" if index % 2 else "user",
            "content": f"{seed} {index} {random.choices(texts.KINDS, USUAL_MIX)[0](random, characters)}",
        }
        for index in range(messages)
    ]


def base64_text(seed: int) -> Messages:
    return [{"role": "user", "content": base64.b64encode(Random(seed).randbytes(150_000)).decode()}]


def distinct_words(seed: int, number: int) -> list[str]:
    return list(dict.fromkeys(re.findall("[A-Za-z]+", texts.prose(Random(seed), 100 * number))))[:number]


def long_counts(model: str) -> Iterator[bytes]:
    """Conversations of 400 KB in which every message is new."""
    marked = (
        [{**message, "content": _SERIAL + message["content"]} for message in conversation(2000 + seed)]
        for seed in range(16)
    )
    return _numbered([http_post("/count", {"model": model, "messages": messages}) for messages in marked])


def document_counts() -> Iterator[bytes]:
    """A PDF of 20 pages of prose, in a message that is new each time."""
    content, random = io.BytesIO(), Random(0)
    with rc_context({"pdf.use14corefonts": True, "font.weight": "medium"}), PdfPages(content) as pages:
        for _ in range(20):
            page = Figure()
            page.text(0, 0, texts.prose(random, 3000), parse_math=False)
            pages.savefig(page)
    file = {"file_data": f"data:application/pdf;base64,{base64.b64encode(content.getvalue()).decode()}"}
    parts = [{"type": "text", "text": _SERIAL}, {"type": "file", "file": file}]
    return _numbered([http_post("/count", {"model": GPT, "messages": [{"role": "user", "content": parts}]})])


def small_counts(path: str = "/count", field: str = "text", characters: int = 200) -> Iterator[bytes]:
    """Code or prose, all different."""
    random = Random(0)
    kinds: list[Callable[[Random, int], str]] = [texts.code, texts.prose]
    patterns = [
        http_post(path, {"model": GPT, field: _SERIAL + random.choice(kinds)(random, characters - len(_SERIAL))})
        for _ in range(2000)
    ]
    return _numbered(patterns)


def usage_reports() -> Iterator[bytes]:
    """Conversations of 4 KB whose last message is new, from a gateway that counts about a fifth higher."""
    gateway, patterns = Gateway("o200k_base", hidden_tokens=300, factor=1.2), []
    for seed in range(200):
        request = {"messages": [*conversation(seed, 4, 1000), {"role": "user", "content": _SERIAL}]}
        usage = {"prompt_tokens": gateway.size(request)}
        patterns.append(http_post("/feedback/usage", {"model": GPT, "id": _SERIAL, "request": request, "usage": usage}))
    return _numbered(patterns)


def next_turns(models: tuple[str, ...]) -> Iterator[bytes]:
    """Whole requests that share all but their last message with a reported one, so they use the fit and an anchor."""
    histories = [conversation(seed, 4, 1000) for seed in range(100)]
    return _numbered(
        [
            http_post("/count", {"model": model, "messages": [*history, {"role": "user", "content": _SERIAL}]})
            for model, history, _ in zip(cycle(models), cycle(histories), range(1000))
        ]
    )


def _numbered(patterns: list[bytes]) -> Iterator[bytes]:
    return (pattern.replace(_SERIAL.encode(), b"%08d" % next(_serials)) for pattern in cycle(patterns))
