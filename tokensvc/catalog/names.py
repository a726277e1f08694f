"""Model ids as people write them, reduced to one spelling that rules can match."""

import re
from functools import cache

from tokensvc.catalog.data import read_toml

_VENDOR_PREFIX = re.compile(
    r"^(ft:|([a-z]{2,6}(-gov)?\.)?"
    r"(anthropic|openai|meta|mistral|google|qwen|amazon|cohere|moonshot(ai)?|minimax|nvidia|xai|zai)\.)"
)
_SEPARATORS = re.compile(r"[^a-z0-9]+")
_GLUED_VERSION = re.compile(r"\b(gpt|claude|opus|sonnet|haiku|gemini|gemma|llama|qwen|grok|glm|phi|nemotron)(?=\d)")
_VERSION_FIRST = re.compile(r"claude-([4-9](?:-\d)?)-(opus|sonnet|haiku)")
_WINDOW_SUFFIX = re.compile(r"\[([1-9]\d{0,2})([km])\]\s*$|-(1)(m)$", re.IGNORECASE)
_LOCAL_SERVER = re.compile(
    r"ollama|lm.?studio|llama.?(cpp|server|file|swap)|vllm|sglang|kobold|\b(mlx|tgi|jan|local(host|ai)?)\b|127\.0\.0\.1"
)
# A server's name as a prefix, an Ollama tag, a file, or a quantization that only local servers load.
_LOCAL_ID = re.compile(
    r"^(ollama(_chat)?|lm.?studio|(hosted_)?vllm|llamafile)/|:(latest|e?[\d.x]+[bm])\b|^/|gguf|\bmlx\b|\bi?q\d_[k01]"
)
_OLLAMA = re.compile(r"ollama|:11434\b|:(latest|e?[\d.x]+[bm])\b")  # its name, its port or one of its tags
_OLLAMA_CLOUD = re.compile(r"[:-]cloud$|^((www\.|api\.)?ollama\.com(:443)?|ollama[-_ ]?cloud) ")
# Endings that name a release or a packaging of a model.
_VARIANT = re.compile(
    r"-(latest|preview|exp|free|cloud|thinking|instruct|it|maas|tput|fp\d+|q\d\w*|v\d|\d{4}|\d{8}|\d\d-\d\d|0)$"
)
_SIZE = re.compile(r"-\d+[mbt]$")
_EXPERTS = re.compile(r"(?<=\db)-(a\d+b|\d+e)\b")  # the active part of a size, or the number of experts
# Endings that name a file or its quantization, which leave the model as it is.
_PACKAGING = re.compile(
    r"-(gguf|mlx|awq|gptq|latest|ud|\d+-of-\d+|(b?f|fp|mxfp|int)\d+|\d+bit|[it]?q\d+(-([01kmsl]|x+[sl]|nl))*)$"
)


def canonical(model: str) -> str:
    """`us.anthropic.claude-sonnet-4-5-v1:0` gives `claude-sonnet-4-5-v1-0`, and `Llama3.2:3B` gives `llama-3-2-3b`."""
    name = _WINDOW_SUFFIX.sub("", model.strip()).lower().rstrip("/").rpartition("/")[2]
    name = _SEPARATORS.sub("-", _VENDOR_PREFIX.sub("", name)).strip("-")
    return _VERSION_FIRST.sub(r"claude-\2-\1", _GLUED_VERSION.sub(r"\1-", name))


def resolved(model: str) -> str:
    """The canonical id, with an alias such as `claude-opus-latest` replaced by the model that it means."""
    name = canonical(model)
    return next((target for alias, target in _aliases().items() if re.fullmatch(alias, name)), name)


def shorter_names(name: str) -> list[str]:
    """A canonical id, and what is left as each ending that keeps its window goes."""
    names = [_EXPERTS.sub("", name)]
    while ending := _VARIANT.search(names[-1]):
        names.append(names[-1][: ending.start()])
    return names


def without_size(name: str) -> str:
    """`qwen-3-coder-480b-a35b-instruct` gives `qwen-3-coder`."""
    return _SIZE.sub("", shorter_names(name)[-1])


def without_packaging(name: str) -> str:
    """`smollm2-135m-instruct-gguf-q8-0` gives `smollm2-135m-instruct`."""
    while ending := _PACKAGING.search(name):
        name = name[: ending.start()]
    return name


def stated_window(model: str) -> int | None:
    """From a suffix such as `[1m]`."""
    suffix = _WINDOW_SUFFIX.search(model)
    if suffix is None:
        return None
    number, unit = filter(None, suffix.groups())
    return int(number) * (1_000 if unit in "kK" else 1_000_000)


def is_local(model: str, gateway: str) -> bool:
    """Whether the user runs the server, whose window is then a setting that no list knows."""
    return not is_ollama_cloud(model, gateway) and bool(
        _LOCAL_SERVER.search(gateway) or _LOCAL_ID.search(model.lower())
    )


def is_local_ollama(model: str, gateway: str) -> bool:
    return not is_ollama_cloud(model, gateway) and _OLLAMA.search(f"{gateway} {model}".lower()) is not None


def is_ollama_cloud(model: str, gateway: str) -> bool:
    """These run at their whole window, whatever `num_ctx` a request sets."""
    return _OLLAMA_CLOUD.search(f"{gateway} {model}".lower()) is not None


@cache
def _aliases() -> dict[str, str]:
    return read_toml("aliases.toml")
