import json
import subprocess
import sys

import pytest

from tests.prompts import chat, teach


def tokensvc(*arguments, stdin=""):
    command = [sys.executable, "-m", "tokensvc", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)


def test_count_reads_standard_input():
    result = tokensvc("count", "--model", "gpt-4o", "--json", stdin="hello world")

    assert json.loads(result.stdout)["tokens"] == 2


def test_count_applies_what_the_database_has_learned(service, database, tmp_path):
    teach(service, lambda raw: raw + 1000)
    files = [tmp_path / "utf-8.json", tmp_path / "utf-16.json"]
    for file in files:
        file.write_text(json.dumps(chat(50, model="gpt-4o")), encoding=file.stem)

    lines = tokensvc("count", "--database", database, "--json", *files).stdout.splitlines()

    assert [json.loads(line)["estimate"] for line in lines] == [1057, 1057]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["count"], "--model is required"),
        (["count", "no-such-file"], "no-such-file"),
        (["count", "--database", "mysql://localhost/x"], "mysql is not supported"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(arguments, message):
    result = tokensvc(*arguments, stdin="hello")

    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("command", [["report"], ["count", "--model", "gpt-4o"]], ids=["report", "count"])
def test_reading_a_mistyped_database_says_so_and_creates_nothing(tmp_path, command):
    mistyped = tmp_path / "dta" / "tokensvc.db"

    result = tokensvc(*command, "--database", mistyped, stdin="hello")

    assert result.returncode == 0
    assert f"There is no database at {mistyped}" in result.stderr
    assert not mistyped.parent.exists()
