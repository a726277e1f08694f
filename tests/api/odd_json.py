"""Odd JSON values, and damage to well-formed ones."""

import json
from copy import deepcopy
from functools import reduce

NUMBERS = [0, 1, -1, 2, 0.5, -0.0, 5e-324, 4096, 10**6, 10**9, 10**9 + 1, 2**31 - 1, 2**31, 2**53, 2**63, 2**64, 1e15]
NUMBERS += [1e308, -1e308, 10**400, -(10**400), float("inf"), float("-inf"), float("nan")]
TEXTS = ["", " ", "\n\n", "\0", "\ud800", "a\udfffb", "<|endoftext|>", "<think>", "<think>a</think>b", "İß²٣", "漢字😀"]
TEXTS += ["%s{0}", "data:", "data:image/png;base64,=", "{", "null", "NaN", "1e999", "9" * 5000, "[" * 2000, " " * 3000]
OTHERS = [None, None, True, False, [], {}, [[]], [{}], [None], {"": None}, {"\ud800": 1}, {"type": []}, {"type": "new"}]


def places(value):
    """Every (container, key) inside a value."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def odd_value(random, donors):
    if random.random() < 0.03:
        wrap = random.choice(
            [
                lambda inner: [inner],
                lambda inner: {"type": "array", "items": inner},
                lambda inner: {"type": "tool_result", "content": inner},
            ]
        )
        return reduce(lambda inner, _: wrap(inner), range(random.choice([8, 30, 60, 180])), {})
    return deepcopy(random.choice(random.choice([NUMBERS, TEXTS, OTHERS, donors or OTHERS])))


def damaged(random, value, donors):
    """A copy with a few places changed. `donors` are values to put there, besides the odd ones above."""
    value = json.loads(json.dumps(value))
    for _ in range(random.choice([0, 0, 1, 1, 1, 2, 3, 6])):
        if not (found := list(places(value))):
            break
        (parent, key), (other, other_key) = random.choice(found), random.choice(found)
        match random.randrange(8), parent[key]:
            case 0, _:
                del parent[key]
            case 1, _:
                parent[key] = deepcopy(other[other_key])
            case 2, dict(target):
                target[str(other_key)] = deepcopy(other[other_key])
            # A value of the right type gets further than one of the wrong type.
            case ((3 | 4 | 5), str()):
                parent[key] = random.choice(TEXTS)
            case ((3 | 4 | 5), (int() | float())):
                parent[key] = random.choice(NUMBERS)
            case 3, list(items):
                random.shuffle(items)
            case _:
                parent[key] = odd_value(random, donors)
    return value
