import shutil
import signal
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import require

expect.set_options(timeout=15_000)


@contextmanager
def chromium():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    path = require(found, "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@contextmanager
def stopped(server):
    """It takes connections, and answers none."""
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def route_url(server, gateway, model="gpt-4o", page="route"):
    return f"{server.url}/#/{page}?{urlencode({'gateway': gateway, 'model': model})}"


def figure(page, label):
    return page.locator(".figures > div", has=page.get_by_text(label, exact=True)).locator("b")


def tab_to(page, target):
    target.wait_for()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            return
    pytest.fail(f"the keyboard cannot reach {target}")
