"""How each family writes tools, response schemas and calls into its prompt."""

from tokensvc.counting.templates.base import BREAK, CONTROL, Template
from tokensvc.counting.templates.claude import Claude
from tokensvc.counting.templates.google import Gemini3, Gemini20, Gemini25
from tokensvc.counting.templates.open_weights import (
    BareJson,
    CompactJson,
    DeepSeek,
    DeepSeekV41,
    JsonCalls,
    Mistral,
    MistralV3,
    MistralV7,
    MistralV11,
)
from tokensvc.counting.templates.openai import Gpt4, Gpt4o, Harmony, OllamaHarmony, OpenAI

__all__ = ["BREAK", "CONTROL", "TEMPLATES", "Template"]

TEMPLATES: dict[str, Template] = {
    "json": Template(),
    "json-calls": JsonCalls(),
    "bare-json": BareJson(),
    "compact-json": CompactJson(),
    "deepseek": DeepSeek(),
    "deepseek-v4.1": DeepSeekV41(),
    "mistral": Mistral(),
    "mistral-v11": MistralV11(),
    "mistral-v7": MistralV7(),
    "mistral-v3": MistralV3(),
    "gpt-4": Gpt4(),
    "gpt-4o": Gpt4o(),
    "openai": OpenAI(),
    "harmony": Harmony(),
    "ollama-harmony": OllamaHarmony(),
    "claude": Claude(),
    "gemini-2.0": Gemini20(),
    "gemini-2.5": Gemini25(),
    "gemini-3": Gemini3(),
}
