import gzip
import json

import pytest

from tests.cli.commands import run
from tests.prompts import chat

REQUEST = json.dumps(chat(50, model="gpt-4o", user="é"), indent=1, ensure_ascii=False)


def test_the_table_shows_each_part(saved, service):
    tool = {"type": "function", "function": {"name": "[red]read\x1b[2J", "description": "Read a file"}}
    request = chat(500, 30, model="gpt-4o", tools=[tool])
    count = service.count(request=request, detail=True)

    output = run("count", saved(json.dumps(request))).stdout

    rows = {" ".join(line.split()[:-2]): line.split()[-2] for line in output.splitlines() if line.endswith("%")}
    assert list(rows) == ["tools", r"[red]read\x1b[2J", "messages", "0 user", "1 assistant", "overhead", "estimate"]
    assert (rows["0 user"], rows["estimate"]) == (str(count.detail.messages[0].tokens), str(count.estimate))
    assert f"Budget {count.tokens} tokens" in output
    assert "fits the limit of 128,000" in output


@pytest.mark.parametrize(
    "content",
    [
        REQUEST.encode("utf-8-sig"),
        REQUEST.replace("\n", "\r\n\r\n").encode("utf-16"),
        REQUEST.encode("utf-16-le"),
        gzip.compress(f"\n\n{REQUEST}\n".encode()),
    ],
    ids=["bom", "utf-16", "no mark", "gzip"],
)
def test_a_request_counts_the_same_however_it_is_saved(saved, content):
    assert json.loads(run("count", "--json", saved(content)).stdout)["estimate"] == 57


@pytest.mark.parametrize("text", ["", "é", "one\r\n\r\n\r\n\r\n\r\n\r\ntwo", '{"a": [1', "\x1b[31mred"])
def test_text_is_counted_as_it_stands(saved, service, text):
    output = run("count", "-m", "gpt-4o", saved(text.encode("utf-16"))).stdout

    assert f"Budget {service.count(model='gpt-4o', text=text).tokens} tokens" in output


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("one\n“café”".encode("cp1252"), "line 2 is not valid UTF-8; save the file as UTF-8"),
        (b"\x7fELF\2\1\1\0", "is a binary file"),
        (b"%PDF-1.7\n1 0 obj", "is a binary file"),
        (REQUEST[:-5], "looks like a request but is not valid JSON"),
        (f"```json\n{REQUEST}\n```", "looks like a request but is not valid JSON"),
    ],
)
def test_what_cannot_be_counted_rightly_is_refused(saved, content, message):
    result = run("count", "-m", "gpt-4o", saved(content))

    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


def test_a_list_of_messages_is_a_request(saved):
    listed = json.dumps(json.loads(REQUEST)["messages"])
    assert json.loads(run("count", "--json", "-m", "gpt-4o", saved(listed)).stdout)["estimate"] == 57
