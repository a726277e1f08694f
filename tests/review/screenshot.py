"""Take docs/review.png from simulated traffic: `python -m tests.review.screenshot`."""

import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.simulation.conversations import mixed_traffic
from benchmarks.simulation.gateway import Gateway
from tests.review.browser import chromium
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


if __name__ == "__main__":
    with TemporaryDirectory() as folder, Server(f"{folder}/tokensvc.db") as server, chromium() as browser:
        simulate(f"{folder}/tokensvc.db")
        page = browser.new_page(viewport={"width": 1280, "height": 800}, device_scale_factor=1.5)
        page.goto(server.url)
        page.get_by_role("link", name=ROUTE["model"]).click()
        page.locator(".chart circle").first.wait_for()
        plots = page.locator(".pair").bounding_box()
        shown = {"x": 0, "y": 0, "width": 1280, "height": plots["y"] + plots["height"] + 15}
        page.screenshot(path=Path(__file__).parents[2] / "docs" / "review.png", clip=shown, full_page=True)
