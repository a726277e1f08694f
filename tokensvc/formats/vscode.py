"""VS Code's language-model messages, with each part tagged by `type`."""

from tokensvc.errors import InvalidInputError
from tokensvc.formats.blocks import read_content
from tokensvc.formats.prompt import Message, Prompt
from tokensvc.formats.reading import Json, objects, require, string
from tokensvc.formats.shared import arrange, read_tools

_ROLES = {1: "user", 2: "assistant", 3: "system"}
_TOOL_MODE_REQUIRED = 2


def read_request(body: Json, path: str) -> Prompt:
    require(body, "messages", path)
    wire = enumerate(objects(body, "messages", path))
    system, messages = arrange(read_message(message, place, index) for index, (message, place) in wire)
    required = body.get("toolMode") == _TOOL_MODE_REQUIRED
    return Prompt("vscode", messages, system, read_tools(body, path), tool_choice="required" if required else "auto")


def read_message(message: Json, path: str, index: int) -> Message:
    role = message.get("role")
    if type(role) is int:
        role = _ROLES.get(role)
    if not isinstance(role, str):
        raise InvalidInputError(f"{path}.role", "expected 1 (user), 2 (assistant) or 3 (system)")
    return Message(role, read_content(message.get("content"), f"{path}.content"), index, string(message, "name", path))
