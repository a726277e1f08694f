"""A real `tokensvc serve` process on loopback."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.ports import free_port


def eventually(condition, seconds=10):
    """Wait for `condition()` to be true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, database, *options, env=None, port=None, wait=True):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [sys.executable, "-m", "tokensvc", "serve", "--port", str(self.port), "--database", str(database)]
        self.process = subprocess.Popen(
            [*command, *options], stdout=self._log, stderr=subprocess.STDOUT, env={**os.environ, **(env or {})}
        )
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        if wait:
            self.wait_until_up()

    def wait_until_up(self):
        def is_up():
            assert self.process.poll() is None, self.log
            try:
                return self.http.get("/healthz").status_code == 200
            except httpx.TransportError:
                return False

        eventually(is_up, 60)

    def post(self, path, **fields):
        reply = self.http.post(path, json=fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    @property
    def log(self):
        return os.pread(self._log.fileno(), 10_000_000, 0).decode()

    @property
    def unread_bytes(self):
        """Sent to the server, and still in the kernel's buffers. This needs Linux."""
        sockets = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        port, total = f":{self.port:04X}", 0
        for _, local, remote, state, queues, *_ in sockets:
            unsent, unread = (int(size, 16) for size in queues.split(":"))
            if state == "01":  # established
                total += unsent * remote.endswith(port) + unread * local.endswith(port)
        return total

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        self.process.wait(30)
        self._log.close()
