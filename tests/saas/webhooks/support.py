"""Workers under test, and helpers that create and poll deliveries."""

import subprocess
import threading
from contextlib import contextmanager

from sqlalchemy import BigInteger, bindparam

from backends.sql import Statement, build_tenant_filter
from backends.sql.ids import generate_row_identity
from saas.pipeline.outbox import build_outbox_inserts, encode_event
from saas.server import worker
from tests.support.bodies import build_transaction
from tests.support.nodes import ONCEGATE_COMMAND, LocalNode, build_process_environment
from tests.support.stores import Server
from tests.support.waiting import TIMEOUT_SECONDS, run_in_background, wait_until


@contextmanager
def run_worker_thread(settings):
    """The background worker, on threads of this process and with a pool of its own."""
    stop = threading.Event()
    with LocalNode(settings) as node:
        running = run_in_background(worker.run_worker, node.service, stop)
        try:
            yield
        finally:
            stop.set()
            running.result(TIMEOUT_SECONDS)


class WorkerProcess(Server):
    """`oncegate worker`."""

    def __init__(self, settings):
        super().__init__()
        self.popen_options |= {
            "env": build_process_environment(settings),
            "stdin": subprocess.DEVNULL,
        }

    def build_command(self):
        return [*ONCEGATE_COMMAND, "worker"]

    def is_ready(self):
        return True


class Webhook:
    """A registered endpoint."""

    def __init__(self, client, url, **fields):
        created = client.post("/v1/webhooks", {"url": url, **fields}).data
        self.client, self.id, self.secret = client, created["id"], created["secret"]
        self.path = f"/v1/webhooks/{self.id}"

    def get_deliveries(self, status=None):
        query = f"&status={status}" if status else ""
        return self.client.get_all(f"{self.path}/deliveries?limit=500{query}")

    def wait_for_deliveries(self, count=1, status="succeeded"):
        wait_until(lambda: len(self.get_deliveries(status)) >= count)
        return self.get_deliveries(status)

    def wait_for_attempts(self, times=1):
        """Return the only delivery, once it has at least `times` attempts."""
        (delivery,) = wait_until(
            lambda: [
                delivery for delivery in self.get_deliveries() if len(delivery["attempts"]) >= times
            ]
        )
        return delivery

    def resend(self, delivery):
        return self.client.post(f"{self.path}/deliveries/{delivery['id']}/resend")


def post_transaction(client, **changes):
    return client.post("/v1/transactions", build_transaction(**changes)).data


def insert_outbox_events(client, count, padding=0, event_type="transaction.created"):
    """Put events in the outbox, far faster than requests would."""
    for offset in range(0, count, 500):
        data = {"id": generate_row_identity()["id"], "padding": "x" * padding}
        events = [
            encode_event(event_type, data, data["id"], None)
            for _ in range(min(500, count - offset))
        ]
        client.node.service.database.write(client.tenant_id, *build_outbox_inserts(events))


def age_column(client, column, ms):
    """Subtract `ms` from `column` in all of the tenant's rows."""
    table = column.table
    older = column - bindparam("ms", type_=BigInteger)
    statement = Statement(table.update().where(build_tenant_filter(table)).values({column: older}))
    client.node.service.database.write(client.tenant_id, statement(ms=ms))
