import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect

from tests.api.page.browser import figure, route_url, stopped, tab_to
from tests.programs import require
from tests.prompts import chat, teach
from tests.servers import Server
from tokensvc import TokenService

pytestmark = pytest.mark.soak

HOSTILE = [
    '<img src=x onerror="alert(1)">',
    "a/../b?c=d&e#f %2F+'",
    "/models//local.gguf",
    "\u202eledom " + "W" * 240,
    "__proto__",
]
TOKENS = {"TOKENSVC_TOKEN": "full-clé", "TOKENSVC_COUNT_TOKEN": "count-only"}


def report(server, gateway, model="gpt-4o"):
    server.post("/feedback/usage", gateway=gateway, model=model, text="Why is the sky blue?", prompt_tokens=500)


def gateways(page):
    return page.locator("td.subject small")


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
    expect(page.get_by_role("status")).to_have_text("1 route")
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
    expect(page.get_by_role("status")).to_have_text("1 route")
    assert page.locator("td.subject a").all_text_contents() == [name]
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator("td.subject a").click()
    page.get_by_role("button", name="Reset route").click()

    assert page.locator("h1").text_content() == name
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Reset", exact=True).click()
    page.wait_for_url(f"{server.url}/#/")
    assert server.http.get("/calibrations", params={"gateway": gateway + name[:100]}).json()["calibrations"] == []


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
        page.keyboard.type("mistyped\n")
        expect(page.get_by_role("alert")).to_have_text("That token is wrong.")
        page.reload()
        page.get_by_role("button", name="Reset route").click()
        page.get_by_role("button", name="Reset", exact=True).click()
        page.get_by_label("Full token").fill("full-clé")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="No reports yet")).to_be_visible()
        expect(page.locator("pre").first).to_contain_text("Bearer $TOKENSVC_TOKEN")

        page.get_by_role("button", name="Forget token").click()
        expect(page.get_by_label("Token")).to_be_focused()


@pytest.fixture(scope="module")
def crowded_site(tmp_path_factory):
    database = tmp_path_factory.mktemp("crowded") / "tokensvc.db"
    with TokenService(database) as service:
        service.report_usages(
            {"model": model, "gateway": f"team-{number}", "raw": 1000, "prompt_tokens": 1000 + number}
            for number in range(150)
            for model in ("gpt-4o", "claude-haiku-4-5")
        )
    with Server(database) as server:
        yield server


def test_routes_come_a_page_at_a_time_and_are_sorted_and_totalled_as_a_whole(page, crowded_site):
    sizes = []
    page.on("response", lambda reply: "/calibrations" in reply.url and sizes.append(len(reply.json()["calibrations"])))
    page.goto(crowded_site.url)

    expect(gateways(page)).to_have_count(50)
    expect(figure(page, "Samples")).to_have_text("300")
    page.get_by_role("button", name="Error before").click()
    expect(gateways(page).first).to_have_text("team-149")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("Page 2 of 6")).to_be_visible()
    expect(gateways(page).first).to_have_text("team-124")
    page.get_by_role("searchbox").fill("GPT team-14")
    expect(page.get_by_role("status")).to_have_text("11 routes")
    assert max(sizes) == 50

    page.goto(f"{crowded_site.url}/#/?page=99&sort=nonsense")
    expect(page.get_by_text("Page 6 of 6")).to_be_visible()


def test_the_view_outlives_a_reload_and_the_place_a_visit_to_a_route(page, crowded_site):
    page.goto(crowded_site.url)
    page.get_by_role("button", name="Error before").click()
    page.get_by_role("searchbox").fill("claude")
    expect(page.get_by_role("status")).to_have_text("150 routes")

    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("claude")
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Error before")
    for number in (2, 3):
        page.get_by_role("link", name="Next").click()
        expect(page.get_by_text(f"Page {number} of 3")).to_be_visible()
    row_121 = page.get_by_role("row").filter(has=page.get_by_text("team-29", exact=True)).get_by_role("link")
    row_121.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    row_121.click()
    page.get_by_role("button", name="Reset route").wait_for()
    assert page.evaluate("scrollY") == 0 < place

    page.go_back()
    expect(row_121).to_be_focused()
    assert page.evaluate("scrollY") == place


def test_a_route_says_what_its_samples_support(page, server, gateway):
    for seed in range(12):
        client, hidden = ("odd <b>", 3000) if seed % 3 == 2 else (f"usual-{seed % 3}", 0)
        fields = {"request": chat(2000, seed=seed), "prompt_tokens": 2007 + hidden, "client": client}
        server.post("/feedback/usage", model="gpt-4o", gateway=gateway, **fields)
    report(server, gateway, "o3")

    page.goto(route_url(server, gateway))
    expect(page.locator(".concerns")).to_contain_text('The client "odd <b>" disagrees with the rest')
    page.goto(route_url(server, gateway, "o3"))
    expect(figure(page, "Samples")).to_have_text("1")
    expect(page.locator(".badge")).to_have_count(0)


def test_a_slow_reset_cannot_be_cancelled_and_is_confirmed(page, server, gateway):
    report(server, gateway)
    page.goto(route_url(server, gateway))
    page.get_by_role("button", name="Reset route").click()

    with stopped(server):
        page.get_by_role("button", name="Reset", exact=True).click()
        expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_contain_text("Resetting…")

    expect(page.get_by_text(f"The route of gpt-4o on {gateway} was reset.")).to_be_visible()
    page.get_by_role("link", name="Inspect").click()
    expect(page.get_by_text("was reset")).to_have_count(0)


def test_a_hung_service_is_reported(page, site):
    page.goto(site.url)
    link = page.get_by_role("link", name="gpt-4o").first
    link.wait_for()

    with stopped(site):
        link.click()
        expect(page.get_by_role("alert")).to_have_text("The service gave no answer within 10 seconds.")

    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_role("button", name="Reset route")).to_be_visible()


@pytest.mark.parametrize("path", ["/docs", "/docs/"])
def test_the_api_viewer_opens_and_suits_a_phone(browser, site, path):
    with browser.new_context(viewport={"width": 390, "height": 800}, is_mobile=True) as context:
        page = context.new_page()
        page.goto(site.url + path)
        expect(page.get_by_text("Count many subjects on one route.")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [340, 1070])
def test_pages_follow_the_colour_scheme_and_fit_the_window(page, site, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})

    conversation = site.http.get("/conversations").json()["conversations"][0]["id"]
    pages = {
        "": "table",
        "route?model=gpt-4o&gateway=changed": "circle",
        "conversations": "td.share",
        f"conversation?id={conversation}": ".turn",
        "costs": ".pair table",
        "inspect": "form",
    }

    for address, ready in pages.items():
        page.goto(f"{site.url}/#/{address}")
        page.wait_for_selector(ready)
        assert page.evaluate("document.documentElement.scrollWidth") == width

    red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red > 128) == (scheme == "light")
