"""Runs in the renderers' environment: a JSON list of [renderer, request] in, a JSON list of token counts out.

Its argument is a folder of vocabularies. Requests are in OpenAI's chat format.
"""

import json
import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

Request = dict[str, Any]


@cache
def _mistral_tokenizer(version: str, folder: Path) -> Any:
    """The package carries one Tekken file. Later ones have the same text tokens, and more control tokens."""
    tokenizers = import_module("mistral_common.tokens.tokenizers.mistral").MistralTokenizer
    special = import_module("mistral_common.tokens.tokenizers.base").SpecialTokens
    document = json.loads((tokenizers._data_path() / "tekken_240911.json").read_bytes())
    document = {name: document[name] for name in ("config", "vocab")}
    document["config"]["version"] = version
    document["special_tokens"] = [
        {"rank": rank, "token_str": token.value, "is_control": True} for rank, token in enumerate(special)
    ]
    path = folder / f"tekken_{version}.json"
    path.write_text(json.dumps(document), encoding="utf-8")
    return tokenizers.from_file(path)


def mistral(version: str, request: Request, folder: Path) -> int:
    requests = import_module("mistral_common.protocol.instruct.request").ChatCompletionRequest
    parsed = requests.from_openai(request["messages"], tools=request.get("tools"))
    return len(_mistral_tokenizer(version, folder).encode_chat_completion(parsed).tokens)


@cache
def _deepseek_encoding(version: str, folder: Path) -> Any:
    recipe = import_module("deepseek_recipe")
    encoding = {"v4": recipe.DeepseekV4Encoding, "v4.1": recipe.DeepseekV41Encoding}[version]
    vocabulary = (folder / "deepseek-v3" / "tokenizer.json").read_text(encoding="utf-8")
    # V4.1 has one more control token, which takes the place of one that no prompt here uses.
    return encoding().with_tokenizer(recipe.Tokenizer.from_str(vocabulary.replace("political\uff5c>", "System\uff5c>")))


def deepseek(version: str, request: Request, folder: Path) -> int:
    recipe = import_module("deepseek_recipe")
    model = {"v4": "DeepSeek-V4-Pro", "v4.1": "DeepSeek-V4.1-Flash"}[version]
    converted = recipe.ChatCompletionRequest({**request, "model": model}).convert(recipe.ConversionOptions())
    return len(_deepseek_encoding(version, folder).encode(converted.conversation))


def harmony(_: str, request: Request, folder: Path) -> int:
    """Harmony takes no chat request, so this maps one as OpenAI's guide to the format does."""
    os.environ["TIKTOKEN_ENCODINGS_BASE"] = str(folder)
    h = import_module("openai_harmony")
    functions = [tool["function"] for tool in request["tools"]]
    developer = h.DeveloperContent.new().with_function_tools([h.ToolDescription(**each) for each in functions])
    messages = []
    names: dict[str, str] = {}
    for message in request["messages"]:
        role, text = message["role"], message.get("content")
        if role == "system":
            developer = developer.with_instructions(text)
        elif role == "user":
            messages.append(h.Message.from_role_and_content(h.Role.USER, text))
        elif role == "tool":
            result = h.Message.from_author_and_content(h.Author.new(h.Role.TOOL, names[message["tool_call_id"]]), text)
            messages.append(result.with_channel("commentary").with_recipient("assistant"))
        elif text:
            channel = "commentary" if message.get("tool_calls") else "final"
            messages.append(h.Message.from_role_and_content(h.Role.ASSISTANT, text).with_channel(channel))
        for call in message.get("tool_calls", ()):
            name = names[call["id"]] = f"functions.{call['function']['name']}"
            written = h.Message.from_role_and_content(h.Role.ASSISTANT, call["function"]["arguments"])
            messages.append(
                written.with_channel("commentary").with_recipient(name).with_content_type("<|constrain|>json")
            )
    system = h.SystemContent.new().with_conversation_start_date("2026-01-15")
    head = [
        h.Message.from_role_and_content(h.Role.SYSTEM, system),
        h.Message.from_role_and_content(h.Role.DEVELOPER, developer),
    ]
    encoding = h.load_harmony_encoding(h.HarmonyEncodingName.HARMONY_GPT_OSS)
    conversation = h.Conversation.from_messages([*head, *messages])
    return len(encoding.render_conversation_for_completion(conversation, h.Role.ASSISTANT))


def count(renderer: str, request: Request, folder: Path) -> int:
    maker, _, version = renderer.partition(" ")
    return {"mistral": mistral, "deepseek": deepseek, "harmony": harmony}[maker](version, request, folder)


if __name__ == "__main__":
    print(json.dumps([count(renderer, request, Path(sys.argv[1])) for renderer, request in json.load(sys.stdin)]))
