from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data import providers

from tokensvc.catalog.prices import Billed, call_cost

AT = datetime(2027, 1, 15, tzinfo=UTC)
SMALL, PAST_EVERY_TIER, ON_A_TIER = (
    Billed(9_000, 700, 5_000, 3_000, 1_000),
    Billed(1_100_000, 700, 500_000, 300_000, 100_000),
    Billed(200_000, 1),
)


@pytest.mark.parametrize("id", ["anthropic", "openai", "google", "deepseek", "perplexity"])
def test_a_call_costs_what_genai_prices_makes_of_it(id):
    provider = next(each for each in providers if each.id == id)
    models = [model for model in provider.models if provider.find_model(model.id.lower()) is model]
    assert models
    for model in models:
        for tokens in (SMALL, PAST_EVERY_TIER, ON_A_TIER):
            usage = Usage(
                input_tokens=tokens.prompt,
                output_tokens=tokens.output,
                cache_read_tokens=tokens.cache_reads,
                cache_write_tokens=tokens.cache_writes,
                cache_write_1h_tokens=tokens.hour_writes,
            )
            expected = float(model.get_prices(AT).calc_price(usage)["total_price"])
            assert call_cost(model.id, id, int(AT.timestamp() * 1000), tokens) == expected, model.id
