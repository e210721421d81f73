"""Keeps queries of the outbox off its deleted rows.

PostgreSQL retains them while any transaction holds an older snapshot, as during a backup. So
queries start above a watermark, at or below which no row exists or can still commit. On other
databases it stays at zero.
"""

import time

from sqlalchemy import BigInteger, func, select
from sqlalchemy.orm import Mapped, mapped_column

from backends.sql import Database, Model, Statement, get_table, param
from saas.pipeline.outbox import outbox

SETTLE_SECONDS = 0.5
"""How long a transaction that has written to the outbox may take to end, for one advance."""


class OutboxWatermark(Model):
    """A single row. It is stored, so that a restore or a failover rolls it back with the outbox."""

    __tablename__ = "outbox_watermark"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    serial: Mapped[int] = mapped_column(BigInteger)


watermark = get_table(OutboxWatermark)

_current = select(func.max(watermark.c.serial)).correlate(None).scalar_subquery()
IS_PENDING = outbox.c.serial.between(_current + 1, _current + 2**62)
"""True for every row of the outbox. The upper bound makes the planner prefer an index."""

_oldest_serial = select(func.min(outbox.c.serial)).where(IS_PENDING).scalar_subquery()
_BOUNDS = Statement(
    select(_current.label("current"), _oldest_serial.label("oldest")),
    across_tenants=True,
    replan=True,
)
_serial = param(watermark.c.serial)
_ADVANCE = Statement(watermark.update().where(watermark.c.serial < _serial).values(serial=_serial))
_RESET = Statement(watermark.update().values(serial=0))


def advance_watermark(database: Database) -> None:
    if not (queries := database.driver.build_writer_queries(outbox)):
        return
    find_last_serial, find_writers = queries
    # In this order, every serial up to `last` is final, or belongs to one of `writers`.
    (before,), (last,), writers = database.read(None, _BOUNDS(), find_last_serial, find_writers)
    if (serial := last["serial"] or 0) < before["current"]:
        # The sequence has restarted: logical replication copies the watermark, but not that.
        database.write(None, _RESET())
        return
    if writers:
        time.sleep(SETTLE_SECONDS)
    remaining_writers, (bounds,) = database.read(None, find_writers, _BOUNDS())
    serial = min(serial, bounds["oldest"] - 1) if bounds["oldest"] else serial
    if serial > bounds["current"] and not any(row in writers for row in remaining_writers):
        database.write(None, _ADVANCE(serial=serial))
