"""Sends writes as a batch, or as single requests."""

import json

from tests.support.bodies import build_transaction
from tests.support.clients import ApiResponse


def build_request(table, body=None, **others):
    """Return one item of a batch's `requests`."""
    return {"path": f"/v1/{table}", "body": body, **others}


def build_sale_requests(count):
    return [build_request("transactions", build_transaction()) for _ in range(count)]


def post_batch(client, requests, **options):
    """Post `requests` as a batch, and return each result as a response."""
    response = client.post("/v1/batch", {"requests": requests}, **options)
    assert response.status == 200, response.text
    return [
        ApiResponse(result["status"], {}, json.dumps(result)) for result in response.json["results"]
    ]


def send_single_request(client, request, **headers):
    """Send one request of a batch by itself."""
    headers |= {"If-Match": str(request["if_match"])} if "if_match" in request else {}
    method, key = request.get("method", "POST"), request.get("idempotency_key")
    return client.request(method, request["path"], request["body"], key=key, headers=headers)


def count_commits(round_trips):
    return sum(round_trip != "rollback" and round_trip.commit for round_trip in round_trips)
