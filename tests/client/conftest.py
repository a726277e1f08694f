import pytest

from benchmarks.ports import free_port
from tests.client.gateways import Gateway


@pytest.fixture
def provider():
    with Gateway() as provider:
        yield provider


@pytest.fixture
def closed_url():
    return f"http://127.0.0.1:{free_port()}"
