import os
import re
import subprocess
import sys
from pathlib import Path

GUIDE = (Path(__file__).parents[2] / "docs" / "python.md").read_text()


def test_the_guides_code_runs(server, provider, gateway):
    blocks = re.findall(r"(?s)```python\n(.*?)```", GUIDE)
    script = "\n".join(blocks).replace("http://127.0.0.1:8787", server.url).replace("my-gateway", gateway)
    env = {name: value for name, value in os.environ.items() if not re.match("OPENAI|ANTHROPIC|GOOGLE|GEMINI", name)}
    env |= {"TOKENSVC_URL": server.url, "no_proxy": "127.0.0.1"}
    for sdk in ("OPENAI", "ANTHROPIC"):
        env |= {f"{sdk}_BASE_URL": provider.url, f"{sdk}_API_KEY": "none"}

    run = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)

    assert run.returncode == 0, run.stderr
    assert (len(blocks), len(provider.seen)) == (4, 2)
