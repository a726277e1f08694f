"""A real llama.cpp server behind the proxy. `.ci/local-server` installs it and runs this."""

import os
import subprocess
import sys
from contextlib import suppress
from itertools import product
from random import Random

import httpx
import pytest

from benchmarks.ports import free_port
from benchmarks.simulation.texts import code, in_language, prose
from benchmarks.tables import table
from tests.formats.bodies import body_of
from tests.programs import require
from tests.proxy.small_model import REPOSITORY, model_file
from tests.servers import Server, eventually
from tokensvc.formats.usage import read_usage

WINDOW = 2048
MODEL = "SmolLM2-135M-Instruct-F16.gguf"
# For each format: its path, the key of its messages, and the key that limits the reply.
FORMATS = {
    "openai-chat": ("chat/completions", "messages", "max_tokens"),
    "anthropic": ("messages", "messages", "max_tokens"),
    "openai-responses": ("responses", "input", "max_output_tokens"),
}
# Each gives a prompt of 250 to 800 tokens.
TEXTS = {
    "English": lambda random: prose(random, random.randrange(1200, 2400)),
    "Code": lambda random: code(random, random.randrange(1000, 2000)),
    "Russian": lambda random: in_language("ru_RU", random, random.randrange(400, 900)),
    "Chinese": lambda random: in_language("zh_CN", random, random.randrange(400, 900)),
}


@pytest.fixture(scope="module")
def llama_cpp():
    program, port = require(os.environ.get("LLAMA_SERVER"), "llama.cpp"), free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", str(WINDOW), "--parallel", "1", "--jinja"]
    command = [program, "--model", model_file(), "--threads", "1", "--offline", "--log-disable", *options]
    with subprocess.Popen(command) as process:

        def is_up():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

        try:
            eventually(is_up, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


class Proxy(Server):
    def __init__(self, folder, upstream):
        self.settings = {"TOKENSVC_TOKENIZERS": str(folder / "tokenizers")}
        super().__init__(folder / "tokensvc.db", "--upstream", f"local={upstream}", env=self.settings)

    def fetch_tokenizer(self):
        command = [sys.executable, "-m", "tokensvc", "tokenizers", "fetch", REPOSITORY]
        subprocess.run(command, env=os.environ | self.settings, check=True, capture_output=True)
        eventually(lambda: self.get("models")["tokenizer"] == "smollm2-135m-instruct")

    def get(self, collection):
        return self.http.get(f"/{collection}/{MODEL}?gateway=local").json()

    def call(self, format, request):
        """Gives the reply, once the proxy has learned from it."""
        path, _, reply_limit = FORMATS[format]
        before = len(self.get("calibrations").get("observations", ()))
        reply = self.http.post(f"/proxy/local/v1/{path}", json={"model": MODEL, reply_limit: 1, **request}, timeout=300)
        assert reply.status_code == 200, reply.text
        eventually(lambda: len(self.get("calibrations").get("observations", ())) > before)
        return reply

    def estimate(self, format, request):
        return self.post("/count", model=MODEL, gateway="local", format=format, request=request)["estimate"]


@pytest.fixture
def proxy(tmp_path, llama_cpp):
    with Proxy(tmp_path, llama_cpp) as proxy:
        yield proxy


def question(format, text):
    return {FORMATS[format][1]: [{"role": "user", "content": text}]}


def size_in(reply):
    return read_usage(reply.json()).prompt_tokens


def test_unseen_prompts_are_within_one_percent_after_a_dozen_calls(proxy):
    random = Random(1)
    assert proxy.get("models")["sources"]["tokenizer"] == "stand-in"
    proxy.fetch_tokenizer()
    kinds = list(product(TEXTS, FORMATS))
    for kind, format in random.sample(kinds, len(kinds)):
        proxy.call(format, question(format, TEXTS[kind](random)))
    route = proxy.get("models")
    assert (route["max_input_tokens"], route["sources"]["max_input_tokens"]) == (WINDOW, "listed")
    assert proxy.get("calibrations")["refusals"] == 0

    unseen = {(kind, format): question(format, TEXTS[kind](random)) for kind, format in kinds}
    estimates = {case: proxy.estimate(case[1], request) for case, request in unseen.items()}
    sizes = {case: size_in(proxy.call(case[1], request)) for case, request in unseen.items()}
    cells = {case: f"{estimates[case] / sizes[case] - 1:+.1%} of {sizes[case]}" for case in kinds}
    rows = [[kind, *(cells[kind, format] for format in FORMATS)] for kind in TEXTS]
    print(f"\n{table(('Unseen prompt', *FORMATS), rows)}")
    assert estimates == pytest.approx(sizes, rel=0.01)


def test_other_scripts_are_within_a_tenth_on_the_stand_in_after_a_dozen_calls(proxy):
    random, format, kinds = Random(4), "openai-chat", ("English", "Russian", "Chinese")
    for kind in random.sample(kinds * 4, 12):
        proxy.call(format, question(format, TEXTS[kind](random)))
    assert proxy.get("models")["sources"]["tokenizer"] == "stand-in"

    unseen = [question(format, TEXTS[kind](random)) for kind in kinds[1:] * 3]
    estimates = [proxy.estimate(format, request) for request in unseen]
    errors = [
        estimate / size_in(proxy.call(format, each)) - 1 for estimate, each in zip(estimates, unseen, strict=True)
    ]
    print("\nRussian and Chinese in turn, on the stand-in:", *(f"{error:+.1%}" for error in errors))
    assert max(map(abs, errors)) < 0.1


def test_a_stream_with_only_timings_teaches(proxy):
    request = question("openai-chat", TEXTS["English"](Random(2)))
    stream = proxy.call("openai-chat", {**request, "stream": True}).text
    assert '"timings"' in stream
    assert '"usage"' not in stream
    assert proxy.estimate("openai-chat", request) == size_in(proxy.call("openai-chat", request))


@pytest.mark.parametrize("format", FORMATS)
def test_a_tool_loop_that_outgrows_the_window_goes_on(proxy, format):
    proxy.fetch_tokenizer()
    random = Random(3)
    outputs = [code(random, 1400) for _ in range(9)]
    replies = [proxy.call(format, body_of(format, outputs[:steps])) for steps in range(1, len(outputs) + 1)]
    whole = proxy.estimate(format, body_of(format, outputs))
    fitted, refusals = (
        sum("x-tokensvc-fitted" in each.headers for each in replies),
        proxy.get("calibrations")["refusals"],
    )
    print(f"\n{format}: {len(replies)} calls up to {whole:,} tokens, {fitted} fitted, {refusals} refused")
    assert whole > 1.5 * WINDOW
    assert fitted > 0
    assert refusals == 0
