import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from tests.tokenizers import write_tokenizer
from tokensvc.cli.tokenizers import tokenizers
from tokensvc.counting import measure_text


@pytest.fixture
def fetch(tmp_path):
    """Runs `tokensvc tokenizers fetch` against a hub on loopback."""
    repositories = {"google/gemma-3-1b-it": write_tokenizer(tmp_path / "hub").read_bytes(), "acme/broken": b"{}"}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = repositories.get(self.path[1:].removesuffix("/resolve/main/tokenizer.json"), b"")
            self.send_response(200 if content else 404)
            for header in {"Content-Length": str(len(content)), "ETag": '"1"', "X-Repo-Commit": "0" * 40}.items():
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        command = [sys.executable, "-m", "tokensvc", "tokenizers", "fetch"]
        yield lambda *arguments: subprocess.run([*command, *arguments], env=environment, capture_output=True, text=True)
        server.shutdown()


def test_a_fetched_tokenizer_serves_its_family_and_survives_a_bad_fetch(fetch, catalog, fetched):
    assert "fetch gemma3" in CliRunner().invoke(tokenizers, ["list"]).output
    assert fetch("gemma3").returncode == 0
    assert str(fetched / "gemma3") in CliRunner().invoke(tokenizers, ["list"]).output
    assert "not a usable tokenizer.json" in fetch("acme/broken", "--name", "gemma3").stderr
    assert "cannot download" in fetch("acme/missing").stderr
    assert [path.name for path in fetched.iterdir()] == ["gemma3"]
    assert measure_text("abc", catalog.profile("gemini-2.5-pro")).counts["text"] == 2


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["nonsense"], "OWNER/REPOSITORY"), (["a/b", "--name", "../x"], "letters")]
)
def test_bad_names_are_refused(fetch, arguments, cause):
    result = fetch(*arguments)
    assert result.returncode == 1
    assert cause in result.stderr
