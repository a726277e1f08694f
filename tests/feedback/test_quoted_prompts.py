"""A prompt can hold the words of an overflow, and an error can quote the prompt."""

import json

import pytest

from tests.feedback.test_errors import OVERFLOWS, WRAPPERS, body
from tokensvc.feedback import ErrorReading, read_error

WORDING = "This model's maximum context length is {:,} tokens. However, your messages resulted in {} tokens."
PASTED, REAL = WORDING.format(2049, 3000), WORDING.format(64_000, 70_000)
PROMPTS = [
    PASTED,
    f"Why does this happen? {PASTED}",
    f'Fix the "upload" job.\nIts log ends:\n\t{PASTED}\nSee https://example.com/job/7 for the rest.',
    f"Explain {json.dumps(body(PASTED) | {'code': 'context_length_exceeded'})} to a beginner",
    f"Look into Error code: 400 - {body(PASTED)!r} today",
    "解释这个错误：输入超过最大上下文长度 2049，当前 3000 令牌。",
    "The log says that the prompt is too long: 3000 tokens > 2049 maximum",
]
# These set the quotation apart so plainly that the request is not needed.
PLAIN_QUOTES = {
    "moderation field": lambda q: (403, {"error": {"message": "Refused", "metadata": {"flagged_input": q}}}),
    "any field": lambda q: (400, {"evidence": [{"span": q}], "message": "The text was flagged."}),
    "filter's code": lambda q: (200, {"error": {"message": f"Blocked: {q}", "code": "content_filter"}}),
    "after a verdict": lambda q: (400, body(f"Rejected by our content policy: {q}")),
    "before a verdict": lambda q: (400, body(f"{json.dumps(q)} was flagged by moderation")),
    "validation field": lambda q: (422, {"detail": [{"msg": "Input should be a valid list", "input": q}]}),
    "validation text": lambda q: (400, body(f"Input should be a valid list [type=list_type, input_value={q!r}]")),
    "schema": lambda q: (400, body(f"{q!r} is not of type 'array' - 'messages.0.content'")),
    "deserializer": lambda q: (422, body(f"invalid type: string {json.dumps(q)}, expected a sequence at column 9")),
    "echoed message": lambda q: (500, {"error": "No backend", "sent": {"role": "user", "content": q}}),
    "rate limit": lambda q: (429, body(f"Slow down. Dropped {json.dumps(q)}")),
    "cut off": lambda q: (400, json.dumps({"message": "Refused", "user_input": q})[:-5]),
}
OTHER_QUOTES = {
    "unknown field": lambda q: (400, {"message": "No route matches", "about": q}),
    "after a colon": lambda q: (500, body(f"No route matches: {q}")),
    "in a sentence": lambda q: (400, body(f"Tenant 7 may not send {q} from here")),
    "escaped twice": lambda q: (400, body(f"No route matches {json.dumps(json.dumps(q))}")),
    "its head": lambda q: (400, body(f"No route matches '{q[:-4]}...'")),
    "its tail": lambda q: (400, body(f"No route matches '…{q[2:]}'")),
    "on one line": lambda q: (400, body(f"No route matches: {' '.join(q.lower().split())}")),
}
SENT_AS = [lambda error: error, json.dumps, lambda error: f"Error code: 400 - {error!r}"]


def request_with(text):
    history = [{"role": "user", "content": "Hello there."}, {"role": "assistant", "content": "Hello."}]
    return {"model": "gpt-4o", "messages": [*history, {"role": "user", "content": text}]}


def numbers(reading):
    return reading.kind, reading.input_tokens, reading.limit


@pytest.mark.parametrize("name", PLAIN_QUOTES | OTHER_QUOTES)
@pytest.mark.parametrize("prompt", PROMPTS, ids=range(len(PROMPTS)))
def test_a_quotation_is_no_overflow(prompt, name):
    status, error = (PLAIN_QUOTES | OTHER_QUOTES)[name](prompt)
    expected, request = ErrorReading("rate_limit" if status == 429 else "other"), request_with(prompt)
    for send in SENT_AS:
        for given in (request, json.dumps(request).encode(), *[None] * (name in PLAIN_QUOTES)):
            assert read_error(send(error), status, given) == expected, (send(error), given)


ECHOES = {
    "field": lambda message, q: {"error": {"prompt_excerpt": q, "text": q, "message": message}},
    "label": lambda message, q: body(f"{message} Your prompt: {json.dumps(q)}"),
    "label first": lambda message, q: body(f"Input {q!r} failed. {message}"),
}


@pytest.mark.parametrize("name", ECHOES)
@pytest.mark.parametrize("prompt", [*PROMPTS, "Spend 10 credits per minute on text that was flagged."], ids=range(8))
def test_an_overflow_that_quotes_the_prompt_keeps_its_own_numbers(prompt, name):
    for request in (request_with(prompt), None):
        assert numbers(read_error(ECHOES[name](REAL, prompt), 400, request)) == ("context_overflow", 70_000, 64_000)
        assert read_error(ECHOES[name]("Input is too long.", prompt), 400, request) == ErrorReading("context_overflow")


@pytest.mark.parametrize(("wording", "size", "limit"), [each[:3] for each in OVERFLOWS])
def test_an_overflow_is_read_when_the_prompt_holds_the_same_wording(wording, size, limit):
    earlier = wording.replace(str(size), str((size or 0) - 7))
    for name, wrap in WRAPPERS.items():
        for prompt in (wording, earlier, f"Why this? {wording} Fix it.", f"I got {wrap(wording)}", str(wrap(earlier))):
            reading = read_error(wrap(wording), 400, request_with(prompt))
            assert numbers(reading) == ("context_overflow", size, limit), (name, prompt)


@pytest.mark.parametrize("subject", ["text", "message", "request"])
def test_a_quotation_teaches_no_limit(service, subject):
    request = request_with(PASTED)
    given = {"text": PASTED, "message": request["messages"][-1], "request": request}[subject]
    receipt = service.report_error(model="gpt-4o", **{subject: given}, error=f"No route matches: {PASTED}")
    assert (receipt.kind, receipt.accepted) == ("other", False)
    assert service.get_model("gpt-4o").context_window == 128_000
