"""Take the docs' pictures from simulated traffic: `python -m tests.api.page.screenshot`."""

import time
from itertools import islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from benchmarks.simulation.conversations import mixed_traffic
from benchmarks.simulation.gateway import Gateway
from tests.api.page.browser import chromium
from tests.prompts import chat, words
from tests.servers import Server
from tokensvc import TokenService

ROUTE = {"model": "gpt-4o", "gateway": "simulated-gateway"}
CALLS = 130


def simulate(database):
    """A gateway that starts to hide a larger prompt, and later lowers its limit."""
    gateway, now = Gateway("cl100k_base", hidden_tokens=2500, factor=1.12), time.time() - CALLS * 1500
    with TokenService(database, clock=lambda: now) as service:
        for number, request in enumerate(islice(mixed_traffic(3), CALLS)):
            now += 1500
            if number == 70:
                gateway.hidden_tokens = 9000
            if number == CALLS - 12:
                gateway.limit = 64_000
            reply = gateway.send(request)
            if reply.error:
                service.report_error(**ROUTE, request=request, error=reply.error)
            else:
                service.report_usage(**ROUTE, request=request, usage=reply.usage)


def simulate_agent(database):
    """It reads files until it is refused, summarizes, takes a break, and gains a tool."""
    now, random, history, cached = time.time() - 3 * 3600, Random(4), [1200], 0
    tools = [{"name": f"tool_{each}", "description": words(700, each), "input_schema": {}} for each in range(24)]
    seed, route = 0, {"model": "claude-sonnet-4-5", "gateway": "simulated-agent", "conversation": "fix-the-flaky-test"}
    with TokenService(database, clock=lambda: now) as service:
        for turn in range(1, 57):
            now += 2400 if turn == 19 else random.uniform(20, 90)
            request = chat(*history, seed=seed, system=words(9000), tools=tools[: 20 if turn < 47 else 24])
            size = service.count(model=route["model"], request=request).raw
            if size > 200_000:
                error = f"prompt is too long: {size} tokens > 200000 maximum"
                service.report_error(**route, request=request, error=error)
                history, seed, cached = [7000], seed + 1, 24_000
                continue
            reads = 0 if turn in (19, 47) else cached
            writes = size - reads - 4
            usage = {"input_tokens": 4, "cache_read_input_tokens": reads, "cache_creation_input_tokens": writes}
            service.report_usage(**route, request=request, usage=usage)
            history, cached = [*history, random.randint(100, 500), int(random.expovariate(1 / 4600))], size - 4


def take(page, name, last_part):
    box = page.locator(last_part).bounding_box()
    shown = {"x": 0, "y": 0, "width": 1280, "height": box["y"] + box["height"] + 15}
    page.screenshot(path=Path(__file__).parents[3] / "docs" / name, clip=shown, full_page=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, Server(f"{folder}/tokensvc.db") as server, chromium() as browser:
        simulate(f"{folder}/tokensvc.db")
        simulate_agent(f"{folder}/tokensvc.db")
        page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5)
        page.goto(server.url)
        page.get_by_role("link", name=ROUTE["model"]).click()
        page.locator(".chart circle").first.wait_for()
        take(page, "review.png", ".pair")
        page.goto(f"{server.url}/#/conversation?id=fix-the-flaky-test")
        page.locator(".chart .cached").last.wait_for()
        take(page, "conversation.png", ".card:has(.concerns)")
