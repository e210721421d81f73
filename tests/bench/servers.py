"""The servers that are measured: Oncegate, and its peers."""

import os
import socket
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import cached_property
from pathlib import Path

import apsw
import psutil
import psycopg
import redis
import requests

from tests.bench.cpu import BACKGROUND, DATABASE, WEB
from tests.bench.load import TRANSACTIONS, run_interleaved, run_load
from tests.support.clients import Client
from tests.support.nodes import ROOT, LocalNode, ServedNode, build_settings_env, run_cli
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

PEERS_PYTHON = ROOT / ".venv-peers/bin/python"
TUNING_SECONDS = 0.25
TUNING_ROUNDS = 2
"""Before each elimination of the slower half of the tunings."""


@contextmanager
def open_quiet_node(database_url, settings=()):
    """Yield an in-process node for seeding data, and discard its log."""
    with (
        Path(os.devnull).open("w") as devnull,
        redirect_stdout(devnull),
        LocalNode(build_settings_env(database_url) | dict(settings)) as node,
    ):
        yield node


class BenchmarkNode(ServedNode):
    """`oncegate serve` with default settings."""

    _TABLES_SQL = "SELECT tablename FROM pg_tables"

    def __init__(self, database_url, redis_url, *arguments, source=ROOT, settings=()):
        settings = build_settings_env(database_url, redis_url) | dict(settings)
        super().__init__(settings | {"PYTHONPATH": str(source)}, *arguments)
        self.database_url, self._redis_url = database_url, redis_url

    def __exit__(self, *exception):
        if "_connection" in vars(self):
            self._connection.close()
        super().__exit__(*exception)

    @cached_property
    def _connection(self):
        """Kept open: a new backend for each poll would compete with the measured processes."""
        return psycopg.connect(self.database_url, autocommit=True)

    @cached_property
    def _outbox_table(self):
        """An older source tree has no chunks."""
        return (
            "outbox_chunks"
            if ("outbox_chunks",) in self.execute_sql(self._TABLES_SQL)
            else "outbox"
        )

    @cached_property
    def _redis_pid(self):
        with redis.Redis.from_url(self._redis_url) as client:
            return client.info("server")["process_id"]

    def execute_sql(self, query, *values):
        cursor = self._connection.execute(query, values or None)
        return cursor.fetchall() if cursor.description else None

    def count_rows(self, table):
        return self.execute_sql(f"SELECT count(*) FROM {table}")[0][0]

    def is_publishing(self):
        return bool(self.execute_sql(f"SELECT 1 FROM {self._outbox_table} LIMIT 1"))

    def wait_until_published(self):
        wait_until(lambda: not self.is_publishing())

    def list_database_pids(self):
        """Return this database's backends, PostgreSQL's shared processes, and Redis."""
        rows = self.execute_sql(
            "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"
            " AND (datname = current_database() OR datname IS NULL)"
        )
        return [self._redis_pid, *(pid for (pid,) in rows)]

    def get_process_roles(self):
        return dict.fromkeys(self.list_database_pids(), DATABASE) | {
            process.pid: BACKGROUND if "--parent" in process.cmdline() else WEB
            for process in self.list_processes()
        }

    def list_processes(self):
        master = psutil.Process(self.process.pid)
        return [master, *master.children(recursive=True)]

    def get_web_worker(self):
        """Return the web worker process. The node must have exactly one."""
        master, *children = self.list_processes()
        (worker,) = (process for process in children if process.cmdline() == master.cmdline())
        return worker

    def get_max_rss_mb(self):
        """Return the resident memory of the largest process."""
        return max(process.memory_info().rss for process in self.list_processes()) / 1e6


class PatchedNode(BenchmarkNode):
    """A node that serves the `app` of a module."""

    def __init__(self, module, database_url, redis_url):
        run_cli(build_settings_env(database_url), "migrate").check_returncode()
        super().__init__(database_url, redis_url)
        self.module = module

    def get_master_arguments(self):
        return ["saas.server.node", self.url]

    def build_command(self):
        options = ["--config", "python:config.gunicorn", "--bind", f"127.0.0.1:{self.port}"]
        return [sys.executable, "-m", *self.get_master_arguments(), *options, f"{self.module}:app"]


class BareNode(PatchedNode):
    """A node without the background worker, and therefore without the event feed."""

    def get_master_arguments(self):
        return ["gunicorn"]

    def is_publishing(self):
        return False


