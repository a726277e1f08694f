"""What holds in every format: counts, feedback, plans, and that no text goes unread."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.bodies import SHAPES, SYSTEM, TASK, body_of, messages_of, picture, words
from tokensvc import InvalidInputError, TokenService
from tokensvc.formats import FORMATS, Call, Result, parse_request

every_shape = pytest.mark.parametrize("shape", SHAPES)


def parts_of(prompt, kind):
    return [part for message in prompt.messages for part in message.parts if isinstance(part, kind)]


def test_every_format_has_a_sample():
    assert {format for format, *_ in SHAPES.values()} == FORMATS.keys()


@every_shape
def test_a_body_is_detected_and_counted_in_the_right_shares(service, shape):
    body = body_of(shape, [words(3000)])
    prompt, count = parse_request(body), service.count(model="gpt-4o", request=body)

    assert prompt.format == SHAPES[shape][0]
    assert [message.parts for message in prompt.system] == [(SYSTEM,)]
    assert [result.name for result in parts_of(prompt, Result)] == ["read_file"]
    assert count.warnings == []
    assert 3000 < count.breakdown.messages < 3060
    assert 20 < count.breakdown.tools < 40


@every_shape
def test_the_cache_check_takes_bare_lists_of_messages(service, shape):
    before, after = (messages_of(shape, body_of(shape, ["same", last])) for last in ("old", "new"))
    position = next(n for n, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1])

    change = service.check_cache_drop(previous_request=before, request=after).change
    assert (change.kind, change.index) == ("message", position)
    assert service.check_cache_drop(previous_request=before[:position], request=after).change is None


@every_shape
def test_a_bare_list_of_messages_is_a_request(service, shape):
    listed = messages_of(shape, body_of(shape, [words(3000)]))
    count = service.count(model="gpt-4o", request=listed)
    assert (count.warnings, 3000 < count.estimate < 3070) == ([], True)


@every_shape
def test_a_report_anchors_the_next_turn(service, shape):
    first, second = body_of(shape, [words(3000)]), body_of(shape, [words(3000), words(100)])
    assert service.report_usage(model="gpt-4o", request=first, prompt_tokens=3500).accepted
    count = service.count(model="gpt-4o", request=second)
    assert (count.basis, 3600 < count.estimate < 3680) == ("anchored", True)


@every_shape
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("same_file", [False, True])
def test_a_plan_keeps_the_format_and_every_pair(service, shape, same_file, bare):
    body = body_of(shape, [words(1000)] * 12, same_file)
    subject = {"messages": messages_of(shape, body)} if bare else {"request": body}

    plan = service.plan_context("chat", model="gpt-4o", max_prompt_tokens=8000, **subject)

    assert (plan.action, plan.fits) == ("dedupe", True)
    assert bool(plan.cleared) != same_file
    after = parse_request({**body, SHAPES[shape][1]: plan.messages} if bare else plan.request)
    assert (after.format, after.all_unread, after.messages[0].parts) == (SHAPES[shape][0], [], (TASK,))
    assert [call.id for call in parts_of(after, Call)] == [result.call_id for result in parts_of(after, Result)]


@every_shape
def test_a_notice_and_a_replaced_text_read_back(shape):
    name, key, *_ = SHAPES[shape]
    format, body = FORMATS[name], body_of(shape)
    task = next(each for each in body[key] if TASK in format.texts(each))
    body[key] += [format.user_message("A notice.", task), format.with_text(task, 0, "Other words.")]

    added = parse_request(body).messages[-2:]
    assert [(each.role, each.parts) for each in added] == [("user", ("A notice.",)), ("user", ("Other words.",))]
    assert sum(map(format.result_count, body[key])) == 1


def objects_of(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from objects_of(inner)


# Ids, tags and names that link a result to its call, and the settings of the samples.
NO_PART_OF_THE_PROMPT = {"id", "call_id", "callId", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId"}
NO_PART_OF_THE_PROMPT |= {"role", "type", "state", "seed", "name", "toolName", "tool_name"}
NEW_KEYS = ["notes", "attachments", "context", "documents", "extra_body", "text", "value", "data", "body", "summary"]
TEXT = words(300)


@pytest.fixture(scope="module")
def shared_service(tmp_path_factory):
    with TokenService(tmp_path_factory.mktemp("formats") / "tokensvc.db") as service:
        yield service


@every_shape
@settings(max_examples=150)
@given(data=st.data(), model=st.sampled_from(["gpt-4o", "claude-sonnet-4-5", "gemini-2.5-pro"]))
def test_text_put_anywhere_raises_the_count_or_is_refused(shared_service, shape, model, data):
    body = body_of(shape)
    before = shared_service.count(model=model, request=body)
    unsent = (body.get("options"), {"type": "step-start"}, {"type": "default"})
    place = data.draw(st.sampled_from([each for each in objects_of(body) if each not in unsent]))
    own_keys = [key for key, value in place.items() if isinstance(value, str) and key not in NO_PART_OF_THE_PROMPT]
    key = data.draw(st.sampled_from(own_keys + [key for key in NEW_KEYS if key not in place]))
    place[key] = TEXT if key in place else data.draw(st.sampled_from([TEXT, [TEXT], {"inner": [{"body": TEXT}]}]))
    try:
        after = shared_service.count(model=model, request=body)
    except InvalidInputError as error:
        raised = key in error.field
    else:
        raised = after.tokens > before.tokens + 250
    assert raised


def test_unread_content_is_named_and_only_raises_the_bound(service):
    message = {"role": "user", "content": "Hi"}
    plain = service.count(model="gpt-4o", messages=[message], gateway="any", client="me", user="me", top_k=3)
    count = service.count(model="gpt-4o", messages=[{**message, "attachments": [{"body": words(5000)}]}])

    assert (plain.basis, plain.warnings) == ("exact", [])
    assert (count.basis, count.estimate) == ("prior", plain.estimate)
    assert 5000 < count.tokens < 6000
    assert "'messages[].attachments'" in count.warnings[0]


def test_a_report_with_unread_content_teaches_other_requests_nothing(service):
    for turn in range(5):
        request = {"messages": [{"role": "user", "content": f"Question {turn}"}], "documents": [words(5000)]}
        service.report_usage(model="gpt-4o", request=request, prompt_tokens=5020)

    assert service.count(model="gpt-4o", request=request).estimate == 5020
    assert service.count(model="gpt-4o", messages=request["messages"]).estimate < 50


def test_a_fragment_counts_its_unread_content(service):
    count = service.count(model="gpt-4o", message={"role": "user", "content": "Hi", "notes": words(500)})
    assert (count.tokens > 500, count.basis, len(count.warnings)) == (True, "prior", 1)


def test_a_history_with_unseen_tool_links_is_not_cut(service):
    call = {"role": "assistant", "content": "On it.", "actions": [{"id": "a", "run": "ls"}]}
    result = {"role": "user", "content": words(1000), "observations": [{"action_id": "a"}]}
    messages = [{"role": "user", "content": TASK}, *[call, result] * 10]

    plan = service.plan_context("chat", model="gpt-4o", max_prompt_tokens=5000, messages=messages)
    assert (plan.action, plan.reason, plan.messages) == ("none", "cannot_help", messages)

    labelled = [{"role": each["role"], "content": each["content"], "author": "me"} for each in messages]
    assert service.plan_context("other", model="gpt-4o", max_prompt_tokens=5000, messages=labelled).fits


IMAGE = picture()
IMAGES = {
    "bedrock": [{"role": "user", "content": [{"image": {"format": "jpeg", "source": {"bytes": IMAGE}}}]}],
    "ollama chat": [{"role": "user", "content": "", "images": [IMAGE]}],
    "ollama generate": {"prompt": "What is it?", "images": [IMAGE]},
    "ai-sdk": [{"role": "user", "content": [{"type": "image", "image": IMAGE}]}],
    "ai-sdk ui": [
        {"role": "user", "parts": [{"type": "file", "mediaType": "image/jpeg", "url": f"data:;base64,{IMAGE}"}]}
    ],
    "opentelemetry": [{"role": "user", "parts": [{"type": "blob", "modality": "image", "content": IMAGE}]}],
    "generated": [{"type": "image_generation_call", "id": "a", "result": IMAGE}],
    "mcp result": [{"role": "assistant", "content": [{"type": "mcp_tool_result", "content": [{"data": IMAGE}]}]}],
    "unknown block": [{"role": "user", "content": [{"type": "photo", "src": f"data:image/jpeg;base64,{IMAGE}"}]}],
}


@pytest.mark.parametrize("place", IMAGES)
def test_an_image_is_priced_as_one_wherever_it_stands(service, place):
    count = service.count(model="claude-sonnet-4-5", request=IMAGES[place])
    assert (count.breakdown.media, count.estimate < 1400) == (1296, True)


def test_ollama_generate_counts_its_prompt_and_system_text(service):
    count = service.count(model="gpt-4o", prompt=words(500), system=words(200), raw=False, format="json")
    assert (count.warnings, 700 < count.estimate < 720) == ([], True)


def test_the_window_of_a_request_binds_counts_and_checks(service):
    messages = [{"role": ("user", "assistant")[turn % 2], "content": words(1000)} for turn in range(9)]
    fields = {"model": "llama3.1:8b", "request": {"messages": messages, "options": {"num_ctx": 4096}}}

    count = service.count(**fields)
    assert (count.max_input_tokens, count.fits) == (4096, False)
    assert service.check_summarize(**fields).summarize
    assert service.plan_context("chat", **fields).tokens <= 4096


def test_a_span_names_its_model_and_may_hold_json_text(service):
    attributes = {key: json.dumps(value) for key, value in body_of("opentelemetry", [words(500)]).items()}
    count = service.count(**attributes, **{"gen_ai.request.model": "gpt-4o", "server.address": "a.test"})
    assert (count.warnings, 530 < count.estimate < 600) == ([], True)


def test_version_4_ui_messages_count_their_text_once(service):
    message = {"role": "user", "content": words(500), "parts": [{"type": "text", "text": words(500)}]}
    count = service.count(model="gpt-4o", messages=[message])
    assert (count.warnings, 500 < count.estimate < 520) == ([], True)


def test_a_list_of_messages_is_a_body_over_http(server):
    listed = messages_of("bedrock-converse", body_of("bedrock-converse", [words(500)]))
    reply = httpx.post(f"{server.url}/count?model=gpt-4o", json=listed, trust_env=False).json()
    assert (reply["warnings"], 500 < reply["estimate"] < 550) == ([], True)
