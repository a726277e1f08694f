import re
import shlex
import time
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from tests.api.page.browser import figure, route_url
from tests.cli.commands import lines, run
from tests.logs.sessions import START, claude_steps, codex_header, codex_steps
from tests.prompts import cached_usage, chat, words
from tests.proxy.test_fit import limited, loop
from tests.proxy.test_serve import CHAT, Proxy
from tests.proxy.upstream import Upstream
from tests.servers import Server, eventually

pytestmark = pytest.mark.soak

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
    expect(page.locator("tbody td.number")).to_contain_text(["6", "30,100", "25,000", "120%", "1"])
    page.get_by_role("link", name=name).click()

    expect(page.get_by_role("heading", name=name)).to_be_focused()
    plot = page.get_by_role("img", name="What filled each of 6 turns")
    marks = {"rect.system": 6, "rect.tools": 6, "rect.messages": 6, ".refusal": 1, ".shortened": 1, ".miss": 1}
    for mark, number in marks.items():
        expect(plot.locator(mark)).to_have_count(number)
    expect(plot.locator(".ceiling")).to_have_attribute("points", re.compile(r"\d"))
    expect(page.get_by_role("img", name="read from the cache").locator(".cached")).to_have_count(5)
    events = [
        "Turn 6. The history was shortened.",
        "Turn 5. The request was too long. The gateway counted 30,100 tokens. The limit is 25,000.",
        "It came after a pause of 40 minutes. Reading 14,8",
    ]
    expect(page.locator(".concerns li")).to_contain_text(events)
    expect(figure(page, "Lost")).to_have_text("$0.019")
    assert "NaN" not in page.locator("main").inner_html()
    assert page.locator("main img").count() == 0


def test_imported_sessions_are_found_priced_and_deleted(page, database, tmp_path):
    session, logs = claude_steps([0, 1, 90]), tmp_path / "logs"
    session[-1]["message"]["usage"] = {
        "input_tokens": 3,
        "cache_creation_input_tokens": 9400,
        "cache_read_input_tokens": 0,
    }
    logs.mkdir()
    (logs / "s.jsonl").write_text(lines(*session, *claude_steps([2], tag="x", isSidechain=True, agentId="x")))
    (logs / "c.jsonl").write_text(lines(codex_header("c"), *codex_steps([0, 200])))
    subjects, status = page.locator("td.subject a"), page.get_by_role("status")
    with Server(database) as server:
        page.goto(server.url)
        program, *arguments = shlex.split(page.locator("pre").last.inner_text())
        assert (program, run(*arguments, logs).exit_code) == ("tokensvc", 0)

        page.get_by_role("link", name="Costs").click()
        expect(figure(page, "Lost to cache misses")).to_have_text("$0.032")
        expect(page.get_by_role("region", name="By cause")).to_contain_text("The cache expired in a pause1$0.032")
        page.get_by_role("region", name="By project").get_by_role("link", name="shop").click()
        expect(subjects).to_contain_text(["shop · codex", "shop · claude-code", "Subagent"])
        expect(page.locator("td.share").first).to_have_text("13%")
        page.get_by_label("Day").fill("2020-01-01")
        expect(status).to_have_text("No conversation matches")
        page.get_by_label("Day").fill(START.astimezone().date().isoformat())
        page.get_by_label("Agent").select_option("claude-code")
        page.get_by_label("Filter conversations").fill("sonnet")
        expect(status).to_have_text("1 conversation")

        subjects.first.click()
        expect(page.get_by_text("System text unknown")).to_be_visible()
        expect(page.locator(".concerns li")).to_contain_text(["a pause of 15 minutes, and the cache lasts 5 minutes"])
        expect(page.get_by_role("region", name="Subagents and forks").get_by_role("link")).to_have_text("s:x")
        page.get_by_role("link", name="← Conversations").click()
        expect(page.get_by_label("Filter conversations")).to_have_value("sonnet")
        expect(page.get_by_label("Agent")).to_have_value("claude-code")

        subjects.first.click()
        page.get_by_role("button", name="Delete conversation").click()
        page.get_by_role("button", name="Delete", exact=True).click()
        expect(page.get_by_text("The conversation s was deleted.")).to_be_visible()
        expect(subjects).to_have_count(1)
        run(*arguments, logs)
        expect(subjects).to_have_count(2)


def test_a_routes_link_lists_only_its_own_conversations(page, server, gateway):
    for model, label in (("gpt-4o", gateway), ("gpt-4o-mini", gateway), ("gpt-4o", f"{gateway}-2")):
        report(server, label, 50, model=model)

    page.goto(route_url(server, gateway))
    page.locator("main").get_by_role("link", name="Conversations").click()

    expect(page.get_by_role("status")).to_have_text("1 conversation")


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
