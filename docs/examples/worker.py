"""A worker that charges a card once, under a leased claim, however many copies of it run.

python docs/examples/worker.py http://127.0.0.1:8000 "$KEY" PROCESSOR_URL ORDER_NUMBER AMOUNT
"""

import json
import sys
import time
import uuid

import requests
from client import Rejected, write

LEASE_SECONDS = 60
# The connect and read timeouts, in seconds. Their sum is well below `LEASE_SECONDS`.
PROCESSOR_TIMEOUTS = (5, 20)
POLL_SECONDS = 1


def run_once(server, api_key, job, action):
    """Return the result of `action(claim)`, from this worker or from the one that completed `job`.

    `job` has a claim's `scope`, `key` and non-empty `metadata`, which are equal in every worker.
    If `action` raises, the claim stays held, and another attempt takes over when the lease ends.
    """

    def post_claim(path, body):
        return write(f"{server}/v1/claims{path}", api_key, body, str(uuid.uuid4()))["data"]

    while True:
        try:
            claim = post_claim("", job | {"lease_seconds": LEASE_SECONDS})
            # A 2xx alone is not permission to act: the claim may be completed or expired.
            if claim["status"] == "held":
                claim = post_claim(f"/{claim['id']}/complete", {"result": action(claim)})
            if claim["status"] == "completed":
                return claim["result"]
        except Rejected as rejection:
            problem = rejection.response.json()
            # `claim_taken` has no `expires_at` if waiting would not free the key.
            if problem["code"] != "lease_lost" and "expires_at" not in problem:
                raise
        time.sleep(POLL_SECONDS)


def charge_card(processor_url, claim):
    # An earlier attempt may have charged before it crashed, or may still be running. Every attempt
    # sends the same key, so that the processor returns the first charge instead of making another.
    headers = {"Idempotency-Key": f"{claim['scope']}/{claim['key']}"}
    body = {"order_number": claim["key"], "amount": claim["metadata"]["amount"]}
    response = requests.post(processor_url, json=body, headers=headers, timeout=PROCESSOR_TIMEOUTS)
    response.raise_for_status()
    return response.json()


if __name__ == "__main__":
    server, api_key, processor_url, order_number, amount = sys.argv[1:]
    job = {"scope": "charge", "key": order_number, "metadata": {"amount": amount}}
    charge = run_once(server, api_key, job, lambda claim: charge_card(processor_url, claim))
    print(json.dumps(charge))
