import pytest

from tests.support.bodies import build_repair
from tests.support.clients import CREATED, REPLAYED, UPDATED
from tests.support.outcomes import KEY_REQUIRED
from tests.support.race_helpers import age_deduplication_entries

PATH = "/v1/repairs"
BLOCKED = (409, "asset_has_open_repair")
INVALID_STATE = (409, "invalid_state")
OTHER = {"asset_type": "other", "description": "The door sticks."}


def test_a_fixed_asset_without_an_open_order_gets_one(client):
    created = client.post(PATH, {"asset_code": "ag00264", "description": "Leaks"})
    assert created.outcome == CREATED
    assert created.data == {
        "id": created.id,
        "created_at": created.data["created_at"],
        "asset_type": "fixed",
        "asset_code": "AG00264",
        "description": "Leaks",
        "reported_by": None,
        "assignee": None,
        "priority": "normal",
        "started_at": None,
        "occurred_at": created.data["created_at"],
        "closed_at": None,
        "resolution": None,
        "metadata": {},
        "status": "open",
        "version": 1,
    }
    assert client.get(f"{PATH}/{created.id}").json == {"data": created.data}


def test_the_same_content_is_replayed_even_after_an_edit(client):
    body = build_repair()
    created = client.post(PATH, body)
    client.patch(f"{PATH}/{created.id}", {"description": "Edited"})
    retry = client.post(PATH, body | {"priority": "normal", "asset_type": None, "assignee": " "})
    assert (retry.outcome, retry.id, retry.data["description"]) == (REPLAYED, created.id, "Edited")
    assert client.post(PATH, body | {"description": "Edited"}).outcome == BLOCKED


@pytest.mark.parametrize("code", [" ag00264", "ＡＧ００２６４", "AG00264\r\n"])
def test_any_other_order_for_the_asset_is_rejected(client, code):
    created = client.post(PATH, build_repair(asset_code="AG00264"))
    other = client.post(PATH, build_repair(asset_code=code, description="Something else"))
    assert (other.outcome, other.json["existing_id"]) == (BLOCKED, created.id)


def test_padding_and_line_endings_of_a_description_are_kept_but_not_compared(client):
    created = client.post(PATH, OTHER | {"description": " one\r\ntwo\r\n"})
    retry = client.post(PATH, OTHER | {"description": "one\ntwo"})
    assert (retry.outcome, retry.data["description"]) == (REPLAYED, " one\r\ntwo\r\n")
    assert retry.id == created.id


def test_a_fixed_asset_needs_its_code(client):
    rejected = client.post(PATH, {"description": "Leaks"})
    assert (rejected.status, list(rejected.json["errors"])) == (422, ["asset_code"])


def test_a_duplicate_submission_is_replayed_until_the_window_has_passed(node, tenant):
    first = tenant.post(PATH, OTHER)
    for _ in range(2):  # Each retry restarts the window.
        age_deduplication_entries(node, tenant, 40)
        retry = tenant.post(PATH, OTHER)
        assert (retry.outcome, retry.id) == (REPLAYED, first.id)
    age_deduplication_entries(node, tenant, 61)
    assert tenant.post(PATH, OTHER).outcome == KEY_REQUIRED
    age_deduplication_entries(node, tenant, 24 * 3600)
    later = tenant.post(PATH, OTHER)
    assert later.outcome == CREATED
    assert tenant.post(PATH, OTHER).id == later.id != first.id


def test_a_changed_window_applies_at_once(node, client):
    client.post(PATH, OTHER)
    age_deduplication_entries(node, client, 10)
    node.configure(client, duplicate_window_s=5)
    assert client.post(PATH, OTHER).outcome == KEY_REQUIRED
    node.configure(client, duplicate_window_s=0)
    assert [client.post(PATH, OTHER).outcome for _ in range(2)] == [CREATED, CREATED]


def test_keyed_requests_are_exempt_from_deduplication(tenant):
    responses = [tenant.post(PATH, OTHER, key=key) for key in ("a", None, "b")]
    assert [response.outcome for response in responses] == [CREATED] * 3


def test_the_one_open_repair_rule_applies_only_to_fixed_assets(client):
    bodies = [
        build_repair(asset_code="X"),
        *(OTHER | {"asset_code": "X", "priority": priority} for priority in ("low", "high")),
    ]
    assert [client.post(PATH, body).outcome for body in bodies] == [CREATED] * 3


def test_edit(node, tenant):
    created = tenant.post(PATH, build_repair(assignee="day shift", priority="high"))
    path, edit = f"{PATH}/{created.id}", {"asset_code": " b2", "assignee": None, "priority": None}
    edited = tenant.patch(path, edit)

    assert edited.outcome == UPDATED
    assert edited.data == created.data | edit | {
        "asset_code": "B2",
        "priority": "normal",
        "version": 2,
    }
    assert edited.data == tenant.get(path).data
    assert tenant.patch(path, edit).outcome == tenant.patch(path, {}).outcome == REPLAYED
    assert [event["type"] for event in node.read_events(tenant)] == [
        "repair.created",
        "repair.updated",
    ]
    assert tenant.post(PATH, build_repair(asset_code=created.data["asset_code"])).outcome == CREATED


