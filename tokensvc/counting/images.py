"""An image's price by each provider's rule. Only its header is read."""

import io
import math
from bisect import bisect_right

from tokensvc.catalog.families import CropRule, FlatRule, ImageRule, PatchRule, TileRule

USUAL_SIZE = (1024, 768)
_LARGEST_EDGE = 2**20


def image_size(content: bytes) -> tuple[int, int] | None:
    import imagesize

    width, height = imagesize.get(io.BytesIO(content), exif_rotation=False)
    return (int(width), int(height)) if 1 <= width <= _LARGEST_EDGE and 1 <= height <= _LARGEST_EDGE else None


def image_tokens(rule: ImageRule, width: int, height: int, detail: str) -> int:
    match rule:
        case TileRule():
            return rule.base if detail == "low" else rule.base + rule.tile * _tiles(width, height)
        case PatchRule():
            edge, budget = rule.limits.get(detail, rule.limits["auto"])
            columns, rows = _patches(width, height, rule.patch, edge, budget)
            return math.ceil(round(columns * rows * rule.multiplier, 6)) + rule.per_row * rows
        case FlatRule():
            return rule.tokens.get(detail, rule.tokens["auto"])
        case CropRule():
            if max(width, height) <= rule.small_edge:
                return rule.tile
            side = min(max(min(width, height) / 1.5, 256), 768)
            return rule.tile * (1 + math.ceil(width / side) * math.ceil(height / side))


def _tiles(width: int, height: int) -> int:
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    return math.ceil(max(int(width * scale), 1) / 512) * math.ceil(max(int(height * scale), 1) / 512)


def _patches(width: int, height: int, patch: int, edge: int, budget: int) -> tuple[int, int]:
    """Columns and rows of patches at the largest size that meets both limits."""
    longest = max(width, height)

    def grid(long_edge: int) -> tuple[int, int]:
        columns, rows = (math.ceil(max(round(side * long_edge / longest), 1) / patch) for side in (width, height))
        return columns, rows

    sizes = range(1, min(longest, edge) + 1)
    return grid(bisect_right(sizes, budget, key=lambda size: math.prod(grid(size))))
