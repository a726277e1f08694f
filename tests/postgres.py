"""A throw-away PostgreSQL cluster on loopback."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from benchmarks.ports import free_port
from tests.programs import require


def waiting_for_locks(connection):
    return connection.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


class Postgres:
    def __init__(self):
        on_path = shutil.which("pg_ctl")
        found = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), *([Path(on_path)] if on_path else [])]
        self._pg_ctl = require(found, "PostgreSQL")[0]
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        self._folder = tempfile.mkdtemp(prefix="tokensvc-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        self._port = free_port()
        self._run("initdb", "-o", "--auth=trust --username=postgres --encoding=UTF8 --no-sync")
        self.start()

    def start(self):
        self._run("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k {self._folder}")

    def stop(self):
        self._run("stop", "-m", "fast")

    @contextmanager
    def frozen(self, only_sessions=False):
        """Connections stay open, and nothing answers. With `only_sessions`, new connections work."""
        server = psutil.Process(int(Path(self._folder, "data", "postmaster.pid").read_text().split()[0]))
        server.suspend()
        processes = server.children()
        if only_sessions:
            processes = [each for each in processes if "127.0.0.1" in " ".join(each.cmdline())]
            server.resume()
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in (*processes, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        server, name = f"postgresql://postgres:secret-password@127.0.0.1:{self._port}", f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _run(self, *arguments):
        command = [self._pg_ctl, "-s", "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
