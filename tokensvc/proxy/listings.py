"""Ask an upstream for the window that it serves for a model, which is often far below the trained one.

The list of models comes first, and its shape says which server this is. No request here makes a server load a model.
"""

import asyncio
import re
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import httpx2
import msgspec
from msgspec import Struct

from tokensvc.schemas.fields import MAX_TOKENS

MAX_REPLY_BYTES = 16 * 2**20
_TIMEOUT_SECONDS = 10.0
# These describe the call that the headers were taken from.
_OF_THE_CALL = re.compile(r"host|connection|expect|transfer-encoding|content-.*|accept.*", re.IGNORECASE)
_CALL_PATH = re.compile(
    r"(?P<root>.*?)(?:(?P<version>/v1|/api/v0)?/(?:chat/completions|responses|messages)"
    r"|/v1\w*/models/.+:\w+|(?P<ollama>/api/(?:chat|generate)))/?"
)
_NUM_CTX = re.compile(r"^num_ctx\s+(\d{1,9})\s*$", re.MULTILINE)
_LITELLM_CREATED = 1677610602  # the date that it gives to every model
_MAX_WINDOW_THAT_OPENROUTER_CUTS = 8192

_Entry = dict[str, Any]


class ServedWindow(Struct, frozen=True, kw_only=True):
    """At least one size is set.

    A server that holds only the prompt against its window, whatever `max_tokens` says, has `max_input_tokens` alone.
    """

    context_window: int | None = None  # shared by the prompt and the reserved output
    max_input_tokens: int | None = None
    truncates: bool = False  # a longer prompt is cut in silence, so no refusal will come


class NoWindow(Enum):
    NOT_YET = auto()
    """The model is not loaded, or the server did not answer. Ask again after a reply."""
    NOT_LISTED = auto()


async def served_window(
    transport: httpx2.AsyncBaseTransport,
    call_url: httpx2.URL,
    headers: Mapping[str, str],
    model: str,
    timeout: float = _TIMEOUT_SECONDS,
) -> ServedWindow | NoWindow:
    """Asks the server that a model call went to, with that call's `headers`. `timeout` covers all the requests."""
    path = _CALL_PATH.fullmatch(call_url.raw_path.partition(b"?")[0].decode())
    if path is None:
        return NoWindow.NOT_LISTED
    server = _Server(transport, call_url, path["root"], headers)
    try:
        async with asyncio.timeout(timeout):
            if path["ollama"]:
                return await _from_ollama(server, model)
            # Copilot lists its models outside /v1 even for a call inside it, and others do the opposite.
            for version in (path["version"], "") if path["version"] else ("", "/v1"):
                if isinstance(reply := await server.ask(f"{version}/models"), dict) and "data" in reply:
                    return await _from_list(server, _entries(reply, "data"), model)
    except (httpx2.TransportError, TimeoutError, _BusyError):
        return NoWindow.NOT_YET
    except (httpx2.InvalidURL, UnicodeError):  # the model's name or a header cannot be sent
        pass
    return NoWindow.NOT_LISTED


class _BusyError(Exception):
    """The server may answer later."""


