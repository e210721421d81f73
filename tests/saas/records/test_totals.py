import random
from collections import Counter, defaultdict
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import pairwise

import pytest

from saas.records.totals import reader
from saas.records.totals.days import build_day_params
from saas.records.totals.schemas import TimeOfDayField
from saas.values.times import TimeZoneField
from tests.saas.admin.test_keys import issue_api_key
from tests.support.bodies import build_refund, create_transaction

NOON, DAY = "2026-05-01T12:00:00Z", "from=2026-05-01&to=2026-05-01"


def get_totals(client, query, *names):
    return [tuple(row[name] for name in names) for row in client.get_all(f"/v1/totals?{query}")]


def test_each_paid_sale_and_each_refund_counts_on_its_own_local_day(client):
    payment = create_transaction(client, occurred_at="2026-05-01T23:59:59.9999+08:00")
    create_transaction(client, amount="0.10", occurred_at="2026-05-01T00:00:00+08:00")
    client.post(
        "/v1/refunds", build_refund(payment, "0.5", occurred_at="2026-05-02T00:00:00+08:00")
    )
    for action in ("succeed", "fail", None):
        pending = create_transaction(client, amount=100, status="pending", occurred_at=NOON)
        if action:
            client.post(f"/v1/transactions/{pending['id']}/{action}")

    rows = client.get_all("/v1/totals?from=2026-04-01&to=2026-05-31&time_zone=Asia/Taipei")
    assert [list(row.values()) for row in rows] == [
        ["2026-05-01", "S1", "USD", "card", 3, "112.60", 0, "0.00", "112.60"],
        ["2026-05-02", "S1", "USD", "card", 0, "0.00", 1, "0.50", "-0.50"],
    ]
    assert get_totals(client, DAY, "count", "refund_count", "net_amount") == [(2, 1, "112.00")]


def test_a_record_without_occurred_at_counts_at_its_creation(client):
    payment = create_transaction(client)
    create_transaction(client, occurred_at=payment["created_at"])
    day = payment["created_at"][:10]
    assert get_totals(client, f"from={day}&to={day}", "count", "amount") == [(2, "25.00")]


@pytest.mark.parametrize(
    ("zone", "day", "begins", "hours"),
    [
        ("America/New_York", "2026-03-08", "2026-03-08T05:00Z", 23),
        ("america/new york", "2026-11-01", "2026-11-01T04:00Z", 25),
        ("America/Santiago", "2024-09-08", "2024-09-08T04:00Z", 23),  # It has no midnight.
        ("America/Santiago", "2024-04-06", "2024-04-06T03:00Z", 25),
        ("America/Havana", "2024-11-03", "2024-11-03T04:00Z", 25),  # It has two.
        ("Australia/Lord_Howe", "2024-10-06", "2024-10-05T13:30Z", 23.5),
    ],
)
def test_a_day_on_which_the_clocks_change(client, zone, day, begins, hours):
    start, tick = datetime.fromisoformat(begins), timedelta(milliseconds=1)
    end = start + timedelta(hours=hours)
    for amount, at in ((1, start - tick), (2, start), (4, end - tick), (8, end)):
        create_transaction(client, amount=amount, currency="JPY", occurred_at=at.isoformat())
    around = f"from={(start - timedelta(2)).date()}&to={(end + timedelta(2)).date()}"
    rows = get_totals(client, f"{around}&time_zone={zone}", "date", "amount")
    assert ([amount for _, amount in rows], rows[1][0]) == (["1", "6", "8"], day)


def test_a_business_day_includes_the_sales_after_midnight(client):
    for local_time in ("01T03:59:59.999", "01T04:00", "01T23:00", "02T01:30", "02T04:00"):
        create_transaction(client, occurred_at=f"2026-05-{local_time}+02:00")
    query = "from=2026-04-30&to=2026-05-02&time_zone=Europe/Berlin&day_starts_at=04:00"
    expected = [("2026-04-30", 1), ("2026-05-01", 3), ("2026-05-02", 1)]
    assert get_totals(client, query, "date", "count") == expected


@pytest.mark.parametrize(
    ("zone_name", "day", "start_time", "expected_start"),
    [
        ("Europe/Berlin", "2026-03-29", "04:00", "2026-03-29T04:00+02:00"),
        ("Europe/Berlin", "2026-03-29", "02:00", "2026-03-29T03:00+02:00"),  # Skipped.
        ("Europe/Berlin", "2026-03-29", "02:30", "2026-03-29T03:00+02:00"),
        ("Europe/Berlin", "2026-10-25", "02:30", "2026-10-25T02:30+02:00"),  # Repeated.
        ("Europe/Berlin", "2026-10-25", "03:00", "2026-10-25T03:00+01:00"),
        ("Europe/Dublin", "2026-03-29", "01:59", "2026-03-29T02:00+01:00"),  # Negative DST.
        ("America/Nuuk", "2026-03-28", "23:30", "2026-03-29T00:00-01:00"),
        ("Australia/Lord_Howe", "2024-10-06", "02:15", "2024-10-06T02:30+11:00"),
        ("Pacific/Apia", "2011-12-30", "04:00", "2011-12-31T00:00+14:00"),  # A skipped date.
    ],
)
def test_days_are_contiguous_across_an_offset_transition(
    zone_name, day, start_time, expected_start
):
    zone, start_time = TimeZoneField().read(zone_name), time.fromisoformat(start_time)
    days = [date.fromisoformat(day) + timedelta(offset) for offset in range(-2, 3)]
    periods = [build_day_params(each_day, start_time, zone) for each_day in days]
    assert periods[2]["from_ms"] == datetime.fromisoformat(expected_start).timestamp() * 1000
    for earlier, later in pairwise(periods):
        assert earlier["from_ms"] < earlier["until_ms"] == later["from_ms"]


