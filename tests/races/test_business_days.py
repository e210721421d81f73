"""Totals equal the lists, grouped by the wall clock, across changes of the UTC offset."""

from datetime import datetime, timedelta

import pytest

from tests.races import invariants
from tests.races.invariants import BusinessDay
from tests.saas.http.batch.support import build_request, post_batch
from tests.support.bodies import build_refund, build_transaction

STEP = timedelta(minutes=30)
STEP_COUNT = 56
"""The records span this many steps on each side of a change, which is more than a day."""


@pytest.mark.parametrize(
    ("time_zone", "changed_at", "start_times"),
    [
        ("America/New_York", "2026-03-08T07:00Z", "00:00 02:00 02:30 03:00 04:00"),
        ("America/New_York", "2026-11-01T06:00Z", "00:00 01:00 02:00 04:00 23:30"),
        ("America/Santiago", "2026-09-06T04:00Z", "00:00 00:30 04:00 23:30"),
        ("Australia/Lord_Howe", "2026-04-04T15:00Z", "00:00 01:30 02:00 04:00"),
    ],
)
@pytest.mark.databases("sqlite")
def test_business_day_totals_equal_the_lists(
    client, monkeypatch, time_zone, changed_at, start_times
):
    change_time = datetime.fromisoformat(changed_at)
    times = [(change_time + index * STEP).isoformat() for index in range(-STEP_COUNT, STEP_COUNT)]
    sale_requests = [
        build_request("transactions", build_transaction(amount=amount, occurred_at=time))
        for amount, time in enumerate(times, 1)
    ]
    sales = [response.data for response in post_batch(client, sale_requests)]
    refund_requests = [
        build_request("refunds", build_refund(sale, occurred_at=time))
        for sale, time in zip(sales, times[1:], strict=False)
    ]
    assert all(response.data for response in post_batch(client, refund_requests, key="refunds"))

    business_days = {start: BusinessDay(time_zone, start) for start in start_times.split()}
    monkeypatch.setattr(invariants, "BUSINESS_DAYS", business_days)
    assert list(invariants.check_totals(invariants.TenantLists(client.get_all))) == []
