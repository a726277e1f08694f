import json

import pytest
from playwright.sync_api import expect

from tests.api.page.browser import figure, route_url, tab_to
from tests.prompts import chat, words

pytestmark = pytest.mark.soak

TOOLS = [
    {"type": "function", "function": {"name": name, "description": words(size), "parameters": {"type": "object"}}}
    for name, size in (("read_file", 40), ("<b>search</b>", 300))
]


def count(page, pasted):
    text = pasted if isinstance(pasted, str) else json.dumps(pasted)
    page.get_by_role("textbox", name="Request", exact=True).fill(text)
    page.get_by_role("button", name="Count").click()


def sizes(rows):
    return [int(text.replace(",", "")) for text in rows.locator("td:nth-child(2)").all_text_contents()]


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
    count(page, messages)

    expect(page.locator("td.part")).to_contain_text(["0 user Where is the bug?"])


@pytest.mark.parametrize(
    ("pasted", "message"),
    [
        ('{"messages": [', "not valid JSON"),
        ('"model": "gpt-4o", "messages": []}', "looks like a request, but is not valid JSON"),
        ('odel": "gpt-4o", "max_tokens": 5}', "looks like a request, but is not valid JSON"),
        ("Hello", "Enter a model"),
        ('{"model": "gpt-4o", "messages": 3}', "request.messages"),
    ],
)
def test_a_bad_paste_is_explained(page, site, pasted, message):
    page.goto(f"{site.url}/#/inspect")
    count(page, pasted)

    expect(page.get_by_role("alert")).to_contain_text(message)


def test_broken_json_can_be_counted_as_text_on_purpose(page, site):
    page.goto(route_url(site, "exact", page="inspect"))
    page.get_by_label("Plain text").check()
    count(page, '"messages": [')

    expect(page.get_by_text("Counted as one message of plain text for gpt-4o on exact")).to_be_visible()


def test_the_body_of_a_count_is_counted_as_the_service_would(page, site):
    page.goto(f"{site.url}/#/inspect")
    count(page, {"model": "gpt-4o", "text": words(300)})

    expect(figure(page, "Estimate")).to_have_text("300")
    assert sizes(page.locator("tbody tr")) == [300]


def test_the_requests_model_wins_over_a_prefilled_one_and_loses_to_a_typed_one(page, site):
    page.goto(route_url(site, "exact", page="inspect"))

    count(page, chat(50, model="gpt-4"))
    expect(page.locator(".warning")).to_contain_text("counted for that one, and not for gpt-4o")
    expect(page.get_by_text("with cl100k_base")).to_be_visible()

    page.get_by_label("Model").fill("o3")
    page.get_by_role("button", name="Count").click()
    expect(page.locator(".warning")).to_contain_text("names the model gpt-4, but it was counted for o3")


def test_rows_add_up_are_labelled_with_words_and_sort_by_size(page, site):
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/plan.png"}}
    thinking = {"type": "thinking", "signature": "EqQBCkgIARABGAIiQ" * 9, "thinking": ""}
    request = {
        "model": "claude-sonnet-4-5",
        "system": words(200),
        "tools": [{"name": "search", "description": words(900), "input_schema": {"type": "object"}}],
        "messages": [
            {"role": "user", "content": [image, {"type": "text", "text": "What is this?"}]},
            {"role": "assistant", "content": [thinking, {"type": "text", "text": "A floor plan."}]},
            {"role": "user", "content": words(3000)},
        ],
    }
    reply = site.post("/count", request=request)
    page.goto(f"{site.url}/#/inspect")
    count(page, request)

    rows, media = page.locator("tbody tr"), reply["breakdown"]["media"]
    labels = [f"Messages, with {media:,} of media", "0 user What is this?", "1 assistant A floor plan."]
    expect(page.locator("td.part")).to_contain_text(labels)
    assert sum(sizes(rows.filter(has=page.locator("b")))) == reply["estimate"]

    page.get_by_label("Largest first").check()
    expect(rows.first).to_contain_text("2 user")
    assert sizes(rows) == sorted(sizes(rows), reverse=True)
    assert sum(sizes(rows)) == reply["estimate"]


def test_a_pasted_gateway_is_used_and_a_phone_shows_the_outcome(page, site):
    page.set_viewport_size({"width": 360, "height": 560})
    page.goto(f"{site.url}/#/inspect")

    page.get_by_label("Request", exact=True).fill(json.dumps(chat(6)))
    page.get_by_role("button", name="Count").click()
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)

    page.get_by_label("Request", exact=True).fill(json.dumps(chat(6, model="gpt-4o", gateway="hides")))
    page.get_by_role("button", name="Count").click()
    expect(figure(page, "Estimate")).to_have_text("2,013")
    expect(figure(page, "Estimate")).to_be_in_viewport()
