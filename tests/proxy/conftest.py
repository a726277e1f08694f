import pytest

from tests.proxy.upstream import Upstream, like_the_provider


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
