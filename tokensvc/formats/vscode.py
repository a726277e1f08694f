"""VS Code's language-model messages, with each part tagged by `type`."""

from tokensvc.errors import InvalidInputError
from tokensvc.formats.blocks import read_content
from tokensvc.formats.prompt import Message, Prompt
from tokensvc.formats.reading import Json, Node
from tokensvc.formats.tools import read_tools
from tokensvc.formats.wire_format import Outline, WireFormat

_ROLES = {1: "user", 2: "assistant", 3: "system"}
_TOOL_MODE_REQUIRED = 2


class VsCode(WireFormat):
    name = "vscode"
    system_is_a_message = True
    settings = "justification modelOptions"
    labels = "audience"
    cache_settings = "modelOptions"

    def recognizes(self, outline: Outline) -> bool:
        return any(isinstance(message.get("role"), int) for message in outline.messages)

    def read_request(self, body: Node) -> Prompt:
        body.require("messages")
        messages, tools = self.read_messages(body), read_tools(body)
        is_forced = body.take("toolMode") == _TOOL_MODE_REQUIRED
        return Prompt(self.name, messages, tools=tools, tool_choice="required" if is_forced else "auto")

    def read_message(self, message: Node, index: int) -> Message:
        role = message.take("role")
        if type(role) is int:
            role = _ROLES.get(role)
        if not isinstance(role, str):
            raise InvalidInputError(f"{message.path}.role", "expected 1 (user), 2 (assistant) or 3 (system)")
        return Message(role, read_content(message, "content"), index, message.string("name"))

    def user_message(self, text: str, beside: Json) -> Json:
        return {"role": 1, "content": [self.text_block(text)]}

    def text_block(self, text: str) -> Json:
        return {"type": "text", "value": text}
