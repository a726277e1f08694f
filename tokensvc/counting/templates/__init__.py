"""How each family writes tools, response schemas and calls into its prompt."""

from tokensvc.counting.templates.base import BREAK, CONTROL, Template
from tokensvc.counting.templates.claude import Claude
from tokensvc.counting.templates.glm import Glm, Glm47, Glm51, Glm52
from tokensvc.counting.templates.google import Gemini3, Gemini20, Gemini25, Gemma4
from tokensvc.counting.templates.kimi import KimiK2, KimiK3
from tokensvc.counting.templates.minimax import MiniMaxM2, MiniMaxM3
from tokensvc.counting.templates.open_weights import (
    BareJson,
    CompactJson,
    DeepSeek,
    DeepSeekV31,
    DeepSeekV32,
    DeepSeekV41,
    JsonCalls,
    Mistral,
    MistralV3,
    MistralV7,
    MistralV11,
    QuotedResults,
)
from tokensvc.counting.templates.openai import Gpt4, Gpt4o, Harmony, OllamaHarmony, OpenAI, QuotedHarmony
from tokensvc.counting.templates.qwen import Qwen, Qwen35, Qwen38, QwenCoder

__all__ = ["BREAK", "CONTROL", "TEMPLATES", "Template"]

TEMPLATES: dict[str, Template] = {
    "json": Template(),
    "json-calls": JsonCalls(),
    "bare-json": BareJson(),
    "compact-json": CompactJson(),
    "quoted-results": QuotedResults(),
    "qwen": Qwen(),
    "qwen-coder": QwenCoder(),
    "qwen3.5": Qwen35(),
    "qwen3.8": Qwen38(),
    "glm": Glm(),
    "glm-4.7": Glm47(),
    "glm-5.1": Glm51(),
    "glm-5.2": Glm52(),
    "kimi-k2": KimiK2(),
    "kimi-k3": KimiK3(),
    "minimax-m2": MiniMaxM2(),
    "minimax-m3": MiniMaxM3(),
    "gemma-4": Gemma4(),
    "deepseek-v3.1": DeepSeekV31(),
    "deepseek-v3.2": DeepSeekV32(),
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
    "quoted-harmony": QuotedHarmony(),
    "ollama-harmony": OllamaHarmony(),
    "claude": Claude(),
    "gemini-2.0": Gemini20(),
    "gemini-2.5": Gemini25(),
    "gemini-3": Gemini3(),
}
