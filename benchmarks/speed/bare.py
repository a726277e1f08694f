"""The floor: a Litestar route that only parses the same body. Run with a port number."""

import sys

import uvicorn
from litestar import Litestar, post
from msgspec import Struct


class Body(Struct):
    model: str
    text: str


@post("/count", status_code=200)
async def count(data: Body) -> dict[str, int]:
    return {"tokens": 0}


if __name__ == "__main__":
    app = Litestar([count], openapi_config=None, logging_config=None)
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False, proxy_headers=False, server_header=False)
