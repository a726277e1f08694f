import json
import re
import shutil
import subprocess
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.programs import require
from tests.prompts import chat, teach, words
from tests.servers import Server
from tokensvc import TokenService

HOSTILE = [
    '<img src=x onerror="alert(1)">',
    "a/../b?c=d&e#f %2F+'",
    "/models//local.gguf",
    "\u202eledom " + "W" * 240,
    "__proto__",
]
TOKENS = {"TOKENSVC_TOKEN": "full-clé", "TOKENSVC_COUNT_TOKEN": "count-only"}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": words(size), "parameters": {"type": "object"}}}
    for name, size in (("read_file", 40), ("<b>search</b>", 300))
]

expect.set_options(timeout=15_000)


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


def route_url(server, gateway, model="gpt-4o", page="route"):
    return f"{server.url}/#/{page}?{urlencode({'gateway': gateway, 'model': model})}"


def report(server, gateway, model="gpt-4o"):
    server.post("/feedback/usage", gateway=gateway, model=model, text="Why is the sky blue?", prompt_tokens=500)


def gateways(page):
    return page.locator("td.route small")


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


def test_the_shell_has_a_strict_policy_and_is_no_part_of_the_api(server):
    shell = server.http.get("/")

    assert shell.headers["content-security-policy"].startswith("default-src 'none'")
    assert "unsafe" not in shell.headers["content-security-policy"]
    assert [server.http.get(f"/static/{name}").status_code for name in ("main.js", "review.py")] == [200, 404]
    assert not {"/", "/static/{name}"} & server.http.get("/openapi.json").json()["paths"].keys()


def test_the_table_starts_with_what_needs_attention_and_sorts(page, site):
    page.goto(site.url)
    expect(gateways(page)).to_have_text(["changed", "hides", "exact"])
    cells = ["gpt-4ohides", "Miscounted", "4", "o200k_base", "×1.000", "+2,000"]
    expect(page.get_by_role("row").nth(2).get_by_role("cell")).to_contain_text(cells)

    page.get_by_role("button", name="Samples").click()
    expect(gateways(page)).to_have_text(["changed", "exact", "hides"])
    page.get_by_role("button", name="Samples").click()
    expect(gateways(page)).to_have_text(["hides", "exact", "changed"])
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("Samples")
    for _ in range(2):
        page.get_by_role("button", name="Learned limit").click()
        expect(gateways(page).first).to_have_text("changed")


def test_a_route_shows_its_plots_and_what_was_set_aside(page, site):
    route = site.http.get("/calibrations/gpt-4o?gateway=changed").json()

    page.goto(route_url(site, "changed"))

    fit, errors = (page.get_by_role("img", name=name) for name in ("Reported against counted", "Error over time"))
    expect(errors.locator("circle.after")).to_have_count(route["samples"])
    for marks in (errors.locator(".drift"), errors.locator(".refused"), fit.locator(".fit"), fit.locator(".bound")):
        expect(marks).to_have_count(1)
    assert "NaN" not in page.locator("main").inner_html()
    expect(figure(page, "Learned limit")).to_have_text("12,000")
    expect(page.get_by_role("heading", name="A prompt size of zero means")).to_be_visible()


def test_a_route_with_nothing_to_plot_and_one_that_is_unknown(page, server, gateway):
    server.post("/feedback/error", gateway=gateway, model="gpt-4o", error="Input is too long for requested model.")

    page.goto(route_url(server, gateway))
    expect(page.get_by_text("No recent report has both a request and a size")).to_be_visible()
    page.goto(route_url(server, gateway, "other"))
    expect(page.get_by_role("alert")).to_contain_text("has had no feedback")


def test_the_keyboard_alone_filters_opens_and_resets(page, server, gateway):
    report(server, gateway)
    path = f"/calibrations/gpt-4o?gateway={gateway}"
    page.goto(server.url)

    tab_to(page, page.get_by_role("searchbox"))
    page.keyboard.type(gateway)
    tab_to(page, page.get_by_role("button", name="Offset"))
    page.keyboard.press("Space")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Offset")
    tab_to(page, page.get_by_role("link", name="gpt-4o"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="gpt-4o", exact=True)).to_be_focused()
    tab_to(page, page.get_by_role("button", name="Reset route"))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Escape")
    assert server.http.get(path).status_code == 200

    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("button", name="Reset", exact=True))
    page.keyboard.press("Enter")
    page.wait_for_url(f"{server.url}/#/")
    assert server.http.get(path).status_code == 404


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_names_stay_text(page, server, gateway, name):
    report(server, gateway + name[:100], name)
    page.set_viewport_size({"width": 360, "height": 800})
    page.goto(server.url)

    page.get_by_role("searchbox").fill(gateway)
    assert page.locator("td.route a").all_text_contents() == [name]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("td.route a").click()
    page.get_by_role("button", name="Reset route").click()

    assert page.locator("h1").text_content() == name
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Reset", exact=True).click()
    page.wait_for_url(f"{server.url}/#/")
    assert server.http.get("/calibrations", params={"gateway": gateway + name[:100]}).json()["calibrations"] == []


