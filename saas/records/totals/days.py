"""Converts local dates to periods, and aggregates the sums of each period."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from backends.sql import Row
from saas.records.occurrence import build_period_params
from saas.records.totals.models import SUM_RADIX, PartialSum
from saas.values.codes import normalize_label
from saas.values.times import to_epoch_ms

_ZEROS = dict.fromkeys(("count", "amount", "refund_count", "refunded_amount", "net_amount"), 0)


def get_day_start_ms(day: date, start_time: time, zone: ZoneInfo) -> int:
    """Return the first instant at which the local time is `start_time` on `day`, or later.

    That is the first occurrence of a repeated time, and the offset transition for a skipped one.
    """
    local_start = datetime.combine(day, start_time, zone)
    start_ms = to_epoch_ms(local_start)
    # Empty unless `local_start` is skipped. Its two folds then enclose the transition.
    candidates = range(to_epoch_ms(local_start.replace(fold=1)), start_ms)
    index = bisect_left(
        candidates, local_start, key=lambda ms: datetime.fromtimestamp(ms // 1000, zone)
    )
    return candidates[index] if index < len(candidates) else start_ms


def build_day_params(day: date, start_time: time, zone: ZoneInfo) -> Row:
    """A day ends where the next one starts, so at a UTC offset change it is not 24 hours long."""
    days = day, day + timedelta(days=1)
    start_ms, end_ms = (get_day_start_ms(each_day, start_time, zone) for each_day in days)
    return build_period_params(start_ms, end_ms)


def get_sort_key(total: Row) -> tuple[str, ...]:
    """Variants of one payment method have the same key, and so form one total."""
    payment_method = normalize_label(total["payment_method"])
    return total["date"], total["store_code"], total["currency"], payment_method


def aggregate_sums(day: date, sums: Iterable[PartialSum]) -> Iterator[Row]:
    totals: dict[tuple[str, ...], Row] = {}
    for partial in sorted(sums, key=lambda row: row["payment_method"]):
        row: Row = {**partial, "date": day.isoformat(), **_ZEROS}
        total = totals.setdefault(get_sort_key(row), row)
        amount = partial["high"] * SUM_RADIX + partial["low"]
        is_sale = partial["kind"] == "sale"
        total["count" if is_sale else "refund_count"] += partial["records"]
        total["amount" if is_sale else "refunded_amount"] += amount
        total["net_amount"] += amount if is_sale else -amount
    return (totals[key] for key in sorted(totals))
