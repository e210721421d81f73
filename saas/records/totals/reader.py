"""Reads totals in order and lazily, so that the pages of a list together do linear work.

No index orders a day's rows by store. So a day is read whole by the page that reaches it, and a
page that starts within the day reads only the next stores, through the index of each store.
"""

from collections.abc import Iterator
from datetime import date
from typing import cast

from backends.sql import BoundStatement, Row
from saas.http import Context
from saas.records.totals import models, postgresql
from saas.records.totals.days import aggregate_sums, build_day_params, get_sort_key

MAX_DAYS_PER_ROUND_TRIP = 4
STORES_PER_QUERY = 100

type StoreCodes = list[str] | None
"""`None` selects all stores."""


def iter_totals(context: Context, store_codes: StoreCodes) -> Iterator[Row]:
    """Yield the totals of `store_codes` that match the request's query and follow its cursor."""
    query = context.params
    after = get_sort_key(query["after"]) if "after" in query else ("", "")
    ordinals = range(query["first_day"].toordinal(), query["last_day"].toordinal() + 1)
    days = [day for day in map(date.fromordinal, ordinals) if day.isoformat() >= after[0]]
    can_scan_stores = store_codes is None and context.service.database.engine.name != "mssql"
    if can_scan_stores and days and days[0].isoformat() == after[0]:
        totals = _iter_from_store(context, days.pop(0), after[1])
        yield from (total for total in totals if get_sort_key(total) > after)
    totals = _iter_days(context, days, store_codes)
    yield from (total for total in totals if get_sort_key(total) > after)


def _iter_days(context: Context, days: list[date], store_codes: StoreCodes) -> Iterator[Row]:
    """The number of days in a round trip doubles from 1, as a page may end in the first day."""
    day_count = 1
    while days:
        chunk, days = days[:day_count], days[day_count:]
        results = context.read(*(_bind_sums(context, day, store_codes) for day in chunk))
        for day, sums in zip(chunk, results, strict=True):
            yield from aggregate_sums(day, cast("list[models.PartialSum]", sums))
        day_count = min(2 * day_count, MAX_DAYS_PER_ROUND_TRIP)


def _iter_from_store(context: Context, day: date, first_code: str) -> Iterator[Row]:
    """Yield the totals of `day` for the stores from `first_code` on."""
    # A page needs at most the cursor's store, `limit` stores with totals, and one for lookahead.
    store_count = min((context.params["limit"] or STORES_PER_QUERY) + 2, STORES_PER_QUERY)
    while True:
        (rows,) = context.read(models.STORE_CODES(store_code=first_code, limit=store_count + 1))
        store_codes = [row["store_code"] for row in rows]
        totals = list(_iter_days(context, [day], store_codes[:store_count]))
        yield from totals
        if len(store_codes) <= store_count:
            return
        first_code = store_codes[-1]
        if not totals and store_count == STORES_PER_QUERY:
            break  # Few stores have totals on `day`, so reading it whole costs less.
        store_count = STORES_PER_QUERY
    totals = list(_iter_days(context, [day], None))
    yield from (total for total in totals if total["store_code"] >= first_code)


def _bind_sums(context: Context, day: date, store_codes: StoreCodes) -> BoundStatement:
    query = context.params
    period = build_day_params(day, query["day_starts_at"], query["time_zone"])
    match store_codes:
        case None:
            return models.OF_ALL_STORES(**period)
        case [store_code]:
            return models.OF_ONE_STORE(store_code=store_code, **period)
        case _:
            is_postgresql = context.service.database.engine.name == "postgresql"
            statement = postgresql.OF_STORES if is_postgresql else models.OF_STORES
            return statement(rows=[{"store_code": code} for code in store_codes], **period)