def test_a_start_time_is_parsed_as_people_type_it():
    for expected, texts in {
        time(4): (
            "04:00",
            "4:00",
            " 4 ",
            "04",
            "0400",
            "400",
            "04:00:00",
            "4h",
            "4AM",
            "０４：００",
        ),
        time(4, 30): ("4.30", "4h30", "4 h 30", "4:30 a.m.", "430", "٤:٣٠"),
        time(0, 30): ("0:30", "0030", "12:30 am"),
        time(12): ("12", "12 pm"),
        time(18): ("18", "1800", "6:00\u202fPM"),
    }.items():
        assert {text: TimeOfDayField().read(text) for text in texts} == dict.fromkeys(
            texts, expected
        )


def test_a_store_key_reads_only_its_stores(client):
    for store_code in ("S1", "S2", "S3", "店"):
        sale = create_transaction(client, store_code=store_code, occurred_at=NOON)
        client.post("/v1/refunds", build_refund(sale, "1", occurred_at=NOON))
    totals = {total["store_code"]: total for total in client.get_all(f"/v1/totals?{DAY}")}
    cursor = client.get(f"/v1/totals?{DAY}&limit=1").json["next_cursor"]
    for store_codes in (["S2"], ["S2", "店"]):
        store_client, _ = issue_api_key(client, store_codes=store_codes)
        expected = [totals[store_code] for store_code in store_codes]
        for query in (DAY, f"{DAY}&limit=1", f"{DAY}&cursor={cursor}"):
            assert store_client.get_all(f"/v1/totals?{query}") == expected
        assert store_client.get_all(f"/v1/totals?{DAY}&store_code=s2") == expected[:1]
        assert store_client.get_all(f"/v1/totals?{DAY}&store_code=S3") == []
        lines = store_client.get(f"/v1/totals?{DAY}&format=csv").text.splitlines()
        assert [line.split(",")[1] for line in lines[1:]] == store_codes


def test_a_cursor_of_release_0_2_0_continues_the_list(client):
    for store_code, method in (("S1", "card"), ("S2", "card"), ("S2", "cash"), ("S3", "card")):
        create_transaction(client, store_code=store_code, payment_method=method, occurred_at=NOON)
    query = f"{DAY}&cursor=MjAyNi0wNS0wMQpTMgpVU0QKY2FyZA"
    expected = [("S2", "cash"), ("S3", "card")]
    assert get_totals(client, query, "store_code", "payment_method") == expected


def create_random_payments(client, generator, transition):
    """Create sales around `transition`, and settle, refund and void some of them."""
    for _ in range(50):
        offset = generator.choice([15, 240]) * timedelta(minutes=generator.randint(-8, 8))
        occurred_at = transition + offset - timedelta(milliseconds=generator.randint(0, 1))
        sale = create_transaction(
            client,
            store_code=generator.choice(["A", "B", "B 1", "C", "D", "店", "😀"]),
            amount=generator.randint(10, 5000),
            currency=generator.choice(["USD", "JPY"]),
            payment_method=generator.choice(["card", "cash"]),
            status=generator.choice(["succeeded", "succeeded", "pending", "failed"]),
            occurred_at=occurred_at.isoformat(),
        )
        path = f"/v1/transactions/{sale['id']}"
        if sale["status"] == "pending" and generator.random() < 0.7:
            sale = client.post(f"{path}/succeed", {"amount": generator.randint(10, 5000)}).data
        if sale["status"] != "succeeded":
            continue
        if generator.random() < 0.2:
            assert client.post(f"{path}/void").data["status"] == "voided"
            continue
        for _ in range(generator.randint(0, 2)):
            refund = build_refund(
                sale,
                generator.randint(1, 5),
                payment_method=generator.choice([None, "credit"]),
                occurred_at=(occurred_at + timedelta(hours=generator.randint(0, 30))).isoformat(),
            )
            refund_id = client.post("/v1/refunds", refund).id
            if generator.random() < 0.3:
                assert client.post(f"/v1/refunds/{refund_id}/void").data["status"] == "voided"


def get_business_date(timestamp, zone, start_time):
    """Use the latest local time so far, which does not go back in a repeated hour."""
    instants = (timestamp - timedelta(minutes=minutes) for minutes in range(61))
    local_time = max(instant.astimezone(zone).replace(tzinfo=None) for instant in instants)
    return str(local_time.date() - timedelta(days=local_time.time() < start_time))


