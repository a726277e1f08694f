"""Use an installed tokensvc as a new user would."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import URLError
from urllib.request import urlopen

from sqlalchemy import create_engine

from tokensvc.client import TokenClient
from tokensvc.storage.migrating import migrate

TOKENSVC = Path(sys.executable).with_name("tokensvc")

with socket.socket() as listener:
    listener.bind(("127.0.0.1", 0))
    port = listener.getsockname()[1]


def call(path: str, body: object = None) -> bytes:
    with urlopen(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode() if body else None) as reply:
        return bytes(reply.read())


request = {"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": "hello"}]}
server = subprocess.Popen([TOKENSVC, "serve", "--port", str(port)])
try:
    for _ in range(600):
        try:
            call("/healthz")
            break
        except URLError:
            assert server.poll() is None, "the server did not start"
            time.sleep(0.1)
    assert json.loads(call("/feedback/usage", {**request, "prompt_tokens": 777}))["accepted"]
    with TokenClient(f"http://127.0.0.1:{port}") as client:
        assert client.count(model="gpt-4o", text="hello").tokens == 1
    assert json.loads(call("/openapi.json"))["paths"]
    assert b"tokensvc" in call("/metrics")
    assert json.loads(call("/models/qwen3-8b"))["context_window"]  # from genai-prices
    assert b"SwaggerUIBundle" in call("/docs/assets/swagger-ui-bundle.js")
finally:
    server.terminate()
    server.wait()

count = json.loads(subprocess.check_output([TOKENSVC, "count", "--json"], input=json.dumps(request).encode()))
assert count["estimate"] == 777
assert count["tokenizer"].startswith("claude") == (sys.version_info >= (3, 12))

# A new database runs no migrations, but an upgrade needs them to be installed.
with create_engine("sqlite://").begin() as connection:
    migrate(connection)
