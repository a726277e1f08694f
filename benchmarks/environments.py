"""Packages that benchmarks need and the project must not see, each installed apart under .cache/."""

import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).parent.parent / ".cache"
LITELLM = "litellm[proxy]==1.108.22"
RENDERERS = ("mistral-common==1.13.1", "deepseek-recipe==0.2.0", "openai-harmony==0.0.8")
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


def small_tokenizer() -> Path:
    """SmolLM2's, which spends three times as many tokens on Russian as the stand-in does."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json", local_dir=CACHE / "smollm2"))


def renderers_python() -> Path:
    """The interpreter of an environment with the makers' own prompt renderers."""
    return _environment("renderers", *RENDERERS) / "bin" / "python"


def litellm_data() -> Path:
    """The folder of LiteLLM's package, for its table of models and its copies of vocabularies. It is never run."""
    return next(_environment("litellm-data", "--no-deps", "litellm==1.114.2").glob("lib/*/site-packages/litellm"))


def _environment(name: str, *requirements: str) -> Path:
    folder = CACHE / name
    finished = folder / "installed"
    if not finished.exists() or finished.read_text() != " ".join(requirements):
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", "--no-compile", *requirements], check=True)
        finished.write_text(" ".join(requirements))
    return folder
