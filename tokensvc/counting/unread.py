"""Content that no reader knows: it is named in a warning, and counted for the bound alone."""

import re

from msgspec.structs import replace

from tokensvc.catalog import Profile
from tokensvc.counting.count_cache import cached_count
from tokensvc.counting.measure import Block, Counts, sum_counts
from tokensvc.counting.tally import quoted
from tokensvc.formats import Prompt
from tokensvc.formats.digests import digest_of
from tokensvc.formats.prompt import Unread

# Shorter unread values are mostly ids and labels, which can change without making a message another one.
_MIN_DIGESTED_UNREAD_LENGTH = 200
_MAX_NAMED_KEYS = 5


def with_unread(block: Block, unread: tuple[Unread, ...], profile: Profile) -> Block:
    if not unread:
        return block
    long = [entry.json for entry in unread if len(entry.json) >= _MIN_DIGESTED_UNREAD_LENGTH]
    counts = sum_counts([block.counts, *(unread_counts(entry, profile) for entry in unread)])
    return replace(block, digest=digest_of((block.digest, long)) if long else block.digest, counts=counts)


def unread_counts(unread: Unread, profile: Profile) -> Counts:
    return cached_count((digest_of(unread.json), "unread"), lambda tally: tally.unread(unread), profile)[0]


def unread_warnings(prompt: Prompt) -> list[str]:
    paths = list(dict.fromkeys(re.sub(r"^\w+\.|(?<=\[)\d+(?=\])", "", entry.path) for entry in prompt.all_unread))
    named = ", ".join(map(quoted, paths[:_MAX_NAMED_KEYS])) + (" and more" if paths[_MAX_NAMED_KEYS:] else "")
    return [f"Unread content in {named}: no reader knows it, so all of it is added to `tokens`."] if paths else []
