"""The tables of endpoints and deliveries."""

from sqlalchemy import BigInteger, Index, case, select
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import NOW_MS, Row, TenantModel, get_table
from backends.sql.models import only_where, unless_null
from backends.sql.types import DIGEST, ID, LONG_TEXT, WORD
from tenants.models import ACTIVE, tenants

LEASE_MS = 10_000
"""The lease duration, after which another worker may take over a dead worker's endpoints."""

_PARTIAL_INDEX = only_where("status <> 'deleted'")


class WebhookEndpoint(TenantModel):
    __tablename__ = "webhook_endpoints"
    __table_args__ = (
        Index("uq_webhook_endpoints_url", "tenant_id", "url_digest", unique=True, **_PARTIAL_INDEX),
        Index("uq_webhook_endpoints_slot", "tenant_id", "slot", unique=True, **_PARTIAL_INDEX),
        Index("ix_webhook_endpoints_due", "due_ms", **only_where("status = 'enabled'")),
    )

    id: Mapped[str] = mapped_column(ID, primary_key=True)
    url: Mapped[str] = mapped_column(LONG_TEXT)
    url_digest: Mapped[str] = mapped_column(DIGEST)
    slot: Mapped[int]
    """A number below `MAX_ENDPOINTS`, so that a unique index enforces that limit."""
    event_types: Mapped[str] = mapped_column(LONG_TEXT)
    """JSON: a list, or null for every type."""
    status: Mapped[str] = mapped_column(WORD)
    """`enabled`, `disabled`, or `deleted` until the sweeper has removed its deliveries."""
    secret: Mapped[str] = mapped_column(WORD)
    old_secrets: Mapped[str | None] = mapped_column(LONG_TEXT)
    """Space-separated, newest first. They also sign deliveries until `old_secret_until_ms`."""
    old_secret_until_ms: Mapped[int | None] = mapped_column(BigInteger)
    created_ms: Mapped[int] = mapped_column(BigInteger)
    due_ms: Mapped[int | None] = mapped_column(BigInteger)
    """When a delivery is next due, or NULL if none is. Workers lease endpoints in this order."""
    failures: Mapped[int]
    """Failed attempts since the last success. `EndpointQueue.record_attempt` may cap it."""
    holder: Mapped[str | None] = mapped_column(ID)
    """The lease owner: the only worker that may send to this endpoint."""
    lease_ms: Mapped[int] = mapped_column(BigInteger)
    """When the lease expires. Set it with `clock.build_lease_expiry`."""
    next_lease_owner: Mapped[str | None] = mapped_column(ID)
    """A less busy worker that has requested a handover from `holder`."""


class WebhookDelivery(TenantModel):
    __tablename__ = "webhook_deliveries"
    __table_args__ = (
        Index(
            "ix_webhook_deliveries_due",
            *("tenant_id", "endpoint_id", "due_ms", "id"),
            **only_where("status = 'pending'"),
        ),
        Index(
            "ix_webhook_deliveries_failed",
            *("tenant_id", "endpoint_id", "id"),
            **only_where("status = 'failed'"),
        ),
        Index("ix_webhook_deliveries_expiry", "expires_ms", **unless_null("expires_ms")),
    )

    endpoint_id: Mapped[str] = mapped_column(ID, primary_key=True)
    id: Mapped[str] = mapped_column(ID, primary_key=True)
    """The event's id."""
    position: Mapped[int] = mapped_column(BigInteger)
    """That of the event's chunk."""
    event_type: Mapped[str] = mapped_column(WORD)
    size: Mapped[int]
    """The event body's size in bytes, so that a worker can reserve memory before loading it."""
    status: Mapped[str] = mapped_column(WORD)
    tries: Mapped[int]
    """The number of attempts since the retry schedule started."""
    attempts: Mapped[str] = mapped_column(LONG_TEXT)
    """JSON: the latest attempts, as the API shows them."""
    created_ms: Mapped[int] = mapped_column(BigInteger)
    due_ms: Mapped[int | None] = mapped_column(BigInteger)
    """Set only while it is pending."""
    expires_ms: Mapped[int | None] = mapped_column(BigInteger)
    """Set only on success, so that housekeeping never deletes an undelivered event."""


endpoints = get_table(WebhookEndpoint)
deliveries = get_table(WebhookDelivery)

ENABLED = endpoints.c.status == "enabled"
_tenant_status = select(tenants.c.status).where(tenants.c.id == endpoints.c.tenant_id)
DELIVERABLE = ENABLED & (_tenant_status.correlate(endpoints).scalar_subquery() == ACTIVE)
"""A suspended tenant's deliveries are paused. Only attempts advance the retry schedule."""
NOT_DELETED = endpoints.c.status != "deleted"
PENDING = deliveries.c.status == "pending"
DUE = deliveries.c.due_ms <= NOW_MS
ENDPOINT_JOIN = (deliveries.c.tenant_id == endpoints.c.tenant_id) & (
    deliveries.c.endpoint_id == endpoints.c.id
)
_in_grace_period = endpoints.c.old_secret_until_ms > NOW_MS
OLD_SECRETS = case((_in_grace_period, endpoints.c.old_secrets)).label("old_secrets")


def get_signing_secrets(endpoint: Row) -> list[str]:
    """Return the valid secrets. `endpoint` must have the columns `secret` and `OLD_SECRETS`."""
    return [endpoint["secret"], *(endpoint["old_secrets"] or "").split()]
