"""The catalog's data files."""

import tomllib
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent


def read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / name).read_text(encoding="utf-8"))
