"""Creates and erases the temporary tenant of a benchmark."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from saas.admin import api as admin
from saas.cli.calls import call_as_cli
from saas.events.models import LOCK_FEED
from saas.service import Service
from tenants import Tenant


@contextmanager
def create_scratch_tenant(service: Service) -> Iterator[Tenant]:
    """Yield a temporary tenant. It is suspended, so that API clients cannot write to it."""
    slug = f"compare-{os.urandom(6).hex()}"
    body = {"slug": slug, "name": "Scratch tenant of oncegate compare", "status": "suspended"}
    try:
        tenant = call_as_cli(service, admin.create_tenant, body).data
        yield Tenant.from_row(tenant | {"id": int(tenant["id"])})
    finally:
        if tenant_row := service.tenants.find(slug):
            # Lock its feed, so that no worker publishes or counts its events afterwards.
            service.tenants.erase(tenant_row["id"], LOCK_FEED())
