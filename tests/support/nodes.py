"""Nodes to test: the application in this process, or `oncegate serve` as real processes."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import requests
from sqlalchemy import func, select

from backends.sql import Statement, build_tenant_filter, db, get_data_columns
from config.forking import build_master_environment
from config.settings import Settings
from saas import migrations
from saas.app import create_app
from saas.events.models import feeds
from saas.events.sequencer import Sequencer
from saas.pipeline.outbox import outbox
from saas.service import get_service
from saas.webhooks.fanout import FANOUT
from tests.support.clients import ADMIN_KEY, AdminApiMixin, ApiResponse
from tests.support.stores import Server
from tests.support.waiting import TIMEOUT_SECONDS, wait_until

ROOT = Path(__file__).parents[2]
ONCEGATE_COMMAND = [sys.executable, "-P", "-m", "saas"]
WORKER_ID = "test"

_has_other_owner = (feeds.c.tenant_id == outbox.c.tenant_id) & (feeds.c.lease_owner != WORKER_ID)
_PENDING_FOR_OTHER_WORKERS = Statement(
    select(outbox.c.serial).where(_has_other_owner), across_tenants=True
)


def build_settings_env(database_url, redis_url=None, **overrides):
    """Return Oncegate's environment variables. Keys of `overrides` omit the ONCEGATE_ prefix."""
    values = {
        "DATABASE_URL": database_url,
        "REDIS_URL": redis_url,
        "ADMIN_KEY": ADMIN_KEY,
    } | overrides
    return {f"ONCEGATE_{name}": str(value) for name, value in values.items() if value}


def build_process_environment(settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("ONCEGATE_")}
    return inherited | {"PYTHONPATH": str(ROOT)} | settings


def run_cli(settings, *arguments, **options):
    return subprocess.run(
        [*ONCEGATE_COMMAND, *arguments],
        env=build_process_environment(settings),
        capture_output=True,
        text=True,
        timeout=3 * TIMEOUT_SECONDS,
        check=False,
        **options,
    )


class LocalNode(AdminApiMixin):
    """An in-process node with its own pool, permits and API key cache, and no background worker."""

    def __init__(self, settings):
        self.settings = settings
        self.app = create_app(Settings.from_environment(settings))
        self.service = get_service(self.app)

    def __enter__(self):
        try:
            migrations.migrate(self.service.database, self.service.strategies["applock"])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.service.close()

    def send(self, method, path, body, headers):
        with self.app.test_client().open(
            path, method=method, data=body, headers=headers
        ) as response:
            return ApiResponse(response.status_code, response.headers, response.text)

    def read_rows(self, client, table_name):
        """Return the rows of `client`'s tenant in `table_name`, bypassing the API."""
        table = db.metadata.tables[table_name]
        query = Statement(
            select(*get_data_columns(table)).where(build_tenant_filter(table)), replan=True
        )
        return self.service.database.read(client.tenant_id, query())[0]

    def count(self, client, table_name):
        table = db.metadata.tables[table_name]
        query = Statement(
            select(func.count().label("n")).where(build_tenant_filter(table)), replan=True
        )
        return self.service.database.read(client.tenant_id, query())[0][0]["n"]

    def publish(self, **fanout_overrides):
        """Publish the outbox to the feed, as the background worker would.

        All calls share a worker id. It waits for any feed that another worker has leased.
        """
        database = self.service.database
        sequencer = Sequencer(database, FANOUT._replace(**fanout_overrides), WORKER_ID)

        def publish_unleased_feeds():
            list(sequencer.publish_events())
            return not database.read(None, _PENDING_FOR_OTHER_WORKERS())[0]

        wait_until(publish_unleased_feeds)

    def read_events(self, client):
        self.publish()
        return client.with_node(self).get_all("/v1/events?limit=500")


class ServedNode(Server, AdminApiMixin):
    """`oncegate serve`, on a port that it keeps when it is started again.

    With `is_migrated`, it starts the gunicorn master that `serve` would exec after migrating,
    which saves one import of the application. `arguments` are then gunicorn's.
    """

    def __init__(self, settings, *arguments, program=ONCEGATE_COMMAND, is_migrated=False):
        super().__init__()
        self.arguments, self.program, self.is_migrated = arguments, program, is_migrated
        self.url = f"http://127.0.0.1:{self.port}"
        self.popen_options |= {
            "env": build_process_environment(settings),
            "start_new_session": True,
        }
        if is_migrated:  # `serve` adds these variables for the master.
            self.popen_options["env"] |= dict(
                build_master_environment().items() - os.environ.items()
            )
        # Tests read the log immediately after a response, so they need unbuffered output.
        # Benchmarks keep the default buffering.
        self.popen_options["env"]["PYTHONUNBUFFERED"] = (
            "1" if "PYTEST_VERSION" in os.environ else ""
        )
        self._local = threading.local()
        self._sessions = []

    def build_command(self):
        options = ["--bind", f"127.0.0.1:{self.port}", *self.arguments]
        if not self.is_migrated:
            return [*self.program, "serve", *options]
        master = [sys.executable, "-P", "-m", "saas.server.node", self.url]
        return [*master, "--config", "python:config.gunicorn", *options, "saas.app:create_app()"]

    def is_ready(self):
        return requests.get(f"{self.url}/healthz", timeout=TIMEOUT_SECONDS).ok

    def send(self, method, path, body, headers):
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.trust_env = False
            self._sessions.append(self._local.session)
        response = self._local.session.request(
            method, self.url + path, data=body, headers=headers, timeout=TIMEOUT_SECONDS
        )
        return ApiResponse(response.status_code, response.headers, response.content.decode())

    def close_connections(self):
        """Close the keep-alive connections, which would delay a graceful shutdown."""
        for session in self._sessions:
            session.close()

    def stop(self):
        self.close_connections()
        super().stop()

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    @property
    def output(self):
        return (self.directory / "log").read_text()

    def read_log(self, event="request"):
        lines = map(json.loads, re.findall(r"(?m)^\{.*\}$", self.output))
        return [line for line in lines if line["event"] == event]
