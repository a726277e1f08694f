"""Recorded calls: one JSON object a line, plain or compressed."""

import gzip
import json
import lzma
from pathlib import Path
from typing import Any


def read_recordings(path: Path) -> list[dict[str, Any]]:
    content = path.read_bytes()
    if path.suffix in (".gz", ".xz"):
        content = gzip.decompress(content) if path.suffix == ".gz" else lzma.decompress(content)
    return [json.loads(line) for line in content.splitlines() if line.strip()]
