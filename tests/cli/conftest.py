import time

import pytest


@pytest.fixture
def clock():
    """Commands run on the real clock, so the service that checks their work must too."""
    return time.time


@pytest.fixture
def saved(tmp_path):
    """The name gives no hint of the format."""

    def save(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
