"""A gateway that refuses a body for its bytes."""

import base64
import json

import pytest

from tests.checks.histories import FORMATS, LIST_KEYS, assert_valid, chat, request_of, say, use_tools, words
from tokensvc import TokenService
from tokensvc.checks.results import MEDIA_NOTICE

MODEL = {"model": "gpt-4o"}
NGINX = {"error": "<html><title>413 Request Entity Too Large</title></html>", "status": 413}


def picture(kilobytes):
    return base64.b64encode(bytes(750 * kilobytes)).decode()


def showing(format, text, kilobytes):
    """A user's message with an image."""
    data = picture(kilobytes)
    url, words_block = f"data:image/png;base64,{data}", {"type": "text", "text": text}
    source = {"type": "base64", "media_type": "image/png", "data": data}
    fields = {
        "anthropic": {"content": [words_block, {"type": "image", "source": source}]},
        "openai-chat": {"content": [words_block, {"type": "image_url", "image_url": {"url": url}}]},
        "openai-responses": {
            "content": [{"type": "input_text", "text": text}, {"type": "input_image", "image_url": url}]
        },
        "gemini": {"parts": [{"text": text}, {"inlineData": {"mimeType": "image/png", "data": data}}]},
        "ollama": {"content": text, "images": [data]},
        "bedrock-converse": {"content": [{"text": text}, {"image": {"format": "png", "source": {"bytes": data}}}]},
    }
    return [{"role": "user", **fields[format]}]


def screenshot(turn, kilobytes):
    content = showing("anthropic", f"Page {turn}", kilobytes)[0]["content"]
    return use_tools("anthropic", turn, [("screenshot", {}, content)])


def refused_and_planned(service, request, error=NGINX):
    assert service.plan_context("c", **MODEL, request=request).action == "none"
    assert service.report_error(**MODEL, request=request, **error).kind == "payload_too_large"
    return service.plan_context("c", **MODEL, request=request)


def size(request):
    return len(json.dumps(request))


@pytest.mark.parametrize("policy", ["auto", "copilot", "cline"])
def test_the_request_counts_as_refused_and_no_limit_in_tokens_is_learned(service, policy):
    fields = {**MODEL, "request": {"messages": chat(41, 200)}}
    before = service.count(**fields)
    service.report_error(**fields, **NGINX)
    check = service.check_summarize(**fields, policy=policy)
    assert (check.summarize, check.reason) == (True, "refused")
    plan = service.plan_context("c", **fields, policy=policy)
    assert (plan.action, plan.reason, plan.fits, plan.tokens_before) == ("truncate", "refused", True, before.tokens)
    assert size(plan.request) < 0.7 * size(fields["request"])
    assert service.count(**fields) == before


@pytest.mark.parametrize("format", [*FORMATS, "ollama", "bedrock-converse"])
def test_old_images_go_and_the_words_beside_them_stay(service, format):
    reply = [{"role": "assistant", "content": [{"text": "Seen."}]}] if "bedrock" in format else None
    messages = showing(format, "Step 0", 20)
    for step in range(1, 7):
        messages += (reply or say(format, "assistant", "Seen.")) + showing(format, f"Step {step}", 20)
    key = LIST_KEYS.get(format, "messages")
    plan = refused_and_planned(service, {key: messages} | ({"inferenceConfig": {}} if reply else {}))
    assert (plan.deleted, plan.cleared, plan.fits) == ([], [2, 4, 6], True)
    stripped = plan.request[key][2]
    if format == "ollama":
        assert stripped == {"role": "user", "content": f"Step 1\n{MEDIA_NOTICE}", "images": []}
    else:
        [blocks] = [value for value in stripped.values() if isinstance(value, list)]
        assert blocks == [blocks[0] | {"text": "Step 1"}, blocks[0] | {"text": MEDIA_NOTICE}]


def test_screenshots_go_before_older_results_in_text(service):
    messages = say("anthropic", "user", "Look.") + use_tools("anthropic", 0, [("run", {}, words(500))])
    messages += [message for turn in range(1, 7) for message in screenshot(turn, 30)]
    sent = refused_and_planned(service, request_of("anthropic", messages)).request["messages"]
    assert_valid("anthropic", sent)
    assert (sent[:3], sent[-2:]) == (messages[:3], messages[-2:])
    assert sent[4]["content"][0]["content"] == [{"type": "text", "text": f"Page 1\n{MEDIA_NOTICE}"}]


@pytest.mark.parametrize(("first", "newest", "stripped"), [(300, 5, [0]), (5, 300, [4])])
def test_one_huge_image_goes_alone_wherever_it_stands_in_a_loop(service, first, newest, stripped):
    messages = showing("anthropic", "Match this.", first) + use_tools("anthropic", 0, [("run", {}, words(500))])
    plan = refused_and_planned(service, request_of("anthropic", messages + screenshot(1, newest)))
    assert (plan.cleared, plan.deleted, plan.fits) == (stripped, [], True)


def test_an_image_that_the_user_has_just_sent_is_not_taken_away(service):
    messages = chat(4) + showing("openai-chat", "What is this?", 300)
    plan = refused_and_planned(service, {"messages": messages}, {"error": "Body exceeds 100 KB", "status": 413})
    assert (plan.action, plan.reason, plan.fits) == ("none", "cannot_help", False)
    assert "bytes" in plan.advice


@pytest.mark.parametrize(
    ("error", "status"),
    [("Request payload size exceeds the limit: 20000 bytes.", 400), ("Body of 0.2 MB is over the 20kb limit", 413)],
)
def test_a_stated_cap_is_met_at_once(service, error, status):
    plan = refused_and_planned(service, {"messages": chat(201, 200)}, {"error": error, "status": status})
    assert 10_000 < size(plan.request) < 20_000


def test_a_cap_on_one_string_is_no_cap_on_the_body(service):
    error = {"error": "Invalid 'tools[0].name': string too long. Expected max length 64.", "status": 400}
    assert refused_and_planned(service, {"messages": chat(41, 200)}, error).action == "none"


def test_one_plan_meets_a_window_and_a_cap_together(service):
    messages = say("anthropic", "user", "Look.")
    for turn in range(8):
        messages += use_tools("anthropic", turn, [("run", {}, words(3000))])
    fields = {**MODEL, "request": request_of("anthropic", messages + screenshot(8, 200) + screenshot(9, 1))}
    service.report_error(**fields, error="Body exceeds 150 KB", status=413)
    plan = service.plan_context("c", **fields, context_window=25_000)
    assert plan.tokens < 25_000
    assert size(plan.request) < 150_000
    again = service.plan_context("c", **fields, context_window=25_000)
    assert (again.action, again.request) == ("none", plan.request)


def test_a_cap_binds_its_client_until_a_success_or_an_hour_ends_it(service, database, clock):
    fields = {**MODEL, "request": {"messages": chat(41, 200)}, "client": "a"}
    for end in (lambda: service.report_usage(**fields, prompt_tokens=8500), lambda: clock.advance(hours=1)):
        service.report_error(**fields, **NGINX)
        with TokenService(database, clock=clock) as restarted:
            assert restarted.check_summarize(**fields).reason == "refused"
        assert service.check_summarize(**fields | {"client": "b"}).reason == "under"
        end()
        assert service.check_summarize(**fields).reason == "under"
