import subprocess
import sys
from pathlib import Path

from tests.servers import Server


def test_schemathesis_finds_no_server_error(database, tmp_path):
    with Server(database) as server:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        options = ["--checks", "not_a_server_error", "--phases", "fuzzing", "--seed", "1", "--max-examples", "25"]

        run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)

        assert run.returncode == 0, run.stdout + server.log
        assert 'path="/feedback/usage",status="400"' in server.http.get("/metrics").text
