"""Seeded text of the kinds that fill an agent's prompt.

Code and prose are slices of Python's standard library and its help topics. JSON and logs are generated. Non-English
text is made of Faker's word lists, so its words are real and its sentences are not.
"""

import json
import sysconfig
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from pydoc_data.topics import topics
from random import Random

_LANGUAGES = {"ru_RU": " ", "zh_CN": "", "ja_JP": "", "de_DE": " ", "fr_FR": " ", "pl_PL": " ", "ar_AA": " "}


def code(random: Random, characters: int) -> str:
    return _slice(_source_code(), random, characters)


def prose(random: Random, characters: int) -> str:
    return _slice(_help_topics(), random, characters)


def json_records(random: Random, characters: int) -> str:
    words, indent = _words("en_US"), random.choice([None, 2])

    def record() -> str:
        fields = {
            "id": random.randrange(10**7),
            "name": "_".join(random.choices(words, k=2)),
            "score": round(random.random() * 100, 3),
            "tags": random.choices(words, k=random.randrange(4)),
            "active": random.random() < 0.5,
        }
        return json.dumps(fields, indent=indent) + ",\n"

    return _repeat(record, characters)


def logs(random: Random, characters: int) -> str:
    words = _words("en_US")

    def line() -> str:
        time = f"{random.randrange(24):02}:{random.randrange(60):02}:{random.random() * 60:06.3f}"
        level = random.choice(["INFO", "INFO", "DEBUG", "WARN", "ERROR"])
        event = " ".join(random.choices(words, k=random.randrange(2, 8)))
        return f"2026-03-14T{time}Z {level} [{random.getrandbits(32):08x}] {event} in {random.randrange(9000)}ms\n"

    return _repeat(line, characters)


def non_english(random: Random, characters: int) -> str:
    return in_language(random.choice(list(_LANGUAGES)), random, characters)


def in_language(language: str, random: Random, characters: int) -> str:
    words, space = _words(language), _LANGUAGES[language]

    def sentence() -> str:
        return space.join(random.choices(words, k=random.randrange(5, 18))) + (". " if space else "。")

    # A character of Chinese or Japanese holds about as much as three of English.
    return _repeat(sentence, characters if space else characters // 3)


KINDS = (code, json_records, logs, prose, non_english)


def _slice(text: str, random: Random, characters: int) -> str:
    start = random.randrange(max(1, len(text) - characters))
    return text[start : start + characters]


def _repeat(piece: Callable[[], str], characters: int) -> str:
    pieces = []
    while characters > 0:
        pieces.append(piece())
        characters -= len(pieces[-1])
    return "".join(pieces)


@cache
def _source_code() -> str:
    return "".join(path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")))


@cache
def _help_topics() -> str:
    return "\n".join(topics.values())


@cache
def _words(language: str) -> list[str]:
    return list(import_module(f"faker.providers.lorem.{language}").Provider.word_list)
