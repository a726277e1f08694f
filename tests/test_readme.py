import json
import re
import shutil
import subprocess
from pathlib import Path

from tests.programs import require
from tests.servers import Server

ROOT = Path(__file__).parent.parent


def outputs_of(steps, server):
    require(shutil.which("curl"), "curl")
    commands = [command.replace("localhost:8787", server.url) for command, _ in steps]
    return [subprocess.check_output(command, shell=True, text=True) for command in commands]


def test_the_tour_shows_real_output(database):
    steps = re.findall(r"^\$ (curl .*)\n(.*)$", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)

    with Server(database) as server:
        outputs = outputs_of(steps, server)

    assert len(steps) == 4
    assert outputs == [shown for _, shown in steps]


def test_the_checks_page_shows_real_output(database):
    steps = re.findall(r"(?s)```sh\n(curl .*?)```\s*```json\n(.*?)```", (ROOT / "docs/checks.md").read_text("utf-8"))

    with Server(database) as server:
        outputs = outputs_of(steps, server)

    assert len(steps) == 5
    assert list(map(json.loads, outputs)) == [json.loads(shown) for _, shown in steps]


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = [
        f"{page.name}: {path}#{anchor}"
        for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"))
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8"))
        if not (target := page.parent / (path or page.name)).exists() or (anchor and anchor not in anchors(target))
    ]

    assert broken == []
