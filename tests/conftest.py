import os
import tempfile
import uuid

import pytest
from hypothesis import settings

from tests.postgres import Postgres
from tests.proxy.upstream import Upstream, like_the_provider
from tests.servers import Server
from tokensvc import TokenService
from tokensvc.catalog import Catalog
from tokensvc.client import TokenClient
from tokensvc.counting import measure
from tokensvc.formats import parse_request

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# Keep the developer's own settings, database and fetched tokenizers out of the tests.
_DATA_FOLDER = tempfile.TemporaryDirectory(prefix="tokensvc-tests-")
for _name in [name for name in os.environ if name.startswith("TOKENSVC_")]:
    del os.environ[_name]
os.environ["TOKENSVC_DATABASE"] = f"{_DATA_FOLDER.name}/default.db"
os.environ["TOKENSVC_TOKENIZERS"] = f"{_DATA_FOLDER.name}/tokenizers"
# Or each of the hundred processes that tests start would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


class Clock:
    def __init__(self):
        self.seconds = 1_800_000_000.0

    def __call__(self):
        return self.seconds

    @property
    def milliseconds(self):
        return int(self.seconds * 1000)

    def advance(self, *, minutes=0, hours=0, days=0):
        self.seconds += 60 * (minutes + 60 * (hours + 24 * days))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def database(tmp_path):
    return tmp_path / "tokensvc.db"


@pytest.fixture(scope="session")
def postgres():
    cluster = Postgres()
    yield cluster
    cluster.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def any_database(request, database):
    """The URL of an empty database of each kind."""
    return f"sqlite:///{database}" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@pytest.fixture
def service(database, clock):
    with TokenService(database, clock=clock) as service:
        yield service


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One process for all tests. Use the `gateway` fixture to get routes of your own."""
    with Server(tmp_path_factory.mktemp("server") / "tokensvc.db") as server:
        yield server


@pytest.fixture
def gateway():
    return uuid.uuid4().hex


@pytest.fixture
def tokens(server, gateway):
    with TokenClient(server.url, gateway=gateway) as tokens:
        yield tokens


@pytest.fixture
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


@pytest.fixture(scope="session")
def shared_upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(shared_upstream):
    shared_upstream.seen.clear()
    shared_upstream.asked.clear()
    shared_upstream.listings.clear()
    shared_upstream.script = like_the_provider
    return shared_upstream


@pytest.fixture
def saved(tmp_path):
    """The name gives no hint of the format."""

    def save(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
