import pytest

from tests.api.page.browser import chromium
from tests.prompts import chat, teach
from tests.servers import Server
from tokensvc import TokenService


# Playwright runs an event loop of its own, which must be gone before other modules' tests start theirs.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, the content security policy is broken, or another host is called."""
    faults = []
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(15_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Failed to load resource" in message.text or faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    database = tmp_path_factory.mktemp("review") / "tokensvc.db"
    with TokenService(database) as service:
        teach(service, lambda raw: raw, gateway="exact")
        teach(service, lambda raw: raw + 2000, sizes=(400, 3000, 900, 6000), gateway="hides")
        teach(service, lambda raw: raw, sizes=(400, 3000, 900, 6000) * 3, gateway="changed")
        teach(service, lambda raw: raw + 3000, first_seed=500, gateway="changed")
        route = {"model": "gpt-4o", "gateway": "changed"}
        service.report_usage(**route, text="hello", prompt_tokens=0)
        service.report_error(**route, request=chat(9000), error="prompt is too long: 12007 tokens > 12000 maximum")
    with Server(database) as server:
        yield server
