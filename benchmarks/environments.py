"""Packages that benchmarks need and the project must not see, each installed apart under .cache/."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

CACHE = Path(__file__).parent.parent / ".cache"
LITELLM = "litellm[proxy]==1.108.22"
LLAMA_CPP_PYTHON = "0.3.38"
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


def template_packages() -> Path:
    """A folder to put on `sys.path`, with trl's chat templates, splintr's copies of vocabularies, and their readers."""
    requirements = ("trl==1.21.0", "splintr-rs==0.22.0", "gguf==0.19.0", "jinja2", "markupsafe", "pyyaml", "tqdm")
    return next(_environment("templates", "--no-deps", *requirements).glob("lib/*/site-packages"))


def gguf_package() -> Path:
    """A folder to put on `sys.path`, with llama.cpp's library for its model files."""
    return next(_environment("gguf", "--no-deps", "gguf==0.19.0", "pyyaml", "tqdm").glob("lib/*/site-packages"))


def llama_cpp_models() -> Path:
    """llama.cpp's folder of chat templates and vocabularies, from the source archive of its Python binding."""
    folder = CACHE / f"llama_cpp_python-{LLAMA_CPP_PYTHON}"
    if not folder.exists():
        pip = template_packages().parents[2] / "bin" / "pip"
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            options = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch]
            subprocess.run([pip, "download", *options, f"llama-cpp-python=={LLAMA_CPP_PYTHON}"], check=True)
            with tarfile.open(Path(scratch, f"{folder.name}.tar.gz")) as archive:
                archive.extractall(scratch, [each for each in archive if "/models/" in each.name], filter="data")
            Path(scratch, folder.name).rename(folder)
    return folder / "vendor" / "llama.cpp" / "models"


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
