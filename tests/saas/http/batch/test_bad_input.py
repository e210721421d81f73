"""An invalid batch is rejected entirely. An invalid item fails only itself."""

import json

import pytest

from saas.app import APIS
from tests.saas.http.batch.support import (
    build_request,
    build_sale_requests,
    post_batch,
    send_single_request,
)
from tests.saas.http.test_bad_input import INVALID_VALUES, MIB, build_full_body, iter_value_setters
from tests.support.bodies import build_claim, build_repair
from tests.support.clients import CREATED
from tests.support.race_helpers import get_outcomes, record_round_trips

pytestmark = pytest.mark.databases("postgresql", "mssql")

INVALID, NOT_FOUND = (422, "invalid_fields"), (404, "not_found")
UNKNOWN_ID = "0" * 32


def test_a_bad_batch_is_rejected_before_any_of_it_is_read(node, client, monkeypatch):
    good = {"requests": build_sale_requests(1)}
    round_trips = record_round_trips(monkeypatch, node)
    for body in ({}, [], good["requests"], good | {"atomic": True}):
        assert client.post("/v1/batch", body).outcome == INVALID
    for requests in (None, [], {}, "ab", 1, build_sale_requests(1001), [0] * 300_000):
        rejected = client.post("/v1/batch", {"requests": requests}, key="k")
        assert (rejected.outcome, list(rejected.json["errors"])) == (INVALID, ["requests"])
    assert client.post("/v1/batch", json.dumps(good).encode().ljust(MIB + 1)).status == 413
    assert client.post("/v1/batch?dry_run=1", good).outcome == INVALID
    assert client.post("/v1/batch", good, key="null").outcome == (400, "invalid_idempotency_key")
    assert client.post("/v1/batch", good, headers={"If-Match": "1"}).status == 400
    assert client.get("/v1/batch").status == 405
    assert round_trips == []


def build_request_variants(name, *values, request=None):
    return [(request or build_request("claims", build_claim())) | {name: value} for value in values]


NON_STRINGS = [1.5, True, False, [], [1], {}, {"\ud800": 1}]
INVALID_REQUESTS = {
    "shapes": (INVALID, [None, 1, "/v1/claims", [], [{}], {}, {"body": build_claim()}]),
    "fields": (
        INVALID,
        [build_request("claims", build_claim(), **{n: 1}) for n in ("headers", "\ud800", "")],
    ),
    "paths": (INVALID, build_request_variants("path", None, 0, "/" * 201, *NON_STRINGS)),
    "methods": (INVALID, build_request_variants("method", 0, "POST".ljust(1000), *NON_STRINGS)),
    "bodies": (
        INVALID,
        build_request_variants("body", None, "{}", 1, True, [1], {"\ud800": "\ud800"}),
    ),
    "versions": (
        INVALID,
        build_request_variants("if_match", "1\n", "\ud800", "1" + " " * 9000, *NON_STRINGS),
    ),
    "keys": (
        (400, "invalid_idempotency_key"),
        build_request_variants(
            "idempotency_key", "", " ", "null", "k\n0", "\0", "\ud800", "k" * 256, *NON_STRINGS
        ),
    ),
    "unknown paths": (
        NOT_FOUND,
        build_request_variants(
            "path",
            *("", "/", "/docs", "/v1/\ud800", "/v1/claims\0", "/v1/claims\n", "/V1/CLAIMS"),
            *("/v1//claims", "/v1/claims//", "/v1/x/../claims", "/v1/claims?a=1", "/v1/claims#a"),
            "http://localhost/v1/claims",
        ),
    ),
    "ids": (
        NOT_FOUND,
        [
            build_request(f"claims/{record_id}/release")
            for record_id in (UNKNOWN_ID, "1", "\ud800", "\0", f"{UNKNOWN_ID}\n", "")
        ],
    ),
    "other calls": (
        NOT_FOUND,
        [
            build_request("batch", {"requests": build_sale_requests(1)}),
            build_request("admin/tenants", {"slug": "mine"}),
            build_request("webhooks", {}),
            build_request("stock"),
            *(
                build_request(table, method="GET")
                for table in ("stock", "claims", f"repairs/{UNKNOWN_ID}")
            ),
        ],
    ),
    "wrong methods": (
        (405, "method_not_allowed"),
        [
            *build_request_variants("method", "PATCH", "DELETE", "OPTIONS", "\ud800"),
            build_request(f"repairs/{UNKNOWN_ID}"),
        ],
    ),
}


@pytest.mark.parametrize("kind", INVALID_REQUESTS)
def test_a_bad_request_fails_alone(node, client, kind):
    expected, requests = INVALID_REQUESTS[kind]
    if kind in ("bodies", "versions", "ids"):  # They name a write that requires a key.
        requests = [request | {"idempotency_key": index} for index, request in enumerate(requests)]
    for key in (None, "k"):
        first, *results, last = post_batch(
            client, [*build_sale_requests(1), *requests, *build_sale_requests(1)], key=key
        )
        assert get_outcomes(results) == [expected] * len(requests)
        assert get_outcomes([first, last]) == [CREATED] * 2
    assert len(node.read_events(client)) == 4


def test_methods_and_paths_as_they_are_typed(client):
    requests = [
        build_request("claims", build_claim(), method=method)
        for method in (None, "", "post", " POST ")
    ]
    requests += [
        {"path": url_path, "body": build_claim()} for url_path in ("v1/claims", "/v1/claims/")
    ]
    assert get_outcomes(post_batch(client, requests, key="k")) == [CREATED] * 6


def test_invalid_values_in_every_field_get_the_single_request_responses(client):
    requests = [
        {
            "path": endpoint.path.replace("<id>", UNKNOWN_ID),
            "method": endpoint.method,
            "body": set_value(value),
        }
        for api in APIS
        for endpoint in api.endpoints
        if endpoint.operation and endpoint.example
        for set_value in iter_value_setters(build_full_body(endpoint))
        for value in INVALID_VALUES
    ]
    assert len(requests) > 300
    same = {"X-Request-ID": "same"}
    results = post_batch(client, requests, key="k", headers=same)
    assert set(get_outcomes(results)) == {INVALID}
    for request, result in list(zip(requests, results, strict=True))[::7]:
        assert result.json == send_single_request(client, request, **same).json


@pytest.mark.parametrize("field", ["body", "if_match"])
def test_nesting_is_rejected_from_its_101st_level(client, field):
    text = json.dumps({"requests": [build_request("repairs", build_repair()) | {field: "X"}]})

    def get_status_at_depth(depth):
        body = text.replace('"X"', "[" * (depth - 3) + "]" * (depth - 3)).encode()
        return client.post("/v1/batch", body, key=str(depth)).status

    assert [get_status_at_depth(depth) for depth in (100, 101, 2000, 400_000)] == [
        200,
        400,
        400,
        400,
    ]