@pytest.mark.parametrize("field", ["asset_code", "description"])
def test_an_edit_cannot_clear_what_is_required(client, field):
    rejected = client.patch(f"{PATH}/{client.post(PATH, build_repair()).id}", {field: None})
    assert (rejected.status, list(rejected.json["errors"])) == (422, [field])


def test_an_edit_rechecks_the_rule(client):
    taken = client.post(PATH, build_repair(asset_code="A"))
    moved = client.patch(f"{PATH}/{client.post(PATH, build_repair()).id}", {"asset_code": "a"})
    other = client.post(PATH, OTHER | {"asset_code": "A"})
    retyped = client.patch(f"{PATH}/{other.id}", {"asset_type": "fixed"})
    for rejected in (moved, retyped):
        assert (rejected.outcome, rejected.json["existing_id"]) == (BLOCKED, taken.id)


@pytest.mark.parametrize(
    ("action", "status", "forbidden"),
    [("complete", "completed", "cancel"), ("cancel", "cancelled", "complete")],
)
def test_close_and_reopen(node, tenant, action, status, forbidden):
    body = build_repair()
    path = f"{PATH}/{tenant.post(PATH, body).id}"
    assert tenant.post(f"{path}/reopen", key="while-open").outcome == REPLAYED

    closed = tenant.post(f"{path}/{action}")
    assert (closed.outcome, closed.data["status"]) == (UPDATED, status)
    assert tenant.post(f"{path}/{action}").outcome == REPLAYED
    assert tenant.post(f"{path}/{forbidden}").outcome == INVALID_STATE
    assert tenant.patch(path, {"priority": "low"}).outcome == INVALID_STATE

    successor = tenant.post(PATH, body, key="again")
    assert successor.outcome == CREATED
    rejected = tenant.post(f"{path}/reopen")
    assert (rejected.outcome, rejected.json["existing_id"]) == (BLOCKED, successor.id)

    tenant.post(f"{PATH}/{successor.id}/{action}")
    reopened = tenant.post(f"{path}/reopen")
    assert (reopened.outcome, reopened.data["status"]) == (UPDATED, "open")
    event_names = ["created", status, "created", status, "reopened"]
    assert [event["type"] for event in node.read_events(tenant)] == [
        f"repair.{event}" for event in event_names
    ]


def test_filters(client):
    a = client.post(PATH, build_repair(asset_code="A", assignee="shift 1", reported_by="gate")).id
    b = client.post(PATH, build_repair(asset_code="B", assignee="shift 2", reported_by="gate")).id
    client.post(f"{PATH}/{a}/complete")
    expected = {
        "asset_code=%20a": [a],
        "status=OPEN": [b],
        "assignee=shift+1": [a],
        "reported_by=gate": [b, a],
        "reported_by=gate&status=completed": [a],
        "status=cancelled": [],
    }
    assert {
        query: [record["id"] for record in client.get_all(f"{PATH}?{query}")] for query in expected
    } == expected


def test_work_starts_once_and_the_repair_stays_open(node, client):
    body = build_repair()
    created, waiting = client.post(PATH, body), client.post(PATH, build_repair())
    started, retry = (client.post(f"{PATH}/{created.id}/start") for _ in range(2))
    assert (started.outcome, retry.outcome, retry.data) == (UPDATED, REPLAYED, started.data)
    assert (started.data["status"], started.data["started_at"] >= created.data["created_at"]) == (
        "open",
        True,
    )
    assert node.read_events(client)[-1]["type"] == "repair.started"
    assert client.post(PATH, body | {"description": "Other"}).outcome == BLOCKED
    assert client.get_all(f"{PATH}?started=true&status=open") == [started.data]
    assert client.get_all(f"{PATH}?started=false") == [waiting.data]
    client.post(f"{PATH}/{waiting.id}/cancel")
    assert client.post(f"{PATH}/{waiting.id}/start").outcome == INVALID_STATE


def test_a_resolution_is_given_once_and_only_the_history_keeps_it_past_a_reopen(node, client):
    created = client.post(PATH, build_repair())
    complete = f"{PATH}/{created.id}/complete"
    assert client.post(complete, {"resolution": "New belt."}).data["resolution"] == "New belt."
    for retry_body in ({"resolution": " New belt.\r\n"}, {"resolution": ""}, None):
        assert client.post(complete, retry_body).outcome == REPLAYED
    assert client.post(complete, {"resolution": "Oiled."}).outcome == INVALID_STATE
    assert client.post(f"{PATH}/{created.id}/reopen").data["resolution"] is None
    assert [event["data"]["resolution"] for event in node.read_events(client)] == [
        None,
        "New belt.",
        None,
    ]


def test_metadata_is_content_and_an_edit_replaces_it_whole(client):
    body = build_repair(metadata={"a": "1", "b": "2"})
    path = f"{PATH}/{client.post(PATH, body).id}"
    assert client.post(PATH, body | {"metadata": None}).outcome == BLOCKED
    assert client.patch(path, {"priority": "low"}).data["metadata"] == body["metadata"]
    assert client.patch(path, {"metadata": body["metadata"]}).outcome == REPLAYED
    for sent, retained in (({"c": "3"}, {"c": "3"}), (None, {})):
        assert client.patch(path, {"metadata": sent}).data == client.get(path).data
        assert client.get(path).data["metadata"] == retained