@pytest.mark.parametrize(
    "transition", ["2026-03-29T01:00Z", "2026-10-25T01:00Z"], ids=["spring", "autumn"]
)
def test_totals_equal_the_lists_for_random_payments(client, transition, monkeypatch):
    monkeypatch.setattr(reader, "STORES_PER_QUERY", 2)
    generator, transition = random.Random(transition), datetime.fromisoformat(transition)
    create_random_payments(client, generator, transition)
    zone = TimeZoneField().read("Europe/Berlin")
    dates = f"from={transition.date() - timedelta(4)}&to={transition.date() + timedelta(4)}"
    all_records = [*client.get_all(f"/v1/{path}") for path in ("transactions", "refunds")]
    voided = (record for record in all_records if record["status"] == "voided")
    assert {"refund_number" in record for record in voided} == {False, True}
    for store_codes in (None, ["B", "C", "店"]):
        caller, _ = issue_api_key(client, store_codes=store_codes)
        records = [r for r in all_records if not store_codes or r["store_code"] in store_codes]
        for start_time in (time(), time(2), time(2, 30), time(3), time(4), time(23, 45)):
            sums = defaultdict(Counter)
            for record in (record for record in records if record["status"] == "succeeded"):
                occurred_at = datetime.fromisoformat(record["occurred_at"])
                day = get_business_date(occurred_at, zone, start_time)
                total = sums[
                    day, record["store_code"], record["currency"], record["payment_method"]
                ]
                is_refund, amount = "refund_number" in record, Decimal(record["amount"])
                total["refund_count" if is_refund else "count"] += 1
                total["refunded_amount" if is_refund else "amount"] += amount
                total["net_amount"] += -amount if is_refund else amount
            query = f"{dates}&time_zone={zone.key}&day_starts_at={start_time}"
            totals = caller.get_all(f"/v1/totals?{query}&limit={generator.randint(3, 12)}")
            names = "count", "amount", "refund_count", "refunded_amount", "net_amount"
            actual = [
                (tuple(total.values())[:4], [Decimal(total[name]) for name in names])
                for total in totals
            ]
            assert actual == [(key, [sums[key][name] for name in names]) for key in sorted(sums)]


def test_sums_are_exact_in_any_currency_and_past_64_bits(client):
    for currency, amount, times in [
        ("CLF", "0.0001", 3),
        ("JPY", "1200", 2),
        ("KWD", "1.005", 3),
        ("USD", "99999999999999.99", 20),
    ]:
        for _ in range(times):
            payment = create_transaction(client, currency=currency, amount=amount, occurred_at=NOON)
            if currency == "USD":
                client.post(
                    "/v1/refunds", build_refund(payment, "99999999999999.98", occurred_at=NOON)
                )
    assert get_totals(client, DAY, "amount", "refunded_amount", "net_amount") == [
        ("0.0003", "0.0000", "0.0003"),
        ("2400", "0", "2400"),
        ("3.015", "0.000", "3.015"),
        ("1999999999999999.80", "1999999999999999.60", "0.20"),
    ]


def test_rows_are_in_order_on_any_page_and_two_spellings_of_a_method_are_one(client):
    for day in ("2026-12-31", "2026-01-01"):
        for store in ("店", "S1"):
            for method in ("kartı", "KARTI", "kartj"):
                create_transaction(
                    client, store_code=store, payment_method=method, occurred_at=f"{day}T12:00Z"
                )
    year = "from=2026-01-01&to=2027-01-01"
    expected = [
        (day, store, *method)
        for day in ("2026-01-01", "2026-12-31")
        for store in ("S1", "店")
        for method in (("karti", 2), ("kartj", 1))
    ]
    names = "date", "store_code", "payment_method", "count"
    assert (
        get_totals(client, year, *names)
        == get_totals(client, f"{year}&limit=3", *names)
        == expected
    )
    one_store = "from=2026-12-31&to=2026-12-31&store_code=s1&limit=1"
    assert get_totals(client, one_store, *names) == expected[4:6]


@pytest.mark.databases("sqlite")
def test_bad_input_is_named(client):
    for query, name in {
        "to=2026-05-01": "from",
        "from=01/05/2026&to=2026-05-01": "from",
        "from=2026-02-30&to=2026-05-01": "from",
        f"from={NOON}&to=2026-05-01": "from",
        "from=0001-01-01&to=2026-05-01": "from",
        "from=2026-05-02&to=2026-05-01": "to",
        "from=2026-01-01&to=2027-01-02": "to",
        **{
            f"{DAY}&time_zone={value}": "time_zone"
            for value in ("Taipei", "Asia", "%2B08:00", "localtime")
        },
        **{
            f"{DAY}&day_starts_at={value}": "day_starts_at"
            for value in ("24:00", "4:60", "4.5", "-1", "13pm", "04:00:30", "04:00Z", "dawn", "")
        },
        f"{DAY}&cursor=abc": "cursor",
        f"{DAY}&format=pdf": "format",
    }.items():
        rejected = client.get(f"/v1/totals?{query}")
        assert (rejected.status, list(rejected.json["errors"])) == (422, [name]), query
