import base64
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from tests.servers import eventually
from tests.tokenizers import write_tokenizer
from tokensvc.cli.tokenizers import tokenizers
from tokensvc.counting import measure_text


@pytest.fixture
def fetch(tmp_path, fetched):
    """Runs `tokensvc tokenizers fetch` against a hub on loopback."""
    repositories = {"google/gemma-3-1b-it": write_tokenizer(tmp_path / "hub").read_bytes(), "acme/broken": b"{}"}
    ranks = [*(bytes([byte]) for byte in range(256)), b"ab"]
    kimi = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(ranks))
    files = {f"/{name}/resolve/main/tokenizer.json": content for name, content in repositories.items()}
    files["/moonshotai/Kimi-K2-Instruct/resolve/main/tiktoken.model"] = kimi

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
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


def test_with_no_name_it_fetches_what_the_routes_need_for_a_running_service(fetch, fetched, service, database):
    assert "Nothing to fetch" in fetch("--database", database).stdout
    for model in ("kimi-k2", "glm-4.7", "gpt-4o", "house-blend"):
        service.report_usage(model=model, text="word " * 500, prompt_tokens=510)
    before = service.get_model("kimi-k2")
    assert before.tokenizer_to_fetch == service.get_calibration("kimi-k2").tokenizer_to_fetch == "kimi"

    result = fetch("--database", database)
    assert result.returncode == 1
    assert "could not fetch glm" in result.stderr
    assert "No repository is known for house-blend" in result.stderr
    assert [path.name for path in fetched.iterdir()] == ["kimi"]
    eventually(lambda: service.get_model("kimi-k2").tokenizer == "kimi")
    after = service.get_model("kimi-k2")
    assert (after.tokenizer_to_fetch, after.warnings) == (None, [])
    assert after.revision != before.revision
    assert service.count(model="kimi-k2", text="abc").raw == 2
    assert service.report_usage(model="kimi-k2", text="ab" * 500, prompt_tokens=510).accepted
    assert service.count(model="gpt-4o", request=[{"role": "user", "content": "Hi"}]).basis == "learned"


@pytest.mark.parametrize(
    ("model", "is_found"),
    [
        ("SmolLM2-135M-Instruct-F16.gguf", True),
        ("unsloth/SmolLM2-135M-Instruct-GGUF:Q8_0", True),
        ("hf.co/bartowski/HuggingFaceTB_SmolLM2-135M-Instruct-GGUF:UD-Q4_K_XL", True),
        (r"C:\models\smollm2-135m-instruct.IQ4_XS-00001-of-00002.gguf", True),
        ("mlx-community/SmolLM2-135M-Instruct-8bit", True),
        ("smollm2:135m", True),
        ("smollm2:135m-instruct-q4_K_M", True),
        ("smollm2:latest", True),
        ("smollm2:360m", False),
        ("smollm3", False),
    ],
)
def test_a_fetched_tokenizer_is_found_under_a_local_servers_id(catalog, fetched, model, is_found):
    write_tokenizer(fetched / "smollm2-135m-instruct")
    assert (catalog.profile(model).tokenizer == "smollm2-135m-instruct") is is_found
