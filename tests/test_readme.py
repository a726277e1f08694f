import re
import shutil
import subprocess
from pathlib import Path

from tests.programs import require
from tests.servers import Server

README = (Path(__file__).parent.parent / "README.md").read_text("utf-8")


def test_the_tour_shows_real_output(database):
    require(shutil.which("curl"), "curl")
    steps = re.findall(r"^\$ (curl .*)\n(.*)$", README, re.MULTILINE)

    with Server(database) as server:
        commands = [command.replace("localhost:8787", server.url) for command, _ in steps]
        outputs = [subprocess.check_output(command, shell=True, text=True) for command in commands]

    assert len(steps) == 4
    assert outputs == [shown for _, shown in steps]
