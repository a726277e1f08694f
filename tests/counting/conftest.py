import pytest

from tokensvc.catalog import Catalog
from tokensvc.counting import measure
from tokensvc.formats import parse_request


@pytest.fixture(autouse=True)
def fetched(tmp_path, monkeypatch):
    """An empty folder of fetched tokenizers, in place of the user's."""
    monkeypatch.setenv("TOKENSVC_TOKENIZERS", str(tmp_path / "fetched"))
    return tmp_path / "fetched"


@pytest.fixture(scope="session")
def catalog():
    return Catalog()


@pytest.fixture
def count(catalog):
    """Measures a request. Gives the summed counts, with the prior's `estimate` and the `warnings`."""

    def count(model, body, gateway="default"):
        profile, prompt = catalog.profile(model, gateway), parse_request(body)
        measured = measure(prompt, profile)
        totals = {}
        for block in measured.blocks:
            for name, amount in block.counts.items():
                totals[name] = totals.get(name, 0) + amount
        weights = profile.prior(prompt.format).weights
        estimate = sum(weights.get(name, 0) * amount for name, amount in totals.items())
        return {**totals, "estimate": estimate, "warnings": " ".join(measured.warnings)}

    return count
