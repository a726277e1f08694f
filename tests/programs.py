import os

import pytest


def require(found, what):
    """A developer's machine may lack a program. CI may not."""
    if not found and not os.environ.get("CI"):
        pytest.skip(f"{what} is not installed")
    assert found, f"{what} is not installed"
    return found
