"""Packages that benchmarks need and the project must not see, each installed apart under .cache/."""

import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).parent.parent / ".cache"
LITELLM = "litellm[proxy]==1.108.22"
# Keeps LiteLLM off the network.
LITELLM_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOG": "ERROR",
}


def litellm_programs() -> Path:
    """The `bin` folder of LiteLLM's own environment."""
    return _environment("litellm", LITELLM) / "bin"


def vocabulary_packages() -> Path:
    """A folder to put on `sys.path`, with Qwen's and Mistral's tokenizers from their makers' packages."""
    return next(_environment("vocabularies", "--no-deps", "dashscope", "mistral-common").glob("lib/*/site-packages"))


def _environment(name: str, *requirements: str) -> Path:
    folder = CACHE / name
    finished = folder / "installed"
    if not finished.exists() or finished.read_text() != " ".join(requirements):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", *requirements], check=True)
        finished.write_text(" ".join(requirements))
    return folder
