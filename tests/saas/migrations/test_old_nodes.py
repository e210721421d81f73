"""A node of a released version that is left running after `migrate` writes nothing."""

import pytest
from sqlalchemy import select

from backends.sql import db
from tests.saas.webhooks.support import Webhook
from tests.support.bodies import (
    build_putaway,
    build_receipt,
    build_repair,
    build_transaction,
    create_receipt_lines,
    create_transaction,
)
from tests.support.nodes import LocalNode
from tests.support.race_helpers import run_sql
from tests.support.receiver import ALLOW_LOOPBACK
from tests.support.waiting import wait_until


def dump_tables(node):
    """Omit `last_used_ms`, which an old node may flush for a key that it has authenticated."""
    with node.service.database.engine.connect() as connection:
        return {
            name: set(
                connection.execute(
                    select(*(column for column in table.c if column.name != "last_used_ms"))
                )
            )
            for name, table in db.metadata.tables.items()
        }


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_every_write_fails(version, released_node, fresh_settings, receiver):
    settings = fresh_settings | ALLOW_LOOPBACK
    with released_node(version, settings) as old_node:
        client, admin = old_node.create_tenant(), old_node.admin
        hook = Webhook(client, receiver.url(), event_types=["receipt.voided"])
        payment, tenant_path = build_transaction(), f"/v1/admin/tenants/{client.slug}"
        assert client.post("/v1/transactions", payment).status == 201
        repair_path = f"/v1/repairs/{client.post('/v1/repairs', build_repair()).id}"
        tenant_writes = [
            ("POST", "/v1/transactions", build_transaction(), None),
            ("POST", "/v1/transactions", payment, "a-replay-stores-its-key"),
            ("POST", "/v1/transactions", payment | {"amount": "99"}, None),  # It would be audited.
            ("POST", "/v1/repairs", {"asset_type": "other", "description": "It hums."}, None),
            ("PATCH", repair_path, {"priority": "low"}, None),
            ("POST", f"{repair_path}/complete", None, None),
            ("POST", "/v1/receipts", build_receipt(), None),
            (
                "POST",
                "/v1/putaways",
                build_putaway(*create_receipt_lines(client, 5), quantity=1),
                "putaway",
            ),
            ("POST", "/v1/webhooks", {"url": f"{receiver.url()}other"}, None),
            ("POST", f"{hook.path}/rotate-secret", None, None),
            ("DELETE", hook.path, None, None),
        ]
        admin_writes = [
            ("POST", "/v1/admin/tenants", {"slug": "second"}, None),
            ("PATCH", tenant_path, {"name": "Acme"}, None),
            ("POST", f"{tenant_path}/keys", None, None),
        ]

        def assert_writes_fail(caller, writes):
            for method, path, body, key in writes:
                assert caller.request(method, path, body, key=key).status in (500, 503), path

        with LocalNode(settings) as node:
            create_transaction(client.with_node(node))  # An event for the old worker to sequence.
        with LocalNode(settings) as node:
            expected = dump_tables(node)
            assert expected["outbox_chunks"]
            error_count = len(old_node.read_log("worker_error"))
            assert_writes_fail(client, tenant_writes)
            assert_writes_fail(admin, admin_writes)

            # Let authentication succeed, as it does until the node's key cache expires.
            run_sql(node, "ALTER TABLE installation ADD revision BIGINT NOT NULL DEFAULT 0")
            wait_until(lambda: client.get("/v1/repairs").status == 200)
            assert_writes_fail(client, tenant_writes)

            wait_until(
                lambda: any(
                    line["job"] == "feed"
                    for line in old_node.read_log("worker_error")[error_count:]
                )
            )
            old_node.stop()  # It flushes its statistics.
            assert dump_tables(node) == expected
