import time

import pytest


@pytest.fixture
def clock():
    """Commands run on the real clock, so the service that checks their work must too."""
    return time.time
