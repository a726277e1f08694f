"""List where our limits differ from LiteLLM's table and from genai-prices.

    python -m scripts.compare_limits [--all]

It compares the models in scripts/most_used_models.txt, or with --all every chat model that LiteLLM lists for these
makers. The exit status is 1 if a most used model has no rule in limits.toml, or differs with no `note`.
"""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.environments import litellm_data
from benchmarks.tables import table
from tokensvc.catalog.names import resolved
from tokensvc.catalog.windows import ModelLimits, find_limits, find_rule, listed_windows

MAX_USED = [
    line for line in Path(__file__).with_name("most_used_models.txt").read_text().splitlines() if line[0] != "#"
]
MAKERS_IN_LITELLM = (
    "amazon_nova", "anthropic", "cohere_chat", "dashscope", "deepseek", "gemini", "minimax", "mistral", "moonshot",
    "openai", "xai", "zai",
)  # fmt: skip


class Comparison(NamedTuple):
    model: str
    ours: ModelLimits
    litellm: int | None
    genai_prices: int | None

    @property
    def differs(self) -> bool:
        """LiteLLM's one figure is the window for some models, and the cap on input for others."""
        windows = (None, self.ours.window)
        return self.litellm not in (*windows, self.ours.input) or self.genai_prices not in windows

    @property
    def is_settled(self) -> bool:
        return bool(self.ours.match and (self.ours.note or not self.differs))


def compare(models: Iterable[str], litellm: Mapping[str, Any]) -> list[Comparison]:
    comparisons = []
    for model in models:
        maker, _ = find_rule(resolved(model)) or ("", None)
        theirs = litellm.get(model, {}).get("max_input_tokens"), listed_windows(resolved(model)).get(maker)
        comparisons.append(Comparison(model, find_limits(model, "default"), *theirs))
    return comparisons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--table", type=Path, help="a newer copy of LiteLLM's model_prices_and_context_window.json")
    arguments = parser.parse_args()
    path = arguments.table or litellm_data() / "model_prices_and_context_window_backup.json"
    litellm = json.loads(path.read_bytes())
    others = [
        model
        for model, facts in litellm.items()
        if facts.get("litellm_provider") in MAKERS_IN_LITELLM and facts.get("mode") in ("chat", "responses")
    ]
    comparisons = compare(dict.fromkeys([*MAX_USED, *others] if arguments.all else MAX_USED), litellm)
    rows = [
        [model, *(f"{n:,}" if n else "" for n in (ours.window, ours.input, *theirs)), ours.note]
        for model, ours, *theirs in (each for each in comparisons if each.differs)
    ]
    print(table(("Model", "Our window", "Our input cap", "LiteLLM", "genai-prices", "Note"), rows))
    if unsettled := [each.model for each in comparisons if each.model in MAX_USED and not each.is_settled]:
        sys.exit(f"Not settled: {', '.join(unsettled)}")


if __name__ == "__main__":
    main()
