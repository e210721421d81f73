"""A repair's `occurred_at` and `closed_at`, and the list filters on time and `priority`."""

import pytest

from saas.records.repairs.models import LISTING
from tests.saas.records.support import assert_invalid_fields, get_audit_details
from tests.support.bodies import build_repair
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.outcomes import KEY_REQUIRED, KEY_REUSED, format_time, get_field_error
from tests.support.plans import get_sqlite_plan

PATH = "/v1/repairs"
HAS_OPEN_REPAIR = (409, "asset_has_open_repair")
MORNING, EVENING = "2026-01-02T08:00:00.000Z", "2026-01-02T20:00:00.000Z"


def test_occurred_at_is_validated_and_defaults_to_created_at(node, client):
    default = client.post(PATH, build_repair(occurred_at="")).data
    assert default["occurred_at"] == default["created_at"]
    given = client.post(PATH, build_repair(occurred_at="2026-01-02T16:00:00+08:00"))
    assert get_field_error(client.patch(f"{PATH}/{given.id}", {"occurred_at": None}), "occurred_at")
    client.patch(f"{PATH}/{given.id}", {"priority": "low"})
    assert client.get(f"{PATH}/{given.id}").data["occurred_at"] == MORNING
    invalid_times = (format_time(hours=25), "2026-01-02T08:00:00", "02/01/2026")
    cases = [(build_repair(occurred_at=time), "occurred_at") for time in invalid_times]
    assert_invalid_fields(node, client, PATH, cases)


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("first_time", "second_time", "is_retry"),
    [
        (MORNING, "2026-01-02T09:00:00+01:00", True),
        (MORNING, None, True),
        (None, MORNING, True),
        (MORNING, EVENING, False),
        (None, "in 2 hours", False),
    ],
)
def test_occurred_at_distinguishes_a_retry(node, client, first_time, second_time, is_retry):
    second_time = format_time(hours=2) if second_time == "in 2 hours" else second_time
    for asset_type, first_key, second_key, rejection in [
        ("fixed", None, None, HAS_OPEN_REPAIR),
        ("fixed", "a", "b", HAS_OPEN_REPAIR),
        ("other", None, None, KEY_REQUIRED),
        ("other", "c", "c", KEY_REUSED),
    ]:
        body = build_repair(asset_type=asset_type)
        first = client.post(PATH, body | {"occurred_at": first_time}, key=first_key)
        second = client.post(PATH, body | {"occurred_at": second_time}, key=second_key)
        assert (first.outcome, second.outcome) == (CREATED, REPLAYED if is_retry else rejection)
        assert (second.id if is_retry else second.json["existing_id"]) == first.id
        if not is_retry and rejection != KEY_REQUIRED:
            assert get_audit_details(node, client, second)["fields"] == ["occurred_at"]
    assert node.count(client, "repairs") == 4


@pytest.mark.parametrize("action", ["complete", "cancel"])
def test_closed_at_is_set_once_and_cleared_by_a_reopen(client, action):
    created = client.post(PATH, build_repair())
    path = f"{PATH}/{created.id}"
    assert created.data["closed_at"] is client.post(f"{path}/start").data["closed_at"] is None
    for attempt in range(2):
        earliest = format_time().replace("+00:00", "Z")
        closed = client.post(f"{path}/{action}", key=f"close-{attempt}")
        assert closed.outcome == UPDATED
        assert earliest <= closed.data["closed_at"] <= format_time().replace("+00:00", "Z")
        retry = client.post(f"{path}/{action}")
        assert (retry.outcome, retry.data) == (REPLAYED, closed.data)
        client.post(f"{path}/reopen", key=f"reopen-{attempt}")
        assert client.get(path).data["closed_at"] is None


def test_the_list_is_filtered_by_priority_and_occurrence(client):
    evening, now, morning = (
        client.post(PATH, build_repair(occurred_at=time, priority=priority)).data
        for time, priority in ((EVENING, "high"), (None, "high"), (MORNING, None))
    )
    for query, expected in {
        "priority=High": [now, evening],
        f"priority=low&asset_code={now['asset_code']}": [],
        f"priority=high&asset_code={now['asset_code']}": [now],
        "priority=normal&status=open": [morning],
        f"occurred_from={MORNING}": [now, evening, morning],
        f"occurred_to={EVENING}": [morning],
        f"occurred_from={MORNING}&priority=high&started=false": [now, evening],
        f"occurred_from={MORNING}&asset_code={evening['asset_code']}": [evening],
    }.items():
        assert client.get_all(f"{PATH}?limit=1&{query}") == expected, query
    assert "urgent" in get_field_error(client.get(f"{PATH}?priority=1"), "priority")


@pytest.mark.databases("sqlite")
def test_priority_uses_its_index_unless_a_filter_is_more_selective(node):
    def get_plan(*filters):
        return get_sqlite_plan(node, LISTING.statement(frozenset(filters)))

    assert get_plan("priority").endswith("(tenant_id=? AND priority=?)")
    assert get_plan("priority", "status").endswith("(tenant_id=? AND priority=? AND status=?)")
    for filters in (("priority",), ("priority", "status")):
        for name in ("asset_code", "assignee", "reported_by"):
            assert f"{name}=?" in get_plan(name, *filters)