def test_a_pasted_request_is_broken_down_against_the_limit(page, site):
    request = chat(9000, 700, 200, tools=TOOLS, seed=7)
    request["messages"].insert(0, {"role": "system", "content": words(100)})
    reply = site.post("/count", model="gpt-4o", gateway="changed", request=request, detail=True)
    page.goto(route_url(site, "changed", page="inspect"))

    tab_to(page, page.get_by_role("textbox", name="Request", exact=True))
    page.keyboard.insert_text(json.dumps(request))
    tab_to(page, page.get_by_role("button", name="Count"))
    page.keyboard.press("Enter")

    expect(figure(page, "Budget")).to_have_text(f"{reply['tokens']:,}")
    expect(page.get_by_text(f"{reply['tokens'] - 12_000:,} over")).to_be_visible()
    parts = ["System text", "Tools", "read_file", "<b>search</b>", "Messages", "1 user", "2 assistant", "3 user"]
    expect(page.locator("td.part")).to_contain_text(parts)
    expect(page.get_by_role("row", name="1 user")).to_contain_text(f"{reply['detail']['messages'][0]['tokens']:,}")


def test_a_pasted_list_of_messages_is_a_request(page, site):
    page.goto(route_url(site, "changed", page="inspect"))
    messages = [{"role": "user", "parts": [{"type": "text", "text": "Where is the bug?"}]}]
    page.get_by_role("textbox", name="Request", exact=True).fill(json.dumps(messages))
    page.get_by_role("button", name="Count").click()

    expect(page.locator("td.part")).to_contain_text(["0 user Where is the bug?"])


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ("Hello", "Enter a model"),
        ('{"model": "gpt-4o", "messages": 3}', "request.messages"),
    ],
)
def test_a_bad_paste_is_explained(page, site, pasted, message):
    page.goto(f"{site.url}/#/inspect")
    page.get_by_role("textbox", name="Request", exact=True).fill(pasted)
    page.get_by_role("button", name="Count").click()

    expect(page.get_by_role("alert")).to_contain_text(message)


def test_the_empty_page_gives_a_command_that_works(page, database):
    require(shutil.which("curl"), "curl")
    with Server(database) as server:
        page.goto(server.url)
        subprocess.run(page.locator("pre").first.inner_text(), shell=True, check=True, capture_output=True)
        page.reload()
        expect(gateways(page)).to_have_text(["default"])

    page.get_by_role("link", name="gpt-4o").click()
    expect(page.get_by_role("alert")).to_have_text("The service does not answer.")


def test_the_page_asks_for_a_token_and_explains_the_count_only_one(page, database, service):
    teach(service, lambda raw: raw)
    with Server(database, env=TOKENS) as server:
        page.goto(route_url(server, "default"))
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        page.keyboard.type("count-only\n")
        page.get_by_role("button", name="Reset route").wait_for()
        page.reload()

        page.get_by_role("button", name="Reset route").click()
        page.get_by_role("button", name="Reset", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("a reset needs the full token")
        assert service.get_calibration("gpt-4o").samples == 6
        page.keyboard.type("full-clé\n")
        expect(page.get_by_role("heading", name="No reports yet")).to_be_visible()
        expect(page.locator("pre").first).to_contain_text("Bearer $TOKENSVC_TOKEN")

        page.get_by_role("button", name="Forget token").click()
        expect(page.get_by_label("Token")).to_be_focused()


def test_500_routes_take_one_call(page, database, service):
    for number in range(500):
        service.report_usage(model="gpt-4o", gateway=f"team-{number}", raw=1000, prompt_tokens=1000 + number)
    calls = []
    page.on("request", lambda request: request.resource_type == "fetch" and calls.append(request.url))

    with Server(database) as server:
        page.goto(server.url)
        expect(gateways(page)).to_have_count(500)
        page.get_by_role("button", name="Error before").click()
        expect(gateways(page).first).to_have_text("team-499")
        page.get_by_role("searchbox").fill("GPT team-49")
        expect(page.get_by_role("status")).to_have_text("11 routes")

    assert calls == [f"{server.url}/calibrations"]


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [340, 1070])
def test_pages_follow_the_colour_scheme_and_fit_the_window(page, site, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})

    for url, ready in ((site.url, "table"), (route_url(site, "changed"), "circle"), (f"{site.url}/#/inspect", "form")):
        page.goto(url)
        page.wait_for_selector(ready)
        assert page.evaluate("document.documentElement.scrollWidth") == width

    red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red > 128) == (scheme == "light")
