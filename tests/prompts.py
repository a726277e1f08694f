"""Small requests of a chosen size."""

from random import Random

WORDS = ["time", "people", "water", "house", "river", "paper", "light", "story", "music", "table", "green", "north"]


def words(count, seed=0):
    """Each word is one o200k token."""
    return " ".join(Random(seed).choices(WORDS, k=count))


def chat(*sizes, seed=0, **fields):
    """An OpenAI chat request. One with more sizes and the same seed extends it."""
    messages = [
        {"role": "assistant" if index % 2 else "user", "content": words(size, f"{seed} {index}")}
        for index, size in enumerate(sizes)
    ]
    return {"messages": messages, **fields}


def teach(service, gateway_count, sizes=(400, 3000, 900, 6000, 1500, 8000), first_seed=100, **route):
    """Report unrelated prompts, each at the size that `gateway_count` makes of its raw count."""
    route = {"model": "gpt-4o", **route}
    receipts = []
    for seed, size in enumerate(sizes, first_seed):
        request = chat(size, seed=seed)
        raw = service.count(**route, request=request).raw
        receipts.append(service.report_usage(**route, request=request, prompt_tokens=round(gateway_count(raw))))
    return receipts


def cached_usage(size, reads):
    return {"prompt_tokens": size, "prompt_tokens_details": {"cached_tokens": reads}}
