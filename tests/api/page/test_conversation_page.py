import re
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.api.page.browser import figure
from tests.prompts import cached_usage, chat, words
from tests.proxy.test_fit import limited, loop
from tests.proxy.test_serve import CHAT, Proxy
from tests.proxy.upstream import Upstream
from tests.servers import Server, eventually

TOOLS = [{"type": "function", "function": {"name": "search", "description": words(800)}}]


def report(server, gateway, *sizes, reads=0, system=0, seed=0, minutes_ago=0, **fields):
    request = chat(*sizes, seed=seed, tools=TOOLS)
    request["messages"].insert(0, {"role": "system", "content": words(2000, system)})
    route = {"model": "gpt-4o", "gateway": gateway, "request": request, **fields}
    if "error" in fields:
        return server.post("/feedback/error", **route)
    usage = cached_usage(server.post("/count", **route)["raw"], reads)
    return server.post("/feedback/usage", **route, usage=usage, sent_at=1000 * (time.time() - 60 * minutes_ago))


def test_a_conversation_shows_what_fills_it_and_what_happened(page, server, gateway):
    name = f"<img src=x> {gateway}?#%"
    sizes = [9000, 50, 3000, 50, 3000, 50, 3000, 50, 9000]
    report(server, gateway, *sizes[:1], conversation=name, minutes_ago=50)
    report(server, gateway, *sizes[:3], conversation=name, minutes_ago=49, reads=11_000)
    report(server, gateway, *sizes[:5], conversation=name, minutes_ago=9)
    report(server, gateway, *sizes[:7], conversation=name, minutes_ago=8, reads=17_000)
    report(server, gateway, *sizes, conversation=name, error="prompt is too long: 30100 tokens > 25000 maximum")
    report(server, gateway, 5000, conversation=name, system=1, seed=1)

    page.goto(server.url)
    page.get_by_role("link", name="Conversations").click()
    page.get_by_label("Filter conversations").fill(gateway)
    expect(page.get_by_role("status")).to_have_text("1 conversation")
    expect(page.locator("tbody td.number")).to_contain_text(["6", "7,8", "25,000", "31%", "2"])
    page.get_by_role("link", name=name).click()

    expect(page.get_by_role("heading", name=name)).to_be_focused()
    plot = page.get_by_role("img", name="What filled each of 6 turns")
    marks = {"rect.system": 6, "rect.tools": 6, "rect.messages": 6, ".refusal": 1, ".shortened": 1, ".drop": 2}
    for mark, number in marks.items():
        expect(plot.locator(mark)).to_have_count(number)
    expect(plot.locator(".ceiling")).to_have_attribute("points", re.compile(r"\d"))
    expect(page.get_by_role("img", name="read from the cache").locator(".cached")).to_have_count(5)
    events = [
        "Turn 6. The history was shortened.",
        "Turn 6. Cache reads fell from 17,000 to 0. The prefix changed at the system text.",
        "Turn 5. The request was too long. The gateway counted 30,100 tokens. The limit is 25,000.",
        "It came after a pause of 40 minutes. Reading 11,000 tokens afresh cost about $0.014 extra",
    ]
    expect(page.locator(".concerns li")).to_contain_text(events)
    assert "NaN" not in page.locator("main").inner_html()
    assert page.locator("main img").count() == 0


def test_a_fitted_conversation_shows_each_new_cut_once(page, tmp_path):
    with Upstream() as upstream, Proxy(tmp_path, upstream) as proxy:
        upstream.script = limited()
        for steps in range(5, 10):
            proxy.call(CHAT, "gpt-4o", loop(steps), headers={"x-session-id": "fitted"})
        eventually(lambda: proxy.http.get("/conversations/fitted").json().get("turn_count") == len(upstream.seen))
        turns = proxy.http.get("/conversations/fitted").json()["turns"]
        first, *later = (turn for turn in turns if turn["fitted"])
        fit = first["fitted"]

        page.goto(f"{proxy.url}/#/conversation?id=fitted")

        events = [
            f"Turn {first['number']}. The proxy cut the prompt from about {fit['tokens_before']:,} to "
            f"{fit['tokens']:,} tokens. It cleared or shortened {fit['shortened_messages']} messages.",
            f"Turn {first['number'] - 1}. The request was too long.",
        ]
        expect(page.locator(".concerns li")).to_contain_text(events)
        expect(page.locator(".concerns li")).to_have_count(2)
        assert later
        assert page.locator("main").inner_html().count("Fitted by the proxy") == 1 + len(later)


def test_open_pages_follow_a_live_conversation_and_say_when_they_cannot(page, database):
    with Server(database) as server:
        page.goto(f"{server.url}/#/conversations")
        expect(page.get_by_role("status")).to_have_text("No conversation matches")
        report(server, "live", 500)
        page.locator("td.subject a").click()
        expect(figure(page, "Turns")).to_have_text("1")
        page.get_by_text("The turns as a table").click()

        report(server, "live", 500, 50, 500)

        expect(figure(page, "Turns")).to_have_text("2")
        expect(page.locator(".turn")).to_have_count(2)
        expect(page.get_by_role("region", name="Turns").locator("tbody tr:visible")).to_have_count(2)

    expect(page.get_by_text("This page is no longer up to date: the service does not answer.")).to_be_visible()


def test_the_table_of_turns_stays_where_it_is_when_an_event_is_added_above_it(page, server, gateway):
    for turn in range(15):
        report(server, gateway, 5000, *[20] * 2 * turn, reads=5000 * (turn % 2), conversation=gateway)
    page.goto(f"{server.url}/#/conversation?{urlencode({'id': gateway})}")
    page.get_by_text("The turns as a table").click()
    table = page.get_by_role("region", name="Turns")
    table.evaluate("table => table.scrollIntoView({block: 'end'})")
    top = table.bounding_box()["y"]

    report(server, gateway, 500, conversation=gateway)

    expect(figure(page, "Turns")).to_have_text("16")
    assert table.bounding_box()["y"] == pytest.approx(top, abs=1)


def test_a_conversation_of_bare_sizes_and_one_that_is_unknown(page, server, gateway):
    server.post("/feedback/usage", model="mystery", gateway=gateway, raw=90, prompt_tokens=99, conversation=gateway)

    page.goto(f"{server.url}/#/conversation?{urlencode({'id': gateway})}")
    expect(page.get_by_text("99 tokens; no limit is known")).to_be_visible()
    expect(page.locator(".turn rect")).to_have_count(1)
    page.goto(f"{server.url}/#/conversation?id=other")
    expect(page.get_by_role("heading", name="Nothing is known of this conversation")).to_be_visible()
