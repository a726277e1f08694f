"""The floor: Litestar endpoints that only parse the same bodies. Run with a port number."""

import sys

import uvicorn
from litestar import Litestar, post
from msgspec import Struct


class Body(Struct):
    model: str
    text: str


class Batch(Struct):
    model: dict[str, str | int]
    items: list[str]


@post("/count", status_code=200)
async def count(data: Body) -> dict[str, int]:
    return {"tokens": 0}


@post("/count/batch", status_code=200)
async def count_batch(data: Batch) -> dict[str, list[dict[str, int]]]:
    """The least that the TypeScript client takes for an answer."""
    return {"results": [{"tokens": 0, "estimate": 0, "revision": 0} for _ in data.items]}


if __name__ == "__main__":
    app = Litestar([count, count_batch], openapi_config=None, logging_config=None)
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False, proxy_headers=False, server_header=False)
