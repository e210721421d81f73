"""Executes a tenant deletion. Each step commits, so any process can resume it.

A write checks the tenant's status only on admission, so it may commit after the deletion began. The
deletion therefore waits for `lock_wait_ms` before it finalizes usage and deletes rows. For writes
with other delays, the worker rechecks afterwards with exponential backoff.
"""

from collections.abc import Iterator

from sqlalchemy import BigInteger, Update, bindparam, select

from backends.errors import LockTimeout
from backends.sql import NOW_MS, BoundStatement, Database, Row, Statement, Transaction, param
from saas.admin.deletion.models import deletions
from saas.admin.usage.finalization import finalize_usage
from saas.events.models import LOCK_FEED
from saas.events.usage import usage_days
from saas.log import describe_error, log_event
from saas.service import Service
from tenants import erasure

PROPAGATION_MS = 1000
"""Added to `lock_wait_ms`: the time within which every node observes a suspension."""
RESUME_AFTER_MS = 2000
"""The time without progress after which a worker resumes a deletion."""
RECHECK_PERIOD_MS = 3600 * 1000
"""How long after a deletion the worker checks for rows that were committed late."""
RETAINED_TABLES = (usage_days,)
"""Usage may not have been billed yet."""

_columns = deletions.c
_id = param(_columns.id)
_matches_id = _columns.id == _id
_due_ms = NOW_MS + bindparam("delay_ms", type_=BigInteger)


def _build_update(**values: object) -> Update:
    return deletions.update().where(_matches_id).values(**values)


FIND = Statement(select(deletions, NOW_MS.label("now_ms")).where(_matches_id))
_is_due = _columns.due_ms <= NOW_MS
_SELECT_DUE = Statement(select(_columns.id).where(_is_due).order_by(_columns.due_ms))
_settled_ms = NOW_MS + param(_columns.settled_ms, "wait_ms")
_INSERT = Statement(
    deletions.insert()
    .values(id=_id, created_ms=NOW_MS, settled_ms=_settled_ms, due_ms=_due_ms, rows_deleted=0)
    .inline()
)
_SET_TOTAL = Statement(
    _build_update(rows_total=param(_columns.rows_total)).where(_columns.rows_total.is_(None))
)
_ADD_PROGRESS = Statement(
    _build_update(rows_deleted=_columns.rows_deleted + param(_columns.rows_deleted), due_ms=_due_ms)
)
_FINISH = Statement(_build_update(finished_ms=NOW_MS).where(_columns.finished_ms.is_(None)))
_RESCHEDULE = Statement(_build_update(due_ms=_due_ms))
_DELETE = Statement(deletions.delete().where(_matches_id))


def begin_deletion(transaction: Transaction, tenant: Row) -> None:
    wait_ms = tenant["lock_wait_ms"] + PROPAGATION_MS
    transaction.run(_INSERT(id=tenant["id"], wait_ms=wait_ms, delay_ms=RESUME_AFTER_MS))


def get_progress(database: Database, tenant_id: int) -> Row | None:
    return next(iter(database.read(None, FIND(id=tenant_id))[0]), None)


def resume_deletion(service: Service, tenant_id: int) -> Iterator[None]:
    """Run every step that is currently due, and yield after each one."""
    database = service.database

    def build_updates(row_count: int) -> list[BoundStatement]:
        return [_ADD_PROGRESS(id=tenant_id, rows_deleted=row_count, delay_ms=RESUME_AFTER_MS)]

    if not (deletion := get_progress(database, tenant_id)):
        return
    if deletion["rows_total"] is None:
        tables = erasure.get_tenant_tables(RETAINED_TABLES)
        total_rows = sum(erasure.count_rows(database, tenant_id, table) for table in tables)
        database.write(None, _SET_TOTAL(id=tenant_id, rows_total=total_rows))
        yield
    if deletion["now_ms"] < deletion["settled_ms"]:
        return
    yield from finalize_usage(database, tenant_id)
    yield from erasure.delete_in_batches(database, tenant_id, build_updates, RETAINED_TABLES)
    if deletion := get_progress(database, tenant_id):
        _finish_or_reschedule(service, deletion)


def _finish_or_reschedule(service: Service, deletion: Row) -> None:
    tenant_id, now_ms = deletion["id"], deletion["now_ms"]
    if deletion["finished_ms"] is None:
        statements = LOCK_FEED(), _FINISH(id=tenant_id)
        service.tenants.erase(tenant_id, *statements, retained_tables=RETAINED_TABLES)
    elif (age_ms := now_ms - deletion["finished_ms"]) < RECHECK_PERIOD_MS:
        service.database.write(None, _RESCHEDULE(id=tenant_id, delay_ms=age_ms // 2))
    else:
        service.database.write(None, _DELETE(id=tenant_id))


def resume_due_deletions(service: Service) -> Iterator[None]:
    """Resume all due deletions. A lock timeout for one tenant does not stop the others."""
    for deletion in service.database.read(None, _SELECT_DUE())[0]:
        tenant_id = deletion["id"]
        try:
            yield from resume_deletion(service, tenant_id)
        except LockTimeout as error:
            cause = describe_error(error)
            log_event("worker_error", job="deletions", tenant_id=str(tenant_id), cause=cause)
        yield