class _Peer(BenchmarkNode):
    tunings: tuple[str, ...]

    @property
    def caller(self):
        return Client(self, "the-peers-key", tenant_id=1)

    def is_publishing(self):
        return False

    def is_ready(self):
        return requests.get(self.url, timeout=TIMEOUT_SECONDS).status_code == 404

    @classmethod
    def create_on_new_database(cls, postgres, redis_url, tuning):
        peer = cls(postgres.create_database(), redis_url, *tuning.split())
        peer.execute_sql((ROOT / "tests/bench/peers/schema.sql").read_text())
        return peer

    @classmethod
    def find_best_tunings(cls, postgres, redis_url, workloads):
        """Return the fastest of `tunings` on this machine for each of `workloads`."""
        with ExitStack() as stack:
            peers = {
                tuning: stack.enter_context(cls.create_on_new_database(postgres, redis_url, tuning))
                for tuning in cls.tunings
            }
            for peer in peers.values():
                run_load(peer.caller, cls.workload, TUNING_SECONDS)  # Warm up.
            return [_find_best_tuning(peers, workload) for workload in workloads]

    @classmethod
    def create_with_best_tuning(cls, postgres, redis_url):
        (tuning,) = cls.find_best_tunings(postgres, redis_url, [cls.workload])
        return cls.create_on_new_database(postgres, redis_url, tuning)


def _find_best_tuning(peers, workload):
    """Successive halving: the closest candidates get the most rounds."""
    rate_sums = dict.fromkeys(peers, 0)
    while len(rate_sums) > 1:
        entries = {tuning: (peers[tuning].caller, workload) for tuning in rate_sums}
        runs = run_interleaved(entries, TUNING_ROUNDS, TUNING_SECONDS, should_warm_up=False)
        for tuning, rounds in runs.items():
            rate_sums[tuning] += sum(run.rate for run in rounds)
        rate_sums = dict(Counter(rate_sums).most_common(len(rate_sums) // 2))
    return next(iter(rate_sums))


class _UvicornPeer(_Peer):
    """The first word of a tuning is the worker count."""

    module: str

    def build_command(self):
        arguments = [f"tests.bench.peers.{self.module}", self.port, self.arguments[0]]
        return [PEERS_PYTHON, "-m", "tests.bench.peers.round_robin", *arguments]

    def assert_even_distribution(self, connection_count):
        """Open that many connections at once, and compare the workers' shares of them."""
        with ExitStack() as stack:
            addresses = {
                stack.enter_context(
                    socket.create_connection(("127.0.0.1", self.port))
                ).getsockname()
                for _ in range(connection_count)
            }

            def count_connections():
                counts = [
                    sum(connection.raddr in addresses for connection in worker.net_connections())
                    for worker in self.list_processes()[1:]
                ]
                return sum(counts) == connection_count and counts

            counts = wait_until(count_connections)
        assert max(counts) - min(counts) <= 1, f"Connections by worker: {counts}"


class TextbookPeer(_Peer):
    workload = TRANSACTIONS
    tunings = ("-w 2", "-w 4", "-w 6", "-w 2 --threads 4", "-w 4 --threads 4")

    def build_command(self):
        options = ["--bind", f"127.0.0.1:{self.port}", "--no-control-socket", *self.arguments]
        return [PEERS_PYTHON, "-m", "gunicorn", *options, "tests.bench.peers.textbook:app"]


class MiddlewarePeer(_UvicornPeer):
    module = "middleware"
    workload = TRANSACTIONS._replace(keyed=True)  # The middleware only acts on requests with a key.
    tunings = ("1", "2", "3", "4")


class TunedPeer(_UvicornPeer):
    module = "tuned"
    workload = TRANSACTIONS._replace(connections=64)
    tunings = tuple(f"{workers} {pool}" for workers in (1, 2, 3) for pool in (8, 16, 28))

    def build_command(self):
        self.popen_options["env"]["ONCEGATE_POOL_SIZE"] = self.arguments[1]
        return super().build_command()


class SQLiteNode(BenchmarkNode):
    _TABLES_SQL = "SELECT name FROM sqlite_schema"

    def __init__(self, redis_url, *arguments, **options):
        super().__init__("sqlite:///oncegate.db", redis_url, *arguments, **options)

    @cached_property
    def _connection(self):
        connection = apsw.Connection(str(self.directory / "oncegate.db"))
        connection.set_busy_timeout(5000)
        return connection

    def execute_sql(self, query, *values):
        return self._connection.execute(query.replace("%s", "?"), values).fetchall()

    def list_database_pids(self):
        return []
