import subprocess
import sys
from typing import get_args, get_type_hints

import msgspec

import tokensvc
from tokensvc.client import TokenClient


def after_importing_the_client(expression):
    program = f"import logging, sys, tokensvc.client; print(*({expression}))"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_the_client_loads_no_heavy_library():
    heavy = {"numpy", "sqlalchemy", "litestar", "pypdf", "tiktoken", "tokenizers", "ctok", "genai_prices", "alembic"}
    loaded = after_importing_the_client("sys.modules")

    assert "tokensvc.client" in loaded
    assert not loaded & heavy


def test_the_client_configures_no_logger():
    loggers = "[logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]"
    configured = after_importing_the_client(f"f'{{each.name}}:{{each.level}}' for each in {loggers} if each.level")

    assert configured == {"root:30"}


def test_every_type_in_a_reply_is_exported():
    def structs_in(hint):
        if isinstance(hint, type) and issubclass(hint, msgspec.Struct):
            return {hint}.union(*map(structs_in, get_type_hints(hint).values()))
        return set().union(*map(structs_in, get_args(hint)))

    methods = [getattr(TokenClient, name) for name in dir(tokensvc.TokenService) if hasattr(TokenClient, name)]
    returned = [
        method.__annotations__["return"] for method in methods if "return" in getattr(method, "__annotations__", {})
    ]
    structs = set().union(*map(structs_in, returned))

    assert tokensvc.Count in structs
    assert {struct.__name__ for struct in structs} <= set(tokensvc.__all__)
