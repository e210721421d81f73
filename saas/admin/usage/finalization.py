"""Makes a tenant's usage final, so that a deletion can erase its events."""

import time
from collections.abc import Iterator

from sqlalchemy import select

from backends.errors import LockTimeout
from backends.sql import NOW_MS, Database, Statement, build_tenant_filter, param
from backends.sql.database import DEFAULT_LOCK_TIMEOUT_SECONDS
from saas.admin.usage.models import IS_METERED
from saas.events.models import LOCK_FEED
from saas.events.sequencer import Sequencer
from saas.events.usage import deleted_tenants
from saas.events.watermark import IS_PENDING
from saas.pipeline.outbox import outbox
from saas.webhooks.fanout import FANOUT
from tenants.models import tenants

POLL_SECONDS = 0.05

_pending = select(outbox.c.serial).where(build_tenant_filter(outbox), IS_PENDING)
_OLDEST_PENDING = Statement(_pending.order_by(outbox.c.serial).limit(1), replan=True)
_metered_tenant = select(tenants.c.id, tenants.c.slug, NOW_MS.label("deleted_ms")).where(
    tenants.c.id == param(tenants.c.id), IS_METERED
)
_FIND_METERED = Statement(_metered_tenant)
_STOP_METERING = Statement(
    deleted_tenants.insert().from_select(["id", "slug", "deleted_ms"], _metered_tenant)
)


def finalize_usage(database: Database, tenant_id: int) -> Iterator[None]:
    """Publish and count the tenant's remaining events, and yield after each commit.

    It is idempotent, and needs no background worker. The tenant's writes must have ended.
    """
    if not database.read(None, _FIND_METERED(id=tenant_id))[0]:
        return
    sequencer, previous, deadline = Sequencer(database, FANOUT), None, 0.0
    while oldest := database.read(tenant_id, _OLDEST_PENDING())[0]:
        if oldest != previous:
            previous, deadline = oldest, time.monotonic() + DEFAULT_LOCK_TIMEOUT_SECONDS
        elif time.monotonic() < deadline:  # A worker has leased the feed, or a row is locked.
            time.sleep(POLL_SECONDS)
        else:
            raise LockTimeout
        for _ in sequencer.publish_events(tenant_id):
            yield
    # A sequencer commits under the same lock, so no count can commit after this.
    database.write(tenant_id, LOCK_FEED(), _STOP_METERING(id=tenant_id))