class _Server:
    """Only the path of `url` is ever replaced, and a bare transport follows no redirect, so no other host is asked."""

    def __init__(
        self, transport: httpx2.AsyncBaseTransport, url: httpx2.URL, root: str, headers: Mapping[str, str]
    ) -> None:
        self._transport, self._url, self._root = transport, url, root
        own = {name: value for name, value in headers.items() if not _OF_THE_CALL.fullmatch(name)}
        self._headers = {**own, "accept": "application/json", "accept-encoding": "gzip"}

    async def ask(self, path: str, query: Mapping[str, str] | None = None, body: object = None) -> object:
        """The reply's JSON, or None if it has none."""
        url = self._url.copy_with(raw_path=f"{self._root}{path}".encode())
        method = "GET" if body is None else "POST"
        request = httpx2.Request(method, url, params=query, headers=self._headers, json=body)
        response = await self._transport.handle_async_request(request)
        try:
            if response.status_code in (408, 429, 502, 503, 504):
                raise _BusyError
            if response.status_code != 200:
                return None
            content = bytearray()
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    return None
            return await asyncio.to_thread(msgspec.json.decode, content)
        except (httpx2.DecodingError, msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        finally:
            await response.aclose()


async def _from_list(server: _Server, models: list[_Entry], model: str) -> ServedWindow | NoWindow:
    owners = [each.get("owned_by") for each in models]
    if "llamacpp" in owners or any(_at(each, "meta", "n_ctx_train") for each in models):
        return await _from_llama_cpp(server, models, model)
    if any(map(_is_from_ollama, models)):
        return await _from_ollama(server, model)
    if "organization_owner" in owners:
        return await _from_lm_studio(server, model)
    if "sglang" in owners:
        # It has one model, and answers to any name.
        return await _from_sglang(server, models[0])
    window = _stated_in(_entry_for(models, model))
    if window is NoWindow.NOT_LISTED and models and all(each.get("created") == _LITELLM_CREATED for each in models):
        # Older releases of LiteLLM leave the sizes out of the list.
        groups = _entries(await server.ask("/model_group/info"), "data")
        return _stated_in(_find(groups, "model_group", model))
    return window


def _entry_for(models: list[_Entry], model: str) -> _Entry:
    entry = _find(models, "id", model)
    if not entry and "top_provider" in (base := _find(models, "id", model.rpartition(":")[0])):
        return base  # OpenRouter does not list routing suffixes such as `:nitro`.
    if isinstance(parent := entry.get("parent"), str) and not entry.get("max_model_len"):
        return _find(models, "id", parent) or entry  # vLLM gives a LoRA adapter no size of its own.
    return entry


def _stated_in(entry: _Entry) -> ServedWindow | NoWindow:
    if limits := _at(entry, "capabilities", "limits"):  # Copilot, which enforces the cap on the prompt
        cap = _size(_at(limits, "max_prompt_tokens"))
        return _window(max_input_tokens=cap) if cap else _window(_at(limits, "max_context_window_tokens"))
    if entry.get("state") in ("loaded", "not-loaded"):  # LM Studio's older list
        loaded = _window(max_input_tokens=entry.get("loaded_context_length"), truncates=True)
        return loaded if entry["state"] == "loaded" else NoWindow.NOT_YET
    if "top_provider" in entry:
        # OpenRouter. The top provider's own size may be lower, but a longer prompt is routed to a wider host.
        size = _size(entry.get("context_length")) or _size(_at(entry, "top_provider", "context_length"))
        return _window(size, truncates=(size or 0) <= _MAX_WINDOW_THAT_OPENROUTER_CUTS)
    # vLLM, gateways that list as OpenRouter does, and LiteLLM.
    return _window(entry.get("max_model_len") or entry.get("context_length"), entry.get("max_input_tokens"))


async def _from_llama_cpp(server: _Server, models: list[_Entry], model: str) -> ServedWindow | NoWindow:
    # Alone, it has one model and answers to any name. As a router it gives each model a status.
    entry, query = models[0], {"autoload": "false"}
    if "status" in entry:
        aliased = (each for each in models if isinstance(each.get("aliases"), list) and model in each["aliases"])
        entry = _find(models, "id", model) or next(aliased, {})
        if not entry:
            return NoWindow.NOT_LISTED
        if _at(entry, "status", "value") != "loaded":
            return NoWindow.NOT_YET
        query["model"] = model
    size = _at(entry, "meta", "n_ctx") or _at(await server.ask("/props", query), "default_generation_settings", "n_ctx")
    return _window(max_input_tokens=size)


def _is_from_ollama(entry: _Entry) -> bool:
    """Its ids are `[namespace/]name:tag`, and the owner is the namespace."""
    id, owner = str(entry.get("id")), entry.get("owned_by")
    return owner == "library" or (":" in id and [owner] == id.split("/")[-2:-1] and "context_length" not in entry)


async def _from_ollama(server: _Server, model: str) -> ServedWindow | NoWindow:
    running = await server.ask("/api/ps")
    if not (isinstance(running, dict) and "models" in running):
        return NoWindow.NOT_LISTED
    for entry in _entries(running, "models"):
        if _with_tag(model) in (_with_tag(str(entry.get(key))) for key in ("name", "model")):
            return _window(max_input_tokens=entry.get("context_length"), truncates=True)
    shown = await server.ask("/api/show", body={"model": model})
    architecture = _at(shown, "model_info", "general.architecture")
    trained = _size(_at(shown, "model_info", f"{architecture}.context_length"))
    if _at(shown, "remote_host") or model.endswith((":cloud", "-cloud")):
        return _window(max_input_tokens=trained)  # A cloud model is never loaded here, and runs at its maximum.
    if (chosen := _NUM_CTX.search(str(_at(shown, "parameters")))) and (size := int(chosen[1])):
        return _window(max_input_tokens=min(size, trained or size), truncates=True)
    return NoWindow.NOT_YET


def _with_tag(name: str) -> str:
    return (name if ":" in name.rpartition("/")[2] else f"{name}:latest").lower()


async def _from_lm_studio(server: _Server, model: str) -> ServedWindow | NoWindow:
    models = _entries(await server.ask("/api/v1/models"), "models")
    if not models:
        return _stated_in(_find(_entries(await server.ask("/api/v0/models"), "data"), "id", model))
    instances = [instance for each in models for instance in _entries(each, "loaded_instances")]
    of_model = _entries(_find(models, "key", model), "loaded_instances")
    instance = _find(instances, "id", model) or next(iter(of_model), {})
    if not instance:
        return NoWindow.NOT_YET
    # Whether it cuts is a setting that it does not list. The default drops the middle of the history.
    return _window(max_input_tokens=_at(instance, "config", "context_length"), truncates=True)


async def _from_sglang(server: _Server, entry: _Entry) -> ServedWindow | NoWindow:
    """Its memory can hold the prompt to less than the window."""
    settings = await server.ask("/server_info") or await server.ask("/get_server_info")
    truncates = _at(settings, "allow_auto_truncate") is True
    return _window(entry.get("max_model_len"), _at(settings, "max_req_input_len"), truncates)


def _window(
    context_window: object = None, max_input_tokens: object = None, truncates: bool = False
) -> ServedWindow | NoWindow:
    window, cap = _size(context_window), _size(max_input_tokens)
    if window is None and cap is None:
        return NoWindow.NOT_LISTED
    return ServedWindow(context_window=window, max_input_tokens=cap, truncates=truncates)


def _size(value: object) -> int | None:
    """LiteLLM writes sizes as floats."""
    return int(value) if isinstance(value, int | float) and 1 < value <= MAX_TOKENS else None


def _at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _entries(value: object, key: str) -> list[_Entry]:
    listed = _at(value, key)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _find(entries: list[_Entry], key: str, name: str) -> _Entry:
    return next((entry for entry in entries if entry.get(key) == name), {})
