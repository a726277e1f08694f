"""Fit each stand-in tokenizer's slopes against the real tokenizer.

    scripts/build_corpus.sh CORPUS
    python -m scripts.fit_stand_ins CORPUS

Every tokenizer in `tokensvc tokenizers list` must be installed, or with `--only` those that it names.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import lsq_linear

from tokensvc.catalog.families import UNKNOWN_FAMILY
from tokensvc.catalog.fitted import STAND_INS_FILE, StandIn, stand_ins
from tokensvc.counting.features import TEXT_TRAITS
from tokensvc.counting.traits import add_traits
from tokensvc.tokenizing import engines
from tokensvc.tokenizing.vocabularies import known_vocabularies, locate_override

Array = NDArray[np.float64]

BUILT_IN = ("o200k_base", "cl100k_base")
OPEN_WEIGHT = ("deepseek-v3", "qwen", "llama3", "llama4", "tekken")
SAMPLE_CHARACTERS = 6_000
SAMPLES_PER_KIND = 300
# A plain word is one token nearly everywhere, and editors count thousands of them one at a time.
MIN_TEXT_SLOPE = 0.95
# Gemma's fit presses against that floor, which leaves a text of plain words 5% short.
OWN_MIN_SLOPES = {"gemma3": 0.97}


def read_samples(corpus: Path) -> list[tuple[str, str]]:
    """Pieces of text with their kind, which is the name of their folder."""
    samples = []
    for folder in sorted(corpus.iterdir()):
        texts = (file.read_text(errors="ignore")[: 6 * SAMPLE_CHARACTERS] for file in sorted(folder.iterdir()))
        pieces = [
            text[at : at + SAMPLE_CHARACTERS] for text in texts for at in range(0, len(text) - 1000, SAMPLE_CHARACTERS)
        ]
        random.Random(0).shuffle(pieces)
        samples += [(folder.name, piece) for piece in pieces[:SAMPLES_PER_KIND]]
    return samples


def count_all(tokenizer: str, texts: list[str]) -> Array:
    engine = engines.load(locate_override(tokenizer))
    return np.array([engine.count(text) for text in texts], dtype=float)


def traits_of(text: str) -> list[float]:
    counts: dict[str, float] = {}
    add_traits(counts, text, detailed=True)
    return [counts.get(trait, 0) for trait in TEXT_TRAITS]


def fit_slopes(features: Array, truth: Array, weights: Array, least: float) -> tuple[Array, Array]:
    """Slopes, and the relative errors that they leave. None is negative, so no text can get a negative count."""
    relative = features / truth[:, None]
    lower = [least] + [0.0] * len(TEXT_TRAITS)
    slopes = lsq_linear(relative * weights[:, None], weights, bounds=(lower, np.inf), method="bvls").x
    return slopes, relative @ slopes - 1


def fit_stand_ins(corpus: Path, only: list[str]) -> dict[str, StandIn]:
    kinds, texts = map(list, zip(*read_samples(corpus), strict=True))
    sizes = Counter(kinds)
    weights = np.array([sizes[kind] ** -0.5 for kind in kinds])
    traits = np.array([traits_of(text) for text in texts])
    names = only or [name for name, known in known_vocabularies().items() if not known.resembles]
    counts, spread = {name: count_all(name, texts) for name in dict.fromkeys([*BUILT_IN, *names])}, 0.0
    if not only:
        # A model that nobody knows is most likely to have a tokenizer like those of the open-weight families.
        counts[UNKNOWN_FAMILY] = np.median([counts[name] for name in OPEN_WEIGHT], axis=0)
        spread = float(np.std([counts[name] / counts[UNKNOWN_FAMILY] for name in (*OPEN_WEIGHT, "gemma3")]))
    fitted = {}
    for name in [name for name in counts if name not in BUILT_IN]:
        candidates = BUILT_IN[:1] if name == UNKNOWN_FAMILY else BUILT_IN
        least = OWN_MIN_SLOPES.get(name, MIN_TEXT_SLOPE)
        fits = {base: fit_slopes(np.c_[counts[base], traits], counts[name], weights, least) for base in candidates}
        spreads = {base: float(np.average(errors**2, weights=weights**2) ** 0.5) for base, (_, errors) in fits.items()}
        base = min(spreads, key=spreads.__getitem__)
        slopes, errors = fits[base]
        fitted[name] = StandIn(
            tokenizer=base,
            slopes={
                key: round(float(slope), 4)
                for key, slope in zip(("text", *TEXT_TRAITS), slopes, strict=True)
                if slope > 5e-5
            },
            error=round(spreads[base] + (spread if name == UNKNOWN_FAMILY else 0), 4),
        )
        by_kind = (f"{kind} {np.abs(errors[np.array(kinds) == kind]).mean():.1%}" for kind in sizes)
        print(f"{name} from {base}: {', '.join(by_kind)}")
    return fitted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--out", type=Path, default=STAND_INS_FILE)
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="leave the other stand-ins as they are")
    arguments = parser.parse_args()
    fitted = (stand_ins() if arguments.only else {}) | fit_stand_ins(arguments.corpus, arguments.only)
    arguments.out.write_bytes(msgspec.json.format(msgspec.json.encode(fitted)) + b"\n")


if __name__ == "__main__":
    main()
